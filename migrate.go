package parsec

import (
	"context"
	"fmt"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// Migrated is the result of MigrateFrom.
type Migrated struct {
	DLQ    dlq.Copied `json:"dlq"`
	Outbox dlq.Copied `json:"outbox"`
}

// MigrateFrom copies the dead letters and the outbox of source, which is left
// as it is. Run again, it skips what is already here. Open both sides with
// NoWorkers, or each may deliver its own copy of an enqueued message.
func (p *Parsec) MigrateFrom(ctx context.Context, source *Parsec, opts dlq.CopyOptions) (m Migrated, err error) {
	if err := source.mover.Finish(ctx); err != nil {
		return m, err
	}
	if source.outbox != nil {
		if p.outbox == nil {
			return m, errcode.ConfigInvalid.Errorf("the target has no outbox to take the source's; set Outbox or OutboxURL")
		}
		// The outbox goes first, since a message that moves meanwhile moves to
		// the DLQ. So it is only copied once the DLQ is known to fit.
		if m.DLQ, err = p.checkDLQFits(ctx, source, opts); err != nil {
			return m, err
		}
		if m.Outbox, err = p.outbox.CopyFrom(ctx, source.outbox, opts); err != nil {
			return m, fmt.Errorf("outbox: %w", err)
		}
	}
	m.DLQ, err = p.dlq.CopyFrom(ctx, source.dlq, opts)
	return m, err
}

// checkDLQFits spares a pass over the DLQ when the outbox has nothing to copy.
func (p *Parsec) checkDLQFits(ctx context.Context, source *Parsec, opts dlq.CopyOptions) (dlq.Copied, error) {
	stats, err := source.outbox.Stats(ctx)
	if err != nil || opts.DryRun || !slices.ContainsFunc(stats.Sinks, func(s dlq.SinkStats) bool { return s.Count > 0 }) {
		return dlq.Copied{}, err
	}
	plan, err := p.dlq.CopyFrom(ctx, source.dlq, dlq.CopyOptions{DryRun: true})
	if err == nil && plan.Others > 0 && !opts.Merge {
		return p.dlq.CopyFrom(ctx, source.dlq, opts) // which refuses, in its own words
	}
	return plan, err
}
