package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/transfer"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the DLQ, outbox, pauses and history",
		Long: `Save the DLQ, outbox, pauses and history in one file; - is stdout. A server can go on
running. The file holds credentials, so only its owner can read it. It appears, or
replaces an earlier backup, only once it is whole.`,
		Example: "  parsec backup parsec.backup\n  parsec backup - | gzip > parsec.backup.gz",
		Args:    arguments(1, 1, "one file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, saved := cmd.Context(), backedUp{File: args[0]}
			write := func(w io.Writer) error {
				return a.withService(ctx, func(svc service.Service) (err error) {
					bar := a.newProgress("Backing up")
					defer bar.clear()
					saved.BackupContents, err = svc.Backup(ctx, w, parsec.BackupOptions{Progress: func(done, total int64) { bar.show(done, total, 0) }})
					return err
				})
			}
			if saved.File != "-" {
				if err := writeBackupFile(saved.File, write); err != nil {
					return err
				}
				return a.print(saved)
			}
			if isTerminal(a.Stdout) {
				return usagef("a backup holds credentials and is not for a terminal; name a file, or redirect stdout")
			}
			if err := write(a.Stdout); err != nil {
				return err
			}
			a.note("Backed up %s and %s.", plural(saved.DLQ, "dead letter"), plural(saved.Outbox, "waiting message"))
			return nil
		},
	}
}

// writeBackupFile puts what write makes at path, in one step, once it is on the disk.
func writeBackupFile(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := checkReplaceable(path); err != nil {
		return err
	}
	dir := filepath.Dir(path)
	file, err := os.CreateTemp(dir, ".parsec-backup-")
	if err != nil {
		return errcode.InvalidArgument.Errorf("cannot write the backup in %s: %w", dir, err)
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	if err := write(file); err != nil {
		return err
	}
	if err = errors.Join(file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("writing the backup: %w", err)
	}
	if parent, err := os.Open(dir); err == nil {
		_, _ = parent.Sync(), parent.Close() // not every system can sync a directory
	}
	return nil
}

// checkReplaceable keeps a slip of the hand from destroying a store or a config file.
func checkReplaceable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil //nolint:nilerr // there is nothing to destroy, or the writing will say what is wrong
	case !info.Mode().IsRegular():
		return errcode.InvalidArgument.Errorf("%s is not a regular file; name a file, or - for stdout", path)
	case info.Size() == 0:
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return errcode.InvalidArgument.Errorf("cannot tell whether the file is an earlier backup: %w", err)
	}
	defer file.Close()
	if !transfer.StartsAsBackup(file) {
		return errcode.InvalidArgument.Errorf("%s exists and is not a backup; remove it, or name another file", path)
	}
	return nil
}

func (a *app) restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty store from a backup",
		Long: `Fill an empty store from a backup; - is stdin. A backup that is cut short or damaged is
refused, and changes nothing. No message is sent until the restore has ended. If it is
stopped, run it again with the same file.`,
		Example: "  parsec restore parsec.backup\n  gunzip < parsec.backup.gz | parsec restore - --dlq redis://localhost:6379",
		Args:    arguments(1, 1, "one file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.checkTarget(); err != nil {
				return err
			}
			ctx := cmd.Context()
			return a.withRereadable(ctx, args[0], func(input func() *io.SectionReader) error {
				restore := func(svc service.Service) error { return a.restore(ctx, svc, args[0], input()) }
				verify := func(p *parsec.Parsec) error { return transfer.Verify(ctx, input(), p.DLQ().MaxBodyBytes()) }
				return a.route(restore, func() error {
					return a.withTarget(ctx, &copyJob{}, storeRef{url: a.storeURL(), outbox: a.config.Outbox}, verify,
						func(p *parsec.Parsec) error { return restore(service.Local(p, nil)) })
				})
			})
		},
	}
}

func (a *app) restore(ctx context.Context, svc service.Service, path string, input *io.SectionReader) error {
	reading, writing := a.newProgress("Reading (MiB)"), a.newProgress("Restoring")
	begun := false
	contents, err := svc.Restore(ctx, &watchedReader{input, reading}, parsec.BackupOptions{Progress: func(done, total int64) {
		begun = true
		writing.show(done, total, 0)
	}})
	reading.clear()
	writing.clear()
	if err != nil && (begun || ctx.Err() != nil) {
		return errcode.Unavailable.Default(fmt.Errorf("the restore has not ended, and the store may send nothing until it does; run the command again: %w", err))
	} else if err != nil {
		return err
	}
	return a.print(restored{path, contents})
}

// watchedReader shows how much of a file has been read.
type watchedReader struct {
	file *io.SectionReader
	bar  *progress
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.file.Read(p)
	if done, _ := r.file.Seek(0, io.SeekCurrent); done < r.file.Size() {
		r.bar.show(done>>20, r.file.Size()>>20, 0)
	} else {
		r.bar.clear()
	}
	return n, err
}

type backedUp struct {
	File string `json:"file"`
	parsec.BackupContents
}

func (backedUp) kind() string { return "parsec.backup" }

func (b backedUp) table(t *table) {
	t.row("FILE", "DEAD LETTERS", "WAITING", "HELD KEYS", "PAUSES", "RECEIPTS")
	t.row(b.File, b.DLQ, b.Outbox, b.HeldKeys, b.Pauses, b.Receipts)
}

type restored backedUp

func (restored) kind() string { return "parsec.restored" }

func (r restored) table(t *table) { backedUp(r).table(t) }
