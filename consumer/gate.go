package consumer

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const wholeGate = math.MaxInt32

// gate lets a recovered message run while no other handler of the Consumer
// does, so that a crash can be blamed on it.
type gate struct{ places *semaphore.Weighted }

func newGate() *gate { return &gate{semaphore.NewWeighted(wholeGate)} }

func (g *gate) enter(ctx context.Context) bool { return g.places.Acquire(ctx, 1) == nil }
func (g *gate) leave()                         { g.places.Release(1) }

// shut waits until no handler runs, and holds new ones back until reopen. Each
// lasts for patience at most, so that one stuck handler cannot stop the other
// subscriptions. If the wait runs out, ok is false and reopen does nothing.
func (g *gate) shut(ctx context.Context, patience time.Duration) (reopen func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if g.places.Acquire(ctx, wholeGate) != nil {
		return func() {}, false
	}
	release := sync.OnceFunc(func() { g.places.Release(wholeGate) })
	timer := time.AfterFunc(patience, release)
	return func() {
		timer.Stop()
		release()
	}, true
}
