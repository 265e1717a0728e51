package dlq

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/retrier"
)

// Import adds the items of an export. They get new ids, and keep their times,
// histories and lineages. Those that are already there are skipped, so it is
// safe to run again. Every line is checked first: a bad one is named by its
// number, and nothing is written. Meanwhile a large input needs room in the
// directory for temporary files.
func (q *Queue) Import(ctx context.Context, r io.Reader, opts CopyOptions) (Copied, error) {
	return q.copyIn(ctx, "import", opts, func(ctx context.Context, c *Copier) error {
		for line, err := range jsonl.Decode(r, jsonl.MaxLineBytes(q.MaxBodyBytes()), q.ParseLine) {
			if errors.Is(err, ErrInvalidArgument) {
				return err
			} else if err != nil {
				return fmt.Errorf("reading the import: %w", err)
			}
			if err = line.Err; err == nil {
				if item := line.Value; item.Reason == "" && !item.Damaged {
					item.Reason = retrier.Interrupted // an outbox's item, whose attempts had not ended
				}
				err = c.add(line.Value, line.Number)
			}
			if err != nil {
				return fmt.Errorf("line %d: %w", line.Number, err)
			}
			if err := ctx.Err(); err != nil {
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
	return q.copyIn(ctx, "migrate", opts, func(ctx context.Context, c *Copier) error {
		for item, err := range source.items(ctx, "", Filter{}) {
			if err == nil {
				err = c.Add(item)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// copyIn writes what fill adds to a Copier, and audits that.
func (q *Queue) copyIn(ctx context.Context, action string, opts CopyOptions, fill func(context.Context, *Copier) error) (result Copied, err error) {
	ctx, end, ok := q.work.Begin(ctx)
	if !ok {
		return Copied{}, errClosed
	}
	defer end()
	if !opts.DryRun {
		defer func() {
			q.audit(ctx, AuditEvent{Action: action, Counts: map[string]int64{"imported": result.Imported, "skipped": result.Skipped}}, err)
		}()
	}
	c, err := q.NewCopier(ctx, opts)
	if err != nil {
		return Copied{}, err
	}
	defer c.Close()
	if err := fill(ctx, c); err != nil {
		return c.result, err
	}
	return c.Write(ctx)
}

// ParseLine decodes one line of an export, and refuses it unless the queue could store it.
func (q *Queue) ParseLine(text []byte) (*Item, error) {
	invalid := errcode.InvalidArgument.Errorf
	if bytes.HasPrefix(text, []byte(`{"parsec":`)) {
		return nil, invalid("this is a backup and not an export; use parsec restore")
	}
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
	if f.Reason != "" {
		var err error
		if f.Reason, err = attempt.ParseReason(string(f.Reason)); err != nil {
			return nil, err
		}
	}
	item.setFailure(f)
	if item.Message.ID == "" {
		// A random id would make a second run add the item again.
		sum := item.fingerprint()
		item.Message.ID = "msg_" + hex.EncodeToString(sum[:])
	}
	return item, nil
}

func isStorable(t time.Time) bool { return t.Year() >= 1970 && t.Year() <= 9999 }
