package dlq_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func (f *fixture) rounds(n int, policy dlq.Recovery) {
	policy.Rate = dlq.Unlimited
	for range n {
		must(f.Recover(f.t.Context(), "orders", policy))
	}
}

func TestFailedProbesTakeTurnsAndAreNotRounds(t *testing.T) {
	f := newFixture(t)
	f.parkMany(3)
	f.fail(errDown)
	f.rounds(120, dlq.Recovery{})
	f.rounds(200, dlq.Recovery{MaxRounds: 2})
	sameList(t, "probes", f.sentIDs()[:5], "0", "1", "2", "0", "1")
	equal(t, "probes", len(f.sent), 320)
	equal(t, "count", f.count(), 3)
	f.fail(nil)
	f.rounds(1, dlq.Recovery{MaxRounds: 2})
	equal(t, "count after the outage", f.count(), 0)
}

func TestAMessageThatFailsWhileItsReceiverIsUpIsGivenUp(t *testing.T) {
	f := newFixture(t)
	f.park("healthy")
	f.park("poison")
	f.answer = func(_ context.Context, m sink.Message) error { return map[string]error{"poison": errDown}[m.ID] }
	f.rounds(5, dlq.Recovery{MaxRounds: 1})
	sameList(t, "sent", f.sentIDs(), "healthy", "poison")
}

// countingStore counts the records that are read.
type countingStore struct {
	dlq.Store
	read atomic.Int64
}

func (s *countingStore) Scan(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	records, more, err := s.Store.Scan(ctx, req)
	s.read.Add(int64(len(records)))
	return records, more, err
}

func (s *countingStore) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	s.read.Add(int64(len(ids)))
	return s.Store.Get(ctx, ids)
}

func TestARoundReadsOnlyWhatItCanTake(t *testing.T) {
	store := &countingStore{Store: newFixture(t).store}
	f := newFixtureOn(t, store, dlq.Options{})
	read := func(rounds int) int64 {
		store.read.Store(0)
		f.rounds(rounds, dlq.Recovery{})
		return store.read.Load()
	}
	f.parkMany(500)
	for range 3000 {
		f.parkWith(sink.Message{}, retrier.Terminal, "400")
	}
	f.parkWith(sink.Message{OrderKey: "k"}, retrier.Terminal, "400")
	f.parkKeyed("k2")
	f.fail(errDown)
	equal(t, "at first: all, the head of the key, and a probe", read(1), 3504)
	equal(t, "in ten rounds of an outage", read(10), 10)
	f.fail(nil)
	equal(t, "on recovery", read(1), 500)
	equal(t, "after removals: the head of the key", read(1), 1)
	equal(t, "with nothing to take", read(10), 0)
	f.park("new")
	equal(t, "a new item, to index and to send", read(1), 2)
	equal(t, "count", f.count(), 3002)
}

func TestRoundsSeeWhatOperatorsDidMeanwhile(t *testing.T) {
	f := newFixture(t)
	gone, revived := f.park("gone"), f.parkWith(sink.Message{ID: "revived"}, retrier.Terminal, "")
	ended := f.park("ended")
	for i := range 1100 {
		f.parkWith(sink.Message{Tenant: "junk", OrderKey: fmt.Sprint(i)}, retrier.Terminal, "")
	}
	f.fail(errDown)
	f.rounds(1, dlq.Recovery{})
	must(f.Discard(t.Context(), gone))
	must(f.DiscardAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Tenant: "junk"}}))
	must(f.Replay(t.Context(), revived))
	f.fail(sink.Terminal(errDown))
	must(f.Replay(t.Context(), ended))
	f.fail(nil)
	f.rounds(2, dlq.Recovery{})
	sameList(t, "sent", f.sentIDs(), "revived")
}

func TestRecoveryTakesOnlyWhatMayPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.park("too old")
		time.Sleep(73 * time.Hour)
		f.parkWith(sink.Message{ID: "terminal"}, retrier.Terminal, "")
		f.parkWith(sink.Message{ID: "interrupted"}, retrier.Interrupted, "")
		f.parkWith(sink.Message{ID: "circuit"}, retrier.CircuitOpen, "")
		f.fail(errDown)
		must(f.Replay(t.Context(), f.park("failed twice")))
		must(f.Discard(t.Context(), must(f.Replay(t.Context(), f.park("discarded"))).NewID))
		f.fail(sink.Terminal(errDown))
		must(f.Replay(t.Context(), f.park("now terminal")))
		f.park("plain")

		f.fail(nil)
		f.rounds(2, dlq.Recovery{})
		sameList(t, "sent", slices.Sorted(slices.Values(f.sentIDs())), "circuit", "failed twice", "interrupted", "plain")
	})
}

type tenants struct{ sink.Sink }

func (tenants) Routes() bool                                      { return true }
func (tenants) Endpoint(_ context.Context, m sink.Message) string { return m.ID }

func TestOneEndpointsOutageDoesNotHoldBackAnothers(t *testing.T) {
	f := newFixture(t)
	for range 50 {
		f.park("down")
	}
	for range 20 {
		f.park("up")
	}
	f.answer = func(_ context.Context, m sink.Message) error { return map[string]error{"down": errDown}[m.ID] }
	newFixtureOn(t, f.store, dlq.Options{Sinks: []sink.Sink{tenants{sink.Func("orders", f.send)}}}).rounds(1, dlq.Recovery{})
	equal(t, "count", f.count(), 50)
	equal(t, "sends: one probe, and the healthy endpoint's items", len(f.sent), 21)
}

func TestOneRoundDrainsLineagesThatFailedBefore(t *testing.T) {
	f := newFixture(t)
	f.parkMany(20)
	f.fail(errDown)
	must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited, KeepGoing: true}))
	f.fail(nil)
	f.rounds(1, dlq.Recovery{})
	equal(t, "sends", len(f.sent), 20)
	equal(t, "count", f.count(), 0)
}

func TestEndpointsAreProbedSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.parkMany(2 * dlq.DefaultConcurrency)
		f.answer = func(context.Context, sink.Message) error { time.Sleep(30 * time.Second); return errDown }
		start := time.Now()
		newFixtureOn(t, f.store, dlq.Options{Sinks: []sink.Sink{tenants{sink.Func("orders", f.send)}}}).rounds(1, dlq.Recovery{})
		equal(t, "the round took", time.Since(start), 30*time.Second)
	})
}
