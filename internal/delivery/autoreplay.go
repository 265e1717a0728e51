package delivery

import (
	"context"
	"time"

	"github.com/parsec/parsec/dlq"
)

// AutoReplay is a sink's automatic replay.
type AutoReplay struct {
	Every  time.Duration
	Policy dlq.Recovery
}

// autoReplay makes a round at the start, on schedule, and when a receiver recovers.
func (e *Engine) autoReplay(ctx context.Context, sinkName string) {
	ctx = dlq.WithActor(ctx, "auto_replay")
	for route := e.replayRoute(sinkName); route != nil; route = e.replayRoute(sinkName) {
		if !route.Guard.refusesAll() && e.Suspended() == nil {
			if _, err := e.dlq.Recover(ctx, sinkName, route.AutoReplay.Policy); err != nil && ctx.Err() == nil {
				e.Logger.Error("automatic replay failed", "sink", sinkName, "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-route.Guard.recovered:
		case <-time.After(route.AutoReplay.Every):
		}
	}
}

// replayRoute returns the route of a sink that still has automatic replay, and otherwise notes its end.
func (e *Engine) replayRoute(sinkName string) *Route {
	e.routing.Lock()
	defer e.routing.Unlock()
	if route := e.Route(sinkName); route != nil && route.AutoReplay != nil {
		return route
	}
	delete(e.replaying, sinkName)
	return nil
}
