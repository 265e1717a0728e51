package parsec

import (
	"context"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/transfer"
)

// Migrated is the result of MigrateFrom.
type Migrated struct {
	DLQ    dlq.Copied `json:"dlq"`
	Outbox dlq.Copied `json:"outbox"`
}

// MigrateFrom copies the dead letters, outbox, pauses, unique ids and history of
// source, which is left as it is. Run again, it skips what is already here. Open the
// source with NoWorkers, or each side may deliver its own copy of a message.
//
// Once it has begun to write to the outbox, nothing is sent from here until a
// migration has ended. So after an error, run it again.
func (p *Parsec) MigrateFrom(ctx context.Context, source *Parsec, opts dlq.CopyOptions) (Migrated, error) {
	var copied transfer.Copied
	err := p.filling(ctx, func(ctx context.Context) (err error) {
		if err := source.mover.Finish(ctx); err != nil {
			return err
		}
		copied, err = p.store().Migrate(ctx, source.store(), opts)
		return err
	})
	if !opts.DryRun {
		p.dlq.Audit(ctx, dlq.AuditEvent{Action: "migrate", Counts: auditCounts(copied)}, err)
	}
	return Migrated(copied), err
}

func (p *Parsec) store() transfer.Store { return transfer.Store{DLQ: p.dlq, Engine: p.engine} }

// filling runs a migration or a restore. Two at once would each write every message.
func (p *Parsec) filling(ctx context.Context, fill func(context.Context) error) error {
	if !p.fills.TryLock() {
		return delivery.ErrFilling
	}
	defer p.fills.Unlock()
	return p.copying(ctx, fill)
}

// copying runs a call that must see every message, those of a format 1 outbox
// too. Close cancels it, and waits.
func (p *Parsec) copying(ctx context.Context, call func(context.Context) error) error {
	ctx, end, ok := p.publishing.Begin(ctx)
	if !ok {
		return delivery.ErrClosed
	}
	defer end()
	if err := p.mover.Finish(ctx); err != nil {
		return err
	}
	return call(ctx)
}

func auditCounts(c transfer.Copied) map[string]int64 {
	return map[string]int64{"imported": c.DLQ.Imported + c.Outbox.Imported, "skipped": c.DLQ.Skipped + c.Outbox.Skipped}
}
