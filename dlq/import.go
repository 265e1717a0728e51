package dlq

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
)

// Import adds the items of an export. They get new ids, and keep their times,
// histories and lineages. Those that are already there are skipped, so it is
// safe to run again. Every line is checked first: a bad one is named by its
// number, and nothing is written.
//
// The input is read twice. Unless it can seek, it is first copied to a private
// temporary file.
func (q *Queue) Import(ctx context.Context, r io.Reader, opts CopyOptions) (Copied, error) {
	file, start, cleanUp, err := rereadable(r)
	if err != nil {
		return Copied{}, fmt.Errorf("reading the import: %w", err)
	}
	defer cleanUp()
	return q.copyIn(ctx, "import", opts, func(yield func(*Item) error) error {
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			return fmt.Errorf("reading the import: %w", err)
		}
		for lines, err := range work.Ahead(q.readLines(file)) {
			for _, line := range lines {
				if line.err == nil {
					line.err = yield(line.item)
				}
				if errors.Is(line.err, ErrInvalidArgument) {
					return fmt.Errorf("line %d: %w", line.number, line.err)
				} else if line.err != nil {
					return line.err
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// CopyFrom is Import straight from another queue, which is left as it is.
func (q *Queue) CopyFrom(ctx context.Context, source *Queue, opts CopyOptions) (Copied, error) {
	from, err := source.stat(ctx, "")
	if err != nil {
		return Copied{}, err
	}
	to, err := q.stat(ctx, "")
	if err != nil {
		return Copied{}, err
	}
	if from.Identity == to.Identity {
		return Copied{}, errcode.InvalidArgument.Errorf("the source and the target are the same store, %s", to.Location)
	}
	return q.copyIn(ctx, "migrate", opts, func(yield func(*Item) error) error {
		for item, err := range source.items(ctx, "", Filter{}) {
			if err == nil {
				err = yield(item)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// importLine is one line of an import, and what readLine made of it.
type importLine struct {
	number int
	text   []byte
	item   *Item
	err    error
}

// readLines decodes the lines of r a batch at a time, on all processors. An
// error of the input itself comes with the lines before it.
func (q *Queue) readLines(r io.Reader) iter.Seq2[[]importLine, error] {
	return func(yield func([]importLine, error) bool) {
		var lines []importLine
		var texts []byte
		flush := func(err error) bool {
			batch := lines
			work.Each(len(batch), func(i int) {
				batch[i].item, batch[i].err = q.readLine(batch[i].text)
				batch[i].text = nil
			})
			lines, texts = nil, texts[:0]
			return yield(batch, err)
		}
		for line, err := range jsonl.Lines(r, jsonl.MaxLineBytes(q.MaxBodyBytes())) {
			if err != nil {
				flush(err)
				return
			}
			full := len(lines)+1 == MaxBatch || len(texts)+len(line.Text) >= batchBytes
			if !full { // the last line of a batch, which may be huge, needs no copy
				texts = append(texts, line.Text...)
				line.Text = texts[len(texts)-len(line.Text):]
			}
			if lines = append(lines, importLine{number: line.Number, text: line.Text}); full && !flush(nil) {
				return
			}
		}
		flush(nil)
	}
}

// readLine decodes and checks one line of an import.
func (q *Queue) readLine(text []byte) (*Item, error) {
	invalid := errcode.InvalidArgument.Errorf
	item := &Item{}
	if err := item.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	if item.Sink == "" {
		return nil, invalid("sink is missing")
	}
	if err := sinkname.Check(item.Sink); err != nil {
		return nil, err
	}
	if err := q.Check(item.Message); err != nil {
		return nil, err
	}
	switch {
	case item.FullBodyBytes > 0 || item.Masked:
		return nil, invalid("the item is cut short or masked, as list and show print it; import the output of export")
	case item.Attempts < 0 || item.Rounds < 0:
		return nil, invalid("attempts and rounds cannot be negative")
	case len(item.Traceparent) > 256:
		return nil, invalid("traceparent is over the limit of 256 bytes")
	case len(item.Raw) > 0 && !item.Damaged:
		return nil, invalid("raw_base64 belongs only in a damaged item")
	case item.Damaged:
		item.setFailure(item.failure())
		item.Reason = Reason(record.Cut(record.CleanText(string(item.Reason)), 64))
		return item, nil
	case item.At.IsZero():
		return nil, invalid("at is missing")
	case !isStorable(item.At):
		return nil, invalid("at is %s; it must be from 1970 to 9999", item.At.Format(time.RFC3339))
	case !item.AcceptedAt.IsZero() && !isStorable(item.AcceptedAt):
		return nil, invalid("accepted_at is %s; it must be from 1970 to 9999", item.AcceptedAt.Format(time.RFC3339))
	}

	f := item.failure()
	if f.Reason == "" {
		f.Reason = retrier.Interrupted // an outbox's item, whose attempts had not ended
	}
	var err error
	if f.Reason, err = attempt.ParseReason(string(f.Reason)); err != nil {
		return nil, err
	}
	item.setFailure(f)
	if item.Message.ID == "" {
		// A random id would make a second run add the item again.
		sum := fingerprintOf(item)
		item.Message.ID = "msg_" + hex.EncodeToString(sum[:])
	}
	return item, nil
}

func isStorable(t time.Time) bool { return t.Year() >= 1970 && t.Year() <= 9999 }

// rereadable returns r's remaining bytes as a file that holds them from start.
func rereadable(r io.Reader) (file io.ReadSeeker, start int64, cleanUp func(), err error) {
	if seeker, ok := r.(io.ReadSeeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return seeker, start, func() {}, nil
		}
	}
	spool, err := os.CreateTemp("", "parsec-import-")
	if err != nil {
		return nil, 0, nil, err
	}
	// Where an open file can be unlinked, not even a crash leaves credentials behind.
	_ = os.Remove(spool.Name())
	cleanUp = func() {
		_ = spool.Close()
		_ = os.Remove(spool.Name())
	}
	if _, err := io.Copy(spool, r); err != nil {
		cleanUp()
		return nil, 0, nil, err
	}
	return spool, 0, cleanUp, nil
}
