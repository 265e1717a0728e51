package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

// copyJob is an import or a migration.
type copyJob struct {
	yes, dryRun bool
	verb        string
}

func (j *copyJob) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&j.yes, "yes", "y", false, "add to a target that holds other items, without asking")
	cmd.Flags().BoolVar(&j.dryRun, "dry-run", false, "check and count, and write nothing")
}

// runCopy copies, and asks first if the target turns out to hold other items.
func (a *app) runCopy(ctx context.Context, j *copyJob, run func(dlq.CopyOptions) (copied, error), as func(copied) result) error {
	bar := a.newProgress(j.verb)
	opts := dlq.CopyOptions{Merge: j.yes, DryRun: j.dryRun, Progress: func(c dlq.Copied) { bar.show(c.Imported+c.Skipped, c.Total, 0) }}
	c, err := run(opts)
	if others := c.Others + c.Outbox.Others; others > 0 && !j.yes && errors.Is(err, dlq.ErrInvalidArgument) {
		bar.clear()
		if err := a.confirm(ctx, fmt.Sprintf("the target already holds %s, and this will add to them", plural(others, "other item"))); err != nil {
			return err
		}
		opts.Merge = true
		c, err = run(opts)
	}
	bar.clear()
	if written := c.Imported + c.Outbox.Imported; err != nil && written > 0 {
		return fmt.Errorf("stopped after %s; run the command again to add the rest: %w", plural(written, "item"), err)
	} else if err != nil {
		return err
	}
	c.DryRun = j.dryRun
	return a.print(as(c))
}

// withTarget opens the store that a copy writes to. It creates one only after
// the input is validated, so that bad input or a dry run leaves no empty store behind.
func (a *app) withTarget(ctx context.Context, j *copyJob, at storeRef, validate, use func(*parsec.Parsec) error) error {
	at.mustExist = true
	if err := a.withParsec(ctx, at, use); !isAbsent(err) {
		return err
	}
	if j.dryRun {
		return a.withParsec(ctx, scratch(), use)
	}
	if err := a.withParsec(ctx, scratch(), validate); err != nil {
		return err
	}
	at.mustExist = false
	return a.withParsec(ctx, at, use)
}

func (a *app) importCommand() *cobra.Command {
	job := copyJob{verb: "Importing"}
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Add the items of an export to the DLQ",
		Long: `Add the items of an export to the DLQ; - is stdin. They get new ids, and keep their
times, histories and lineages. Every line is checked before any is written. Items that
are already there are skipped, so it is safe to run again.`,
		Example: "  parsec dlq import export.jsonl\n  parsec dlq import export.jsonl --dlq redis://localhost:6379 --yes",
		Args:    arguments(1, 1, "one file"),
	}
	job.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if err := a.checkTarget(); err != nil {
			return err
		}
		return a.withRereadable(ctx, args[0], func(input func() *io.SectionReader) error {
			load := func(svc service.Service) error {
				return a.runCopy(ctx, &job, func(opts dlq.CopyOptions) (copied, error) {
					c, err := svc.Import(ctx, input(), opts)
					return copied{Copied: c}, err
				}, func(c copied) result { return imported{c.Copied, c.DryRun} })
			}
			validate := func(p *parsec.Parsec) error {
				_, err := p.DLQ().Import(ctx, input(), dlq.CopyOptions{DryRun: true})
				return err
			}
			return a.route(load, func() error {
				return a.withTarget(ctx, &job, storeRef{url: a.storeURL(), outbox: a.config.Outbox}, validate,
					func(p *parsec.Parsec) error { return load(service.Local(p, nil)) })
			})
		})
	}
	return cmd
}

// withRereadable gives use a way to read an input from its start, any number
// of times. A pipe is first kept in a private temporary file.
func (a *app) withRereadable(ctx context.Context, path string, use func(func() *io.SectionReader) error) error {
	input, err := a.openInput(path)
	if err != nil {
		return err
	}
	defer input.Close()
	fromStart := func(file *os.File, size int64) error {
		return use(func() *io.SectionReader { return io.NewSectionReader(file, 0, size) })
	}
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return fromStart(file, info.Size())
		}
	}
	spool, err := os.CreateTemp("", "parsec-import-")
	if err != nil {
		return fmt.Errorf("keeping the input: %w", err)
	}
	// Unlinked now, where the system allows, it cannot outlast a crash.
	_ = os.Remove(spool.Name())
	defer func() { _, _ = spool.Close(), os.Remove(spool.Name()) }()
	size, err := io.Copy(spool, interruptible(ctx, input))
	if err != nil {
		return fmt.Errorf("keeping the input: %w", err)
	}
	return fromStart(spool, size)
}

