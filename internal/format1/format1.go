// Package format1 describes the outbox of format 1, which was a second
// dead-letter log. The stores open one, and package upgrade empties it.
package format1

import (
	"context"
	"time"

	"github.com/parsec/parsec/dlq"
)

// Outbox is a log whose lineages are enqueued messages.
type Outbox interface {
	dlq.Store
	// Format1Due says when each of 1 to dlq.MaxBatch lineages is next to be sent.
	// Leasing a lineage overwrites that.
	Format1Due(ctx context.Context, sink string, lineages []dlq.ID) ([]Due, error)
}

// Store is a built-in store that a format 1 process may have used. It was
// either an outbox itself, or had one beside it.
type Store interface {
	Outbox
	// Format1Outbox opens the outbox beside the store. It creates and changes
	// nothing, and fails with errcode.NoStore if there is none.
	Format1Outbox(context.Context) (Outbox, error)
}

// Due is zero for a lineage that was never leased, or does not exist.
type Due struct {
	// Leased is set if the last holder has not released the lineage.
	Leased bool
	// In is the time until the lease runs out or, with none, until the next attempt.
	// It is not above zero once that has passed.
	In time.Duration
}
