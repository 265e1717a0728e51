package dlq_test

import (
	"context"
	"slices"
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

func TestFailedProbesTakeTurnsAddNothingAndGiveUp(t *testing.T) {
	f := newFixture(t)
	f.parkMany(3)
	f.fail(errDown)
	f.rounds(10, dlq.Recovery{MaxRounds: 2})
	sameList(t, "probes", f.sentIDs(), "0", "1", "2", "0", "1", "2")
	equal(t, "count", f.count(), 3)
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
		sameList(t, "sent", slices.Sorted(slices.Values(f.sentIDs())), "circuit", "failed twice", "plain")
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
		equal(t, "the round took", time.Since(start), time.Minute)
	})
}
