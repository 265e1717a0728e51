package work

import (
	"context"
	"time"
)

// Signal wakes one goroutine. Signals that are sent while it is busy count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep waits for d or for the signal, and reports whether ctx is still live.
func (s Signal) Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-s:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
