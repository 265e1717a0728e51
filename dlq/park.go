package dlq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// Park stores a message under a sink's name, which need not be registered, and
// returns the item's id. Concurrent calls share writes to the store.
//
// A message that is too large is ErrInvalidArgument. One that the store could
// not take, because it is full or unreachable, is ErrOverflow. If ctx ends
// first, the error wraps its own, and the message may or may not be stored.
func (q *Queue) Park(ctx context.Context, sinkName string, m sink.Message, f Failure) (string, error) {
	if err := CheckSinkName(sinkName); err != nil {
		return "", err
	}
	if err := q.Check(m); err != nil {
		return "", err
	}
	if f.Reason != "" {
		var err error
		if f.Reason, err = ParseReason(string(f.Reason)); err != nil {
			return "", err
		}
	}
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	item := Item{Sink: sinkName, Message: m, Traceparent: traceparent(ctx)}
	item.setFailure(f)
	return q.park(ctx, &item)
}

// write is one caller's share of a flush.
type write struct {
	record Record
	queued time.Time
	id     ID
	err    error
}

func (q *Queue) park(ctx context.Context, item *Item) (string, error) {
	state := q.state(item.Sink)
	item.At = stamp()
	w := &write{record: item.record(ID{}), queued: time.Now()}
	err := errClosed
	if q.work.Enter() {
		if err = state.writes.Do(ctx, w, len(w.record.Data)); err == nil {
			err = w.err
		}
		q.work.Leave()
	}
	if err != nil && ctx.Err() != nil {
		return "", errcode.Unavailable.Errorf("storing the message: %w", ctx.Err())
	}
	if err != nil {
		state.totals.overflowed.Add(1)
		if errcode.Of(err) != errcode.Overflow {
			err = errcode.Overflow.Errorf("%w", err)
		}
		return "", err
	}
	item.ID = w.id.String()
	state.totals.parked.Add(1)
	q.announce(item)
	return item.ID, nil
}

// flush writes one batch, and gives each caller its own result.
func (q *Queue) flush(ctx context.Context, sinkName string, writes []*write) {
	if ctx.Done() == nil {
		ctx = q.detached
	}
	// Callers stuck behind a stalled store fail in time, however many batches wait.
	for len(writes) > 0 && time.Since(writes[0].queued) > q.opts.StoreTimeout {
		writes[0].err = fmt.Errorf("storing items: the store did not answer within %s", q.opts.StoreTimeout)
		writes = writes[1:]
	}
	if len(writes) == 0 {
		return
	}
	records := make([]Record, len(writes))
	for i, w := range writes {
		records[i] = w.record
	}
	ids, err := q.add(ctx, AddRequest{Sink: sinkName, Records: records})
	for i, w := range writes {
		switch {
		case i < len(ids):
			w.id = ids[i]
		case len(writes) > 1 && errors.Is(err, ErrInvalidArgument):
			q.flush(ctx, sinkName, writes[i:i+1]) // one bad record fails only its own caller
		default:
			w.err = err
		}
	}
}

// announce calls the OnPark hook. The item is safe by now, so a panic in the
// hook must not look like a failure to park.
func (q *Queue) announce(item *Item) {
	if q.opts.OnPark == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			q.opts.Logger.Error("the OnPark hook panicked", "sink", item.Sink, "id", item.ID, "panic", value)
		}
	}()
	shown := *item
	shown.mask()
	q.opts.OnPark(shown)
}
