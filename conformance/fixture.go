package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
)

const (
	// A case never depends on how fast the machine is. What must still hold
	// lasts for long, and what must run out lasts for brief and is waited for.
	long  = time.Hour
	brief = time.Millisecond

	patience  = 30 * time.Second // for something that should happen at once
	caseLimit = 2 * time.Minute
)

// fixture is a case's view of one sink in one store. Its methods end the case
// at the first fault, so that a case reads as a list of steps.
type fixture struct {
	t       testing.TB
	ctx     context.Context
	harness Harness
	storage Storage
	store   dlq.Store
	sink    string
	writers *atomic.Int64
}

// fault is the panic that ends a case. It never leaves this package.
type fault struct{ error }

// check returns the first way in which the harness's store breaks c's rule.
func (c testCase) check(t testing.TB, h Harness) error {
	ctx, cancel := context.WithTimeout(t.Context(), caseLimit)
	defer cancel()
	base := fixture{t: t, ctx: ctx, harness: h, sink: "orders", writers: new(atomic.Int64)}
	return catch(func() { c.run(base.fresh(c.retention)) })
}

func catch(steps func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case fault:
			err = r.error
		default:
			panic(r)
		}
	}()
	steps()
	return nil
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

func (f *fixture) require(holds bool, format string, args ...any) {
	if !holds {
		panic(fault{fmt.Errorf(format, args...)})
	}
}

func (f *fixture) ok(call string, err error) {
	f.require(err == nil, "%s failed: %w", call, err)
}

func (f *fixture) wantError(call string, err, want error) {
	f.require(errors.Is(err, want), "%s returned the error %v, want %v", call, err, want)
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

func (f *fixture) eventually(what string, happened func() bool) {
	deadline := time.Now().Add(patience)
	for !happened() {
		f.require(time.Now().Before(deadline), "waited %s for %s", patience, what)
		time.Sleep(brief)
	}
}

// together runs n workers at once, spread over two handles, and waits for them.
func (f *fixture) together(n int, work func(f *fixture, worker int)) {
	ctx, cancel := context.WithCancelCause(f.ctx)
	defer cancel(nil)
	handles := []fixture{*f, *f.second()}
	start := make(chan struct{})
	var wg sync.WaitGroup
	for worker := range n {
		handle := handles[worker%2]
		handle.ctx = ctx
		wg.Go(func() {
			<-start
			if err := catch(func() { work(&handle, worker) }); err != nil {
				cancel(err)
			}
		})
	}
	close(start)
	wg.Wait()
	f.require(ctx.Err() == nil, "%w", context.Cause(ctx))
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
