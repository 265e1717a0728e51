package dlq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/internal/tracing"
	"github.com/parsec/parsec/sink"
)

// Park stores a message under a sink's name, which need not be registered, and
// returns the item's id. Concurrent calls share writes to the store.
//
// A message that is too large is ErrInvalidArgument. One that the store could
// not take, because it is full or unreachable, is ErrOverflow. If ctx ends
// first, the error wraps its own, and the message may or may not be stored.
// The same is true of a store that did not answer: to try again, use a Parking.
func (q *Queue) Park(ctx context.Context, sinkName string, m sink.Message, f Failure) (string, error) {
	item, err := q.newItem(ctx, sinkName, m, f)
	if err != nil {
		return "", err
	}
	state := q.state(sinkName)
	return q.finishPark(ctx, state, &item, q.commit(ctx, state.writes, &write{record: item.record(ID{}, 0)}))
}

func (q *Queue) newItem(ctx context.Context, sinkName string, m sink.Message, f Failure) (Item, error) {
	if err := sinkname.Check(sinkName); err != nil {
		return Item{}, err
	}
	if err := q.Check(m); err != nil {
		return Item{}, err
	}
	if f.Reason != "" {
		var err error
		if f.Reason, err = attempt.ParseReason(string(f.Reason)); err != nil {
			return Item{}, err
		}
	}
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	item := Item{Sink: sinkName, At: stamp(), Message: m, Traceparent: tracing.Parent(ctx)}
	item.setFailure(f)
	return item, nil
}

// flushBytes bounds the data that callers share a write for. More only makes them wait longer.
const flushBytes = 1 << 20

// write is one caller's share of a flush.
type write struct {
	record Record
	queued time.Time
	// share is set in the tries of a Parking.
	share *share
	writeResult
}

type writeResult struct {
	id  ID
	err error
}

// commit has w flushed, along with whatever else is waiting in its group.
func (q *Queue) commit(ctx context.Context, group *batch.Group[write], w *write) writeResult {
	if !q.work.Enter() {
		return writeResult{err: errClosed}
	}
	defer q.work.Leave()
	w.queued = time.Now()
	if err := group.Do(ctx, w, len(w.record.Data)); err != nil {
		return writeResult{err: err}
	}
	return w.writeResult
}

// finishPark counts the result of a write, calls OnPark, and returns what Park does.
func (q *Queue) finishPark(ctx context.Context, state *sinkState, item *Item, o writeResult) (string, error) {
	if o.err != nil && ctx.Err() != nil {
		return "", errcode.Unavailable.Errorf("storing the message: %w", ctx.Err())
	}
	if o.err != nil {
		state.totals.overflowed.Add(1)
		if errcode.Of(o.err) != errcode.Overflow {
			return "", errcode.Overflow.Errorf("%w", o.err)
		}
		return "", o.err
	}
	item.ID = o.id.String()
	state.totals.parked.Add(1)
	q.callOnPark(item)
	return item.ID, nil
}

// flush writes one batch, and gives each caller its own result.
func (q *Queue) flush(ctx context.Context, state *sinkState, writes []*write) {
	if ctx.Done() == nil {
		ctx = q.detached
	}
	// Callers stuck behind a stalled store fail in time, however many batches wait.
	for len(writes) > 0 && time.Since(writes[0].queued) > q.opts.StoreTimeout {
		writes[0].err = fmt.Errorf("storing items: the store did not answer within %s", q.opts.StoreTimeout)
		writes = writes[1:]
	}
	repeatable := len(writes) > 0 && writes[0].share != nil
	if repeatable {
		writes = q.resume(ctx, writes)
	}
	if len(writes) == 0 {
		return
	}
	req := AddRequest{Sink: state.name, Key: state.keys.take(), Records: make([]Record, len(writes))}
	for i, w := range writes {
		req.Records[i] = w.record
	}
	ids, err := q.addUnderKey(ctx, req)
	if repeatable {
		remember(writes, &addition{req: req, ids: ids, err: err})
	}
	if !repeatable || !unconfirmed(err) {
		state.keys.put(req.Key) // its next use makes the store forget this one
	}
	for i, w := range writes {
		switch {
		case i < len(ids):
			w.id = ids[i]
		case len(writes) > 1 && errors.Is(err, ErrInvalidArgument):
			q.flush(ctx, state, writes[i:i+1]) // one bad record fails only its own caller
		default:
			w.err = err
		}
	}
}

// callOnPark calls the OnPark hook. The item is safe by now, so a panic in the
// hook must not look like a failure to park.
func (q *Queue) callOnPark(item *Item) {
	if q.opts.OnPark == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			q.opts.Logger.Error("the OnPark hook panicked", "sink", item.Sink, "id", item.ID, "panic", value)
		}
	}()
	shown := *item
	shown.Mask()
	q.opts.OnPark(shown)
}
