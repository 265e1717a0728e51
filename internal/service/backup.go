package service

import (
	"context"
	"io"

	"github.com/parsec/parsec"
)

// Backups is the part of a Service that copies a whole store, so it is not for a
// caller who is limited to some sinks. The methods of parsec.Parsec give the rules.
type Backups interface {
	Backup(ctx context.Context, w io.Writer, opts parsec.BackupOptions) (parsec.BackupContents, error)
	Restore(ctx context.Context, r io.Reader, opts parsec.BackupOptions) (parsec.BackupContents, error)
}

func (l *local) Backup(ctx context.Context, w io.Writer, opts parsec.BackupOptions) (parsec.BackupContents, error) {
	return l.p.Backup(ctx, w, opts)
}

func (l *local) Restore(ctx context.Context, r io.Reader, opts parsec.BackupOptions) (parsec.BackupContents, error) {
	return l.p.Restore(ctx, r, opts)
}
