package dlq_test

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func (f *fixture) parkMany(n int) (ids []string) {
	for i := range n {
		ids = append(ids, f.park(fmt.Sprint(i)))
	}
	return ids
}

func tally(s dlq.Summary) string {
	return fmt.Sprintf("matched %d delivered %d failed %d skipped %d %s", s.Matched, s.Delivered, s.Failed, s.Skipped, s.Stopped)
}

func TestBulkReplaySendsEachLineageOnceOldestFirst(t *testing.T) {
	f := newFixture(t)
	ids := f.parkMany(4)
	f.fail(errDown)
	must(f.Replay(t.Context(), ids[0]))
	must(f.Replay(t.Context(), ids[0]))
	rest := must(f.Replay(t.Context(), ids[2])).NewID
	sameList(t, "remaining", must(f.Discard(t.Context(), ids[2])).Remaining, rest)
	f.fail(nil)

	bulk := dlq.Bulk{Sink: "orders", All: true, DryRun: true, Concurrency: 1, Rate: dlq.Unlimited}
	plan := must(f.ReplayAll(t.Context(), bulk))
	equal(t, "dry run", tally(plan), "matched 4 delivered 0 failed 0 skipped 0 ")
	f.park("after the dry run")
	bulk.DryRun, bulk.Through = false, plan.Through
	equal(t, "run", tally(must(f.ReplayAll(t.Context(), bulk))), "matched 4 delivered 3 failed 0 skipped 1 ")
	sameList(t, "sent", f.sentIDs(), "0", "1", "3")
	sameList(t, "left", f.listAll(dlq.Filter{}, 0), "after the dry run", "2")
	last := f.audited[len(f.audited)-1]
	equal(t, "audit", fmt.Sprint(last.Outcome, last.Counts), "donemap[delivered:3 failed:0 matched:4 skipped:1]")
}

func TestBulkReplayKeepsItsRateAndConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.parkMany(501)
		start, reports := time.Now(), 0
		must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Progress: func(dlq.Summary) { reports++ }}))
		equal(t, "501 messages at the default rate", time.Since(start).Round(time.Millisecond), 10*time.Second)
		equal(t, "progress came about ten times a second", reports > 80 && reports <= 101, true)

		f.parkMany(30)
		f.answer = func(context.Context, sink.Message) error { time.Sleep(time.Second); return nil }
		start = time.Now()
		must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited, Concurrency: 3}))
		equal(t, "30 slow messages, 3 at a time", time.Since(start), 10*time.Second)
	})
}

func TestBulkReplayStopsWhenTheSinkIsStillDown(t *testing.T) {
	for _, c := range []struct {
		err       error
		keepGoing bool
		want      string
	}{
		{errDown, false, "matched 1500 delivered 0 failed 10 skipped 0 sink_down"},
		{sink.Terminal(errDown), false, "matched 1500 delivered 0 failed 100 skipped 0 sink_down"},
		{&attempt.Refusal{Reason: retrier.CircuitOpen, Err: errDown}, false, "matched 1500 delivered 0 failed 0 skipped 1 sink_down"},
		{errDown, true, "matched 1500 delivered 0 failed 1500 skipped 0 "},
	} {
		f := newFixture(t)
		f.parkMany(1500)
		f.fail(c.err)
		got := must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited, Concurrency: 1, KeepGoing: c.keepGoing}))
		equal(t, "summary", tally(got), c.want)
		equal(t, "count", f.count(), 1500+got.Failed)
		f.fail(nil)
		equal(t, "no lease was left", must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited})).Delivered, 1500)
	}
}

func TestAnInterruptedBulkReplaySaysHowFarItGot(t *testing.T) {
	f := newFixture(t)
	f.parkMany(3000)
	ctx, cancel := context.WithCancel(t.Context())
	var delivered atomic.Int64
	f.answer = func(ctx context.Context, _ sink.Message) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if delivered.Add(1) == 700 {
			cancel()
		}
		return nil
	}
	got := must(f.ReplayAll(ctx, dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited}))
	equal(t, "summary", tally(got), fmt.Sprintf("matched 3000 delivered %d failed 0 skipped 0 interrupted", delivered.Load()))
	equal(t, "count", f.count(), 3000-got.Delivered)
	f.fail(nil)
	equal(t, "the rest", must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited})).Delivered, 3000-got.Delivered)
}

func TestBulkDiscardTakesWholeLineages(t *testing.T) {
	f := newFixture(t)
	junk := f.parkWith(sink.Message{ID: "junk"}, retrier.Terminal, "400")
	held := f.parkWith(sink.Message{ID: "held"}, retrier.Terminal, "400")
	f.park("keep")
	f.fail(errDown)
	must(f.Replay(t.Context(), junk))
	must(f.store.Lease(t.Context(), dlq.LeaseRequest{Sink: "orders", Holder: "other", TTL: time.Hour, IDs: []dlq.ID{must(dlq.ParseID(held))}}))
	got := must(f.DiscardAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Reason: retrier.Terminal}}))
	equal(t, "matched, discarded, skipped", fmt.Sprint(got.Matched, got.Discarded, got.Skipped), "2 2 1")
	sameList(t, "left", f.listAll(dlq.Filter{}, 0), "keep", "held")
}

func TestABadBulkActionChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.park("m")
	for mention, bulk := range map[string]dlq.Bulk{
		"a filter, or all": {},
		"not both":         {All: true, Filter: dlq.Filter{Error: "x"}},
		"rate":             {All: true, Rate: math.NaN()},
		"concurrency":      {All: true, Concurrency: -1},
		"item id":          {All: true, Through: "x"},
	} {
		bulk.Sink = "orders"
		_, err := f.DiscardAll(t.Context(), bulk)
		refused(t, err, dlq.ErrInvalidArgument, mention)
		_, err = f.ReplayAll(t.Context(), bulk)
		refused(t, err, dlq.ErrInvalidArgument, mention)
	}
	equal(t, "count", f.count(), 1)
}

func TestWhatWasDeliveredIsRemovedThoughAFailureCannotBeStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seeded := newFixture(t)
		seeded.parkMany(1000)
		f := newFixtureOn(t, hookedStore{seeded.store, func(context.Context, dlq.AddRequest) error { return errDown }}, dlq.Options{})
		f.answer = func(_ context.Context, m sink.Message) error { return map[string]error{"5": errDown}[m.ID] }
		got, err := f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true})
		refused(t, err, dlq.ErrUnavailable, "was not stored")
		equal(t, "count", f.count(), 1000-got.Delivered)
	})
}

func TestABulkRunCancelledAtOnceIsInterrupted(t *testing.T) {
	f := newFixture(t)
	f.park("m")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	equal(t, "stopped", must(f.DiscardAll(ctx, dlq.Bulk{Sink: "orders", All: true})).Stopped, dlq.StopInterrupted)
	equal(t, "count", f.count(), 1)
}
