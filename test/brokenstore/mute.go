package brokenstore

import (
	"context"
	"sync/atomic"

	"github.com/parsec/parsec/dlq"
)

// Mute is a store that can be made to take writes and not answer them.
type Mute struct {
	dlq.Store
	On atomic.Bool
	// Unanswered counts the writes that were taken while On was set.
	Unanswered atomic.Int64
}

// Add implements dlq.Store.
func (m *Mute) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	ids, err := m.Store.Add(ctx, req)
	if !m.On.Load() {
		return ids, err
	}
	m.Unanswered.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}
