package dlq

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"iter"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
)

// Export writes the matching items of one sink, or of all if the name is empty,
// as JSON Lines, oldest first, and returns how many it wrote. Items are whole,
// so the output holds their credentials.
func (q *Queue) Export(ctx context.Context, w io.Writer, sinkName string, f Filter) (int64, error) {
	return q.ownView().Export(ctx, w, sinkName, f)
}

// Export is as Queue.Export.
func (v *View) Export(ctx context.Context, w io.Writer, sinkName string, f Filter) (count int64, err error) {
	defer func() {
		v.q.audit(ctx, AuditEvent{Action: "export", Sink: record.Cut(sinkName, sinkname.MaxBytes), Filter: &f, Counts: map[string]int64{"exported": count}}, err)
	}()
	buffered := bufio.NewWriterSize(w, 64<<10)
	encoder := newEncoder(buffered)
	for item, err := range v.items(ctx, sinkName, f) {
		if err != nil {
			return count, err
		}
		if err := encoder.Encode(item.toJSON()); err != nil {
			return count, fmt.Errorf("writing the export: %w", err)
		}
		count++
	}
	if err := buffered.Flush(); err != nil {
		return count, fmt.Errorf("writing the export: %w", err)
	}
	return count, nil
}

// items yields whole items, a sink at a time, oldest first. An error ends them.
func (q *Queue) items(ctx context.Context, sinkName string, f Filter) iter.Seq2[*Item, error] {
	return q.ownView().items(ctx, sinkName, f)
}

func (v *View) items(ctx context.Context, sinkName string, f Filter) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		selected, err := v.selection(f)
		if err != nil {
			yield(nil, err)
			return
		}
		names, err := v.source.Sinks(ctx, sinkName)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, name := range names {
			for r, err := range selected.scan(ctx, ScanRequest{Sink: name, Notes: true}) {
				if err != nil {
					yield(nil, err)
					return
				}
				var item Item
				if r.decode(&item); !yield(&item, nil) {
					return
				}
			}
		}
	}
}
