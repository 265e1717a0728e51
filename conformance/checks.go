package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// A case never depends on how fast the machine is. What must still hold
	// lasts for long, and what must run out lasts for brief and is waited for.
	long  = time.Hour
	brief = time.Millisecond

	patience  = 30 * time.Second // for something that should happen at once
	caseLimit = 2 * time.Minute
)

// fault is the panic that ends a case. It never leaves this package.
type fault struct{ error }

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

// checks is what the fixtures of both suites share. Each method ends the case at a fault.
type checks struct{}

func (f checks) require(holds bool, format string, args ...any) {
	if !holds {
		panic(fault{fmt.Errorf(format, args...)})
	}
}

func (f checks) ok(call string, err error) {
	f.require(err == nil, "%s failed: %w", call, err)
}

func (f checks) wantError(call string, err, want error) {
	f.require(errors.Is(err, want), "%s returned the error %v, want %v", call, err, want)
}

func (f checks) eventually(what string, happened func() bool) {
	deadline := time.Now().Add(patience)
	for !happened() {
		f.require(time.Now().Before(deadline), "waited %s for %s", patience, what)
		time.Sleep(brief)
	}
}

// concurrently runs n workers at once, and waits for them. The first fault stops the others.
func (f checks) concurrently(ctx context.Context, n int, work func(ctx context.Context, worker int)) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for worker := range n {
		wg.Go(func() {
			<-start
			if err := catch(func() { work(ctx, worker) }); err != nil {
				cancel(err)
			}
		})
	}
	close(start)
	wg.Wait()
	f.require(ctx.Err() == nil, "%w", context.Cause(ctx))
}
