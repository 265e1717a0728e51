package parsec

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/codes"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/tracing"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// EnqueueOption is At or After. Of several, the last counts.
type EnqueueOption struct {
	at    time.Time
	after time.Duration
	// relative is set by After.
	relative bool
}

// At has a message sent at t, or at once if that has passed. It cannot be more
// than ten years away, or be given with an OrderKey. The zero time is no send time.
func At(t time.Time) EnqueueOption { return EnqueueOption{at: t} }

// After is At, d from now.
func After(d time.Duration) EnqueueOption { return EnqueueOption{after: d, relative: true} }

// maxDelay is ten years, with their leap days.
const maxDelay = 3653 * 24 * time.Hour

// sendTime returns the time that the options name, or zero.
func sendTime(opts []EnqueueOption, now outbox.Time) (outbox.Time, error) {
	if len(opts) == 0 {
		return 0, nil
	}
	o := opts[len(opts)-1]
	if !o.relative {
		if o.at.IsZero() {
			return 0, nil
		}
		o.after = o.at.Sub(now.Time())
	}
	if o.after > maxDelay {
		return 0, errcode.InvalidArgument.Errorf("the send time is more than ten years away; check its year and its unit")
	}
	return now.Add(max(o.after, 0)), nil
}

// Enqueue stores a message in the outbox and returns. It is then delivered, by
// any process that has the sink, or else parked. After an error the caller still
// owns the message.
//
// The outcome is dlq.Queued or, for a repeat under UniqueFor, dlq.Duplicate.
func (p *Parsec) Enqueue(ctx context.Context, sinkName string, m sink.Message, opts ...EnqueueOption) (Result, error) {
	results, err := p.EnqueueMany(ctx, sinkName, []sink.Message{m}, opts...)
	if len(results) == 0 {
		return Result{}, err
	}
	result := results[0]
	result.Err = nil
	return result, results[0].Err
}

// EnqueueMany is Enqueue for many messages, which are accepted in the order
// given. It returns a result for each. One that was not accepted has an Err and
// no Outcome, and the returned error is then the first of those. For an unknown
// sink there are no results.
func (p *Parsec) EnqueueMany(ctx context.Context, sinkName string, messages []sink.Message, opts ...EnqueueOption) ([]Result, error) {
	return p.EnqueueEach(ctx, sinkName, messages, func(int) []EnqueueOption { return opts })
}

// EnqueueEach is EnqueueMany with options of its own for the message at each index.
func (p *Parsec) EnqueueEach(ctx context.Context, sinkName string, messages []sink.Message, opts func(index int) []EnqueueOption) ([]Result, error) {
	r, err := p.route(sinkName)
	if err != nil {
		return nil, err
	}
	ctx, span := tracing.Start(ctx, p.tracer, "parsec.enqueue", sinkName, "", "")
	defer span.End()
	results, now, parent := make([]Result, len(messages)), p.engine.Now(), tracing.Parent(ctx)
	rows, places := make([]outbox.NewRow, 0, len(messages)), make([]int, 0, len(messages))
	for i, m := range messages {
		a, err := p.arrival(r, &m, opts(i), now, parent)
		if err != nil {
			results[i].Err = err
			continue
		}
		row := p.engine.NewRow(sinkName, &m, a.Data, now, a.SendAt)
		p.engine.DropRepeats(&row, m.ID)
		results[i].MessageID, rows, places = m.ID, append(rows, row), append(places, i)
	}
	if len(messages) == 1 {
		tracing.SetMessageID(span, results[0].MessageID)
	}

	stored, err := p.engine.Put(ctx, rows)
	taken, refused := 0, 0
	for k, i := range places {
		switch {
		case k >= len(stored):
			if results[i].Err = notTaken(ctx, err); ctx.Err() == nil {
				refused++
			}
		case stored[k].Outcome == outbox.Stored:
			results[i].Outcome, taken = dlq.Queued, taken+1
		case stored[k].Outcome == outbox.Duplicate:
			results[i].Outcome = dlq.Duplicate
		default:
			results[i].Err, refused = notTaken(ctx, p.engine.Refusal(&rows[k], stored[k])), refused+1
		}
	}
	r.Guard.CountEnqueued(taken, refused)
	for _, result := range results {
		if result.Err != nil {
			span.SetStatus(codes.Error, Code(result.Err))
			return results, result.Err
		}
	}
	return results, nil
}

// notTaken gives a store that did not answer the same code as one that is full:
// either way the caller still owns the message.
func notTaken(ctx context.Context, err error) error {
	if errcode.Of(err) == errcode.Unavailable && ctx.Err() == nil {
		return errcode.Overflow.Errorf("the outbox did not take the message: %w", err)
	}
	return fmt.Errorf("the outbox did not take the message: %w", err)
}

// arrival checks a message that is to be enqueued, completes it and encodes it.
func (p *Parsec) arrival(r *route, m *sink.Message, opts []EnqueueOption, now outbox.Time, traceparent string) (outbox.Arrival, error) {
	sendAt, err := sendTime(opts, now)
	if err == nil {
		err = p.accept(r, m)
	}
	if err != nil {
		return outbox.Arrival{}, err
	}
	if sendAt != 0 && m.OrderKey != "" {
		return outbox.Arrival{}, errcode.InvalidArgument.Errorf("a message cannot have both an order key and a send time, since it would hold up its key")
	}
	if check := r.Guard.Traits().Check; check != nil {
		if err := check(*m); err != nil {
			return outbox.Arrival{}, errcode.InvalidArgument.Errorf("sink %q could never send this message: %s", r.Name(), record.ErrorText(err.Error(), m))
		}
	}
	content := record.Content{Message: *m, Traceparent: traceparent}
	return outbox.Arrival{Sink: r.Name(), Data: content.Encode(""), Accepted: now, SendAt: sendAt}, nil
}
