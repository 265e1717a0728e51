// Package work runs and tracks concurrent work, so that none outlives its owner.
package work

import (
	"context"
	"sync"
	"time"
)

// Set is a set of calls in hand.
type Set struct {
	closing context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex // orders Enter before Close's wait
	calls   sync.WaitGroup
}

// NewSet returns an open Set.
func NewSet() *Set {
	s := &Set{}
	s.closing, s.cancel = context.WithCancel(context.Background())
	return s
}

// Enter adds a call, which must Leave. It reports false once Close has begun.
func (s *Set) Enter() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closing.Err() != nil {
		return false
	}
	s.calls.Add(1)
	return true
}

// Leave ends a call that Enter added.
func (s *Set) Leave() { s.calls.Done() }

// Begin is Enter for a call that Close should cancel. If ok, the call must end.
func (s *Set) Begin(ctx context.Context) (_ context.Context, end func(), ok bool) {
	if !s.Enter() {
		return ctx, nil, false
	}
	if ctx.Done() == nil {
		// Nothing else can cancel it, so it needs no signal of its own.
		return valuesFrom{s.closing, ctx}, s.Leave, true
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.closing, cancel)
	return ctx, func() { stop(); cancel(); s.Leave() }, true
}

// Close refuses new calls, cancels those in hand, and reports whether they all
// ended within grace.
func (s *Set) Close(grace time.Duration) bool {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()

	ended := make(chan struct{})
	go func() {
		s.calls.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return true
	case <-time.After(grace):
		return false
	}
}

// valuesFrom ends as one context does, and carries the values of another.
type valuesFrom struct {
	context.Context
	values context.Context
}

func (c valuesFrom) Value(key any) any {
	// The first lookup lets package context find the signal without a goroutine.
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
