package conformance

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/parsec/parsec/dlq"
)

// fixture is a case's view of one sink in one store. Its methods end the case
// at the first fault, so that a case reads as a list of steps.
type fixture struct {
	checks
	t       testing.TB
	ctx     context.Context
	harness Harness
	storage Storage
	store   dlq.Store
	sink    string
	writers *atomic.Int64
}

// check returns the first way in which the harness's store breaks c's rule.
func (c testCase) check(t testing.TB, h Harness) error {
	ctx, cancel := context.WithTimeout(t.Context(), caseLimit)
	defer cancel()
	base := fixture{t: t, ctx: ctx, harness: h, sink: "orders", writers: new(atomic.Int64)}
	return catch(func() { c.run(base.fresh(c.retention)) })
}

// fresh returns a fixture on new, empty storage.
func (f fixture) fresh(retention dlq.Retention) *fixture {
	f.storage = f.harness.New(f.t, retention)
	f.adopt(f.storage.Open(f.ctx))
	return &f
}

// second returns a fixture on another handle to the same storage.
func (f fixture) second() *fixture {
	f.adopt(f.storage.Second(f.ctx, f.store))
	return &f
}

// on returns a fixture for another sink of the same store.
func (f fixture) on(sink string) *fixture {
	f.sink = sink
	return &f
}

func (f *fixture) reopen() {
	f.ok("Close", f.store.Close())
	f.adopt(f.storage.Open(f.ctx))
}

func (f *fixture) adopt(store dlq.Store, err error) {
	f.ok("opening the store", err)
	f.store = store
	f.t.Cleanup(func() {
		if err := store.Close(); err != nil {
			f.t.Errorf("Close: %v", err)
		}
	})
}

// wantIDs names the first difference, since a list can be long.
func (f *fixture) wantIDs(what string, got []dlq.ID, want ...dlq.ID) {
	if slices.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	f.require(false, "%s: got %d ids, want %d; from position %d, got %v, want %v",
		what, len(got), len(want), i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
}

// together runs n workers at once, spread over two handles, and waits for them.
func (f *fixture) together(n int, work func(f *fixture, worker int)) {
	handles := []fixture{*f, *f.second()}
	f.concurrently(f.ctx, n, func(ctx context.Context, worker int) {
		handle := handles[worker%2]
		handle.ctx = ctx
		work(&handle, worker)
	})
}

func sorted(ids []dlq.ID) []dlq.ID {
	return slices.SortedFunc(slices.Values(ids), dlq.ID.Compare)
}

func reversed(ids []dlq.ID) []dlq.ID {
	ids = slices.Clone(ids)
	slices.Reverse(ids)
	return ids
}

func mapped[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = convert(v)
	}
	return to
}
