package consumer

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const allHandlers = math.MaxInt32

// isolation lets a recovered message run while no other handler of the Consumer
// does, so that a crash can be blamed on it.
type isolation struct{ running *semaphore.Weighted }

func newIsolation() *isolation { return &isolation{semaphore.NewWeighted(allHandlers)} }

// enter and leave surround an ordinary call of a handler.
func (i *isolation) enter(ctx context.Context) bool { return i.running.Acquire(ctx, 1) == nil }
func (i *isolation) leave()                         { i.running.Release(1) }

// exclude waits until no handler runs, and holds new ones back until resume.
// Each lasts for limit at most, so that one stuck handler cannot stop the other
// subscriptions. If the wait runs out, ok is false and resume does nothing.
func (i *isolation) exclude(ctx context.Context, limit time.Duration) (resume func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if i.running.Acquire(ctx, allHandlers) != nil {
		return func() {}, false
	}
	release := sync.OnceFunc(func() { i.running.Release(allHandlers) })
	timer := time.AfterFunc(limit, release)
	return func() {
		timer.Stop()
		release()
	}, true
}
