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
func (q *Queue) Export(ctx context.Context, w io.Writer, sinkName string, f Filter) (count int64, err error) {
	defer func() {
		q.audit(ctx, AuditEvent{Action: "export", Sink: record.Cut(sinkName, sinkname.MaxBytes), Filter: &f, Counts: map[string]int64{"exported": count}}, err)
	}()
	buffered := bufio.NewWriterSize(w, 64<<10)
	encoder := newEncoder(buffered)
	for item, err := range q.items(ctx, sinkName, f) {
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
	return func(yield func(*Item, error) bool) {
		m, err := f.matcher()
		if err != nil {
			yield(nil, err)
			return
		}
		names, err := q.sinksNamed(ctx, sinkName)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, name := range names {
			for r, err := range q.records(ctx, ScanRequest{Sink: name, Notes: true}) {
				if err != nil {
					yield(nil, err)
					return
				}
				if !m.match(r) {
					continue
				}
				if item := r.item(); !yield(&item, nil) {
					return
				}
			}
		}
	}
}
