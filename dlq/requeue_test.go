package dlq_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// requeued is a queue whose Requeue has room for so many items.
type requeued struct {
	*fixture
	room, calls int
	items       []dlq.Item
	ids         []string
}

func newRequeued(t *testing.T, room int) *requeued {
	r := &requeued{room: room}
	r.fixture = newFixtureOn(t, newFixture(t).store, dlq.Options{Requeue: func(ctx context.Context, items []dlq.Item) (int, error) {
		r.calls++
		for i, item := range items {
			if len(r.items) == r.room {
				return i, dlq.ErrOverflow
			}
			_, err := r.Discard(ctx, item.ID)
			refused(t, err, dlq.ErrBusy, "") // it is still there, and leased
			r.items, r.ids = append(r.items, item), append(r.ids, item.Message.ID)
		}
		return len(items), nil
	}})
	return r
}

func TestReplayAsyncMovesAWholeItem(t *testing.T) {
	r := newRequeued(t, 1)
	id := r.parkWith(sink.Message{ID: "m", Tenant: "acme", OrderKey: "k", Headers: to("Authorization", "Bearer secret")}, retrier.Terminal, "")
	r.fail(errDown)
	must(r.Replay(t.Context(), id))
	got := must(r.ReplayAsync(t.Context(), id, &dlq.Patch{Subject: new("mended")}))
	item := r.items[0]
	equal(t, "result", got, dlq.Replayed{ID: id, Outcome: dlq.Queued, MessageID: item.Message.ID})
	sameList(t, "item", []string{item.Sink, item.Tenant, item.OrderKey, item.Subject, item.Headers["Authorization"]}, "orders", "acme", "k", "mended", "Bearer secret")
	equal(t, "count", r.count(), 0)
	equal(t, "audit", r.audited[len(r.audited)-1].Outcome, "queued")

	_, err := r.ReplayAsync(t.Context(), r.park("no room"), nil)
	refused(t, err, dlq.ErrOverflow, "outbox")
	equal(t, "count", r.count(), 1)
}

func TestBulkAsyncMovesBatchesOldestFirstAndKeepsWhatDoesNotFit(t *testing.T) {
	r := newRequeued(t, 1500)
	var want []string
	for i := range 2500 {
		if want = append(want, fmt.Sprint("k", i)); i%3 == 0 {
			r.park(want[i])
		} else {
			r.parkKeyed(want[i])
		}
	}
	bulk := dlq.Bulk{Sink: "orders", All: true, Async: true}
	got, err := r.ReplayAll(t.Context(), bulk)
	refused(t, err, dlq.ErrOverflow, "outbox")
	equal(t, "queued, left, calls", fmt.Sprint(got.Queued, r.count(), r.calls), "1500 1000 2")
	r.room = 2500
	must(r.ReplayAll(t.Context(), bulk))
	sameList(t, "moved", r.ids, want...)
	equal(t, "audit", fmt.Sprint(r.audited[len(r.audited)-1].Counts), "map[matched:1000 queued:1000 skipped:0]")
	equal(t, "sent", len(r.sent), 0)
}

func TestBulkAsyncKeepsAKeysOrderAndMovesNewestEntries(t *testing.T) {
	r := newRequeued(t, 10)
	first := r.parkWith(sink.Message{ID: "a1", OrderKey: "a"}, retrier.Terminal, "")
	r.leaseElsewhere(r.parkKeyed("a2", "a3", "b1", "b2", "b3")[2])
	r.fail(errDown)
	edited := must(r.EditAndReplay(t.Context(), first, dlq.Patch{Subject: new("mended")})).MessageID
	got := must(r.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Reason: retrier.Exhausted}, Async: true}))
	sameList(t, "moved", r.ids, edited, "a2", "a3")
	equal(t, "matched, queued, skipped", fmt.Sprint(got.Matched, got.Queued, got.Skipped), "6 3 3")
}

func TestAsyncNeedsAnOutbox(t *testing.T) {
	f := newFixture(t)
	_, err := f.ReplayAsync(t.Context(), f.park("m"), nil)
	refused(t, err, dlq.ErrUnavailable, "no outbox")
	bulk := dlq.Bulk{Sink: "orders", All: true, Async: true}
	_, err = f.ReplayAll(t.Context(), bulk)
	refused(t, err, dlq.ErrUnavailable, "no outbox")
	_, err = f.DiscardAll(t.Context(), bulk)
	refused(t, err, dlq.ErrInvalidArgument, "async")
	equal(t, "count", f.count(), 1)
}
