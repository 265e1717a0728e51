package parsec

import (
	"context"
	"io"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/transfer"
)

// BackupOptions configures Backup and Restore.
type BackupOptions struct {
	// Progress is called now and then with the number of messages written so far,
	// and the number expected.
	Progress func(done, total int64)
}

// BackupContents counts what a backup holds.
type BackupContents struct {
	DLQ      int64 `json:"dlq"`
	Outbox   int64 `json:"outbox"`
	HeldKeys int64 `json:"held_keys"`
	Pauses   int64 `json:"pauses"`
	Receipts int64 `json:"receipts"`
}

// Backup writes the dead letters, outbox, pauses, unique ids and history to w,
// credentials and all. Sending goes on meanwhile, so a message that moves between the outbox
// and the DLQ may be written twice. After an error, Restore refuses what was written.
func (p *Parsec) Backup(ctx context.Context, w io.Writer, opts BackupOptions) (BackupContents, error) {
	var contents transfer.Contents
	err := p.copying(ctx, func(ctx context.Context) (err error) {
		contents, err = p.store().Backup(ctx, w, opts.Progress)
		return err
	})
	counts := map[string]int64{"dlq": contents.DLQ, "outbox": contents.Outbox, "receipts": contents.Receipts}
	p.dlq.Audit(ctx, dlq.AuditEvent{Action: "backup", Counts: counts}, err)
	return BackupContents(contents), err
}

// Restore fills an empty store from what Backup wrote. It reads all of r first,
// into a private temporary file, and changes nothing if the backup is cut short,
// damaged or too large for the store.
//
// Once it has begun to write, no process sends from the store until it has ended.
// If it fails or is killed, run it again with the same backup.
func (p *Parsec) Restore(ctx context.Context, r io.Reader, opts BackupOptions) (BackupContents, error) {
	var contents transfer.Contents
	var copied transfer.Copied
	err := p.filling(ctx, func(ctx context.Context) (err error) {
		contents, copied, err = p.store().Restore(ctx, r, opts.Progress)
		return err
	})
	p.dlq.Audit(ctx, dlq.AuditEvent{Action: "restore", Counts: auditCounts(copied)}, err)
	return BackupContents(contents), err
}
