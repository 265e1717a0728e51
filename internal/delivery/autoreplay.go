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
func (e *Engine) autoReplay(ctx context.Context, route *Route) {
	ctx = dlq.WithActor(ctx, "auto_replay")
	for {
		if !route.Guard.refusesAll() && e.Suspended() == nil {
			if _, err := e.dlq.Recover(ctx, route.Name(), route.AutoReplay.Policy); err != nil && ctx.Err() == nil {
				e.Logger.Error("automatic replay failed", "sink", route.Name(), "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-route.Guard.endpoints.recovered:
		case <-time.After(route.AutoReplay.Every):
		}
	}
}