func (a *app) migrateCommand() *cobra.Command {
	job := copyJob{verb: "Migrating"}
	var from, to storeRef
	cmd := &cobra.Command{
		Use:   "migrate --from URL --to URL",
		Short: "Copy the DLQ, outbox, pauses and history to another store",
		Long: `Copy the DLQ, outbox, pauses and history to another store, and leave the source as it is.
Stop the servers that use the source first. Items get new ids. Those that are already
there are skipped, so it is safe to run again. The target sends nothing until it has ended.`,
		Example: "  parsec dlq migrate --from bolt:/var/lib/parsec/dlq.db --to postgres://parsec@localhost/parsec",
		Args:    arguments(0, 0, "no arguments"),
	}
	job.addFlags(cmd)
	cmd.Flags().StringVar(&from.url, "from", "", "`URL` of the source")
	cmd.Flags().StringVar(&to.url, "to", "", "`URL` of the target")
	cmd.Flags().StringVar(&from.outbox, "from-outbox", "", "`URL` of the source's outbox, if it is kept apart")
	cmd.Flags().StringVar(&to.outbox, "to-outbox", "", "`URL` of the target's outbox, if it is to be kept apart")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if from.url == "" || to.url == "" || cmd.Flags().Changed("server") || cmd.Flags().Changed("dlq") {
			return usagef("migrate opens its stores itself: give --from and --to, and neither --server nor --dlq")
		}
		if err := a.loadConfig(); err != nil {
			return err
		}
		for _, at := range []*storeRef{&from, &to} {
			if at.url = absoluteURL(at.url); at.outbox == "" && storeKey(at.url) == storeKey(a.storeURL()) {
				at.outbox = a.config.Outbox
			}
			at.outbox = absoluteURL(at.outbox)
		}
		if storeKey(from.url) == storeKey(to.url) {
			return errcode.InvalidArgument.Errorf("--from and --to are the same store")
		}
		from.mustExist = true
		return a.migrate(cmd.Context(), &job, from, to)
	}
	return cmd
}

func (a *app) migrate(ctx context.Context, job *copyJob, from, to storeRef) error {
	if running, _ := findServer(a.config.DataDir, from.url); running != nil && !job.dryRun {
		return errcode.Busy.Errorf("the server at %s is using the source; stop it first, or the copy would miss what it parks and repeat what it sends", running.URL)
	}
	return a.withParsec(ctx, from, func(source *parsec.Parsec) error {
		// A source that opens is sound input, so there is nothing to validate.
		return a.withTarget(ctx, job, to, func(*parsec.Parsec) error { return nil }, func(target *parsec.Parsec) error {
			return a.runCopy(ctx, job, func(opts dlq.CopyOptions) (copied, error) {
				m, err := target.MigrateFrom(ctx, source, opts)
				return copied{Copied: m.DLQ, Outbox: m.Outbox}, err
			}, func(c copied) result { return c })
		})
	})
}

type imported struct {
	dlq.Copied
	DryRun bool `json:"dry_run"`
}

func (imported) kind() string { return "parsec.dlq.imported" }

func (i imported) table(t *table) { copyRows(t, i.DryRun, i.Copied) }

// copied counts the dead letters of a copy, and those of a migration's outbox apart.
type copied struct {
	dlq.Copied
	Outbox dlq.Copied `json:"outbox"`
	DryRun bool       `json:"dry_run"`
}

func (copied) kind() string { return "parsec.dlq.migrated" }

func (c copied) table(t *table) { copyRows(t, c.DryRun, c.Copied, c.Outbox) }

func copyRows(t *table, dryRun bool, queues ...dlq.Copied) {
	t.row("QUEUE", "ITEMS", "WRITTEN", "ALREADY THERE", "OTHERS IN TARGET")
	for i, c := range queues {
		t.row([]string{"dlq", "outbox"}[i], c.Total, c.Imported, c.Skipped, c.Others)
	}
	if dryRun {
		t.text("This was a dry run: nothing was written.")
	}
}
