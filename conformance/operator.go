package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// replayAttempts is the budget of each replay.
const replayAttempts = 2

// operator uses a fixture's store through a Queue.
type operator struct {
	*fixture
	queue *dlq.Queue
}

// operate returns an operator whose replays go to send.
func (f *fixture) operate(send func(context.Context, sink.Message) error) operator {
	r, err := retrier.New(sink.Func(f.sink, send), retrier.Config{MaxAttempts: replayAttempts, BaseBackoff: time.Nanosecond})
	f.ok("retrier.New", err)
	queue, err := dlq.New(f.store, dlq.Options{
		Sinks: []sink.Sink{r}, LeaseTTL: long, StoreTimeout: patience, Logger: slog.New(slog.DiscardHandler),
	})
	f.ok("dlq.New", err)
	f.t.Cleanup(func() {
		if err := queue.Close(); err != nil {
			f.t.Errorf("closing the queue: %v", err)
		}
	})
	return operator{f, queue}
}

func accept(context.Context, sink.Message) error { return nil }

func refuse(context.Context, sink.Message) error { return errors.New("still down") }

func failure() dlq.Failure {
	return dlq.Failure{Reason: retrier.Exhausted, Attempts: 5, Error: "refused"}
}

func (f *fixture) parseID(text string) dlq.ID {
	id, err := dlq.ParseID(text)
	f.ok("ParseID", err)
	return id
}

func (o operator) park(m sink.Message) dlq.ID {
	id, err := o.queue.Park(o.ctx, o.sink, m, failure())
	o.ok("Park", err)
	return o.parseID(id)
}

func (o operator) parkMany(n int) []dlq.ID {
	ids := make([]dlq.ID, n)
	for i := range ids {
		ids[i] = o.park(sink.Message{Body: fmt.Append(nil, i)})
	}
	return ids
}

func (o operator) item(id dlq.ID) dlq.Item {
	item, err := o.queue.Get(o.ctx, id.String())
	o.ok("Queue.Get", err)
	return item
}

func (o operator) list(opts dlq.ListOptions) (dlq.Page, []dlq.ID) {
	page, err := o.queue.List(o.ctx, o.sink, opts)
	o.ok("List", err)
	return page, mapped(page.Items, func(item dlq.Item) dlq.ID { return o.parseID(item.ID) })
}

// wantItems checks the list and the count against ids given oldest first.
func (o operator) wantItems(when string, want ...dlq.ID) {
	_, ids := o.list(dlq.ListOptions{Limit: dlq.MaxPageSize})
	o.wantIDs("List "+when, ids, reversed(want)...)
	count, err := o.queue.Count(o.ctx, o.sink, dlq.Filter{})
	o.ok("Count", err)
	o.require(count == int64(len(want)), "Count is %d %s, want %d", count, when, len(want))
}

func (o operator) replay(id dlq.ID, want dlq.Outcome) dlq.Replayed {
	result, err := o.queue.Replay(o.ctx, id.String())
	o.ok("Replay", err)
	o.require(result.Outcome == want, "the outcome of Replay is %s, want %s", result.Outcome, want)
	return result
}

// replayAndFail returns the item that records the failure.
func (o operator) replayAndFail(id dlq.ID) dlq.ID {
	result := o.replay(id, dlq.DeadLettered)
	o.require(result.NewID != "", "the failed replay of %v left no record", id)
	return o.parseID(result.NewID)
}

func (o operator) replayAll() dlq.Summary {
	summary, err := o.queue.ReplayAll(o.ctx, dlq.Bulk{Sink: o.sink, All: true, Rate: dlq.Unlimited, KeepGoing: true})
	o.ok("ReplayAll", err)
	return summary
}

func (o operator) discard(id dlq.ID) dlq.Discarded {
	result, err := o.queue.Discard(o.ctx, id.String())
	o.ok("Discard", err)
	return result
}

// wantRefused checks that neither a replay nor a discard of the item goes ahead.
func (o operator) wantRefused(id dlq.ID, want error) {
	_, err := o.queue.Replay(o.ctx, id.String())
	o.wantError("Replay", err, want)
	_, err = o.queue.Discard(o.ctx, id.String())
	o.wantError("Discard", err, want)
}

func (f *fixture) wantMessage(call string, got, want sink.Message) {
	f.wantBytes("Body from "+call, got.Body, want.Body)
	f.require(got.ID == want.ID && got.Subject == want.Subject && maps.Equal(got.Recipient, want.Recipient) && maps.Equal(got.Headers, want.Headers),
		"%s gave the message %.40q, want %.40q", call, got, want)
}
