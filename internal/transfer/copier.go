package transfer

import (
	"context"
	"fmt"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// Copied counts the messages of a migration or a restore.
type Copied struct {
	DLQ    dlq.Copied `json:"dlq"`
	Outbox dlq.Copied `json:"outbox"`
}

// copier is a target that fills a store. It changes nothing before write, and
// skips what the store already has.
type copier struct {
	store Store
	opts  dlq.CopyOptions
	// run names the copy in the store's suspension.
	run string

	deadLetters *dlq.Copier
	rows        rowCopier
	uniques     uniqueCopier
	receipts    receiptCopier
	pauses      []pause
	result      Copied
}

// migrationRun is the run of every migration. That of a restore is its backup's id.
const migrationRun = "migration"

// newCopier returns a copier, which must be closed. The store's stats are st.
func (s Store) newCopier(ctx context.Context, st stats, run string, opts dlq.CopyOptions) (_ *copier, err error) {
	c := &copier{store: s, opts: opts, run: run}
	c.rows = rowCopier{store: s, stats: st.outbox, dryRun: opts.DryRun, incoming: map[string]int64{}}
	c.uniques = uniqueCopier{store: s, dryRun: opts.DryRun}
	c.receipts = receiptCopier{store: s, unwanted: opts.DryRun || s.Engine.HistorySettings().Off}
	if s.Engine.Outbox != nil {
		if err := c.rows.takeInventory(ctx); err != nil {
			return nil, err
		}
		if err := c.receipts.takeInventory(ctx); err != nil {
			return nil, err
		}
	}
	opts.Progress = func(copied dlq.Copied) {
		c.result.DLQ = copied
		c.showProgress()
	}
	if c.deadLetters, err = s.DLQ.NewCopier(ctx, opts); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *copier) close() {
	c.deadLetters.Close()
	c.rows.staged.Close()
	c.uniques.staged.Close()
	c.receipts.staged.Close()
}

func (c *copier) addDeadLetter(item *dlq.Item) error { return c.deadLetters.Add(item) }
func (c *copier) addRow(row *outbox.Row) error       { return c.rows.add(row) }
func (c *copier) addUnique(u outbox.Unique) error    { return c.uniques.add(u) }
func (c *copier) addReceipt(r *outbox.Receipt) error { return c.receipts.add(r) }

func (c *copier) addPause(p pause) error {
	c.pauses = append(c.pauses, p)
	return nil
}

// showProgress reports both queues as one.
func (c *copier) showProgress() {
	if d, o := c.result.DLQ, c.result.Outbox; c.opts.Progress != nil {
		c.opts.Progress(dlq.Copied{Total: d.Total + o.Total, Imported: d.Imported + o.Imported, Skipped: d.Skipped + o.Skipped, Others: d.Others + o.Others})
	}
}

// check refuses the copy unless all of it can be written.
func (c *copier) check() (err error) {
	var full error
	c.result.Outbox, full = c.rows.check()
	c.result.DLQ, err = c.deadLetters.Check()
	switch others := c.result.Outbox.Others; {
	case full != nil:
		return full
	case err == nil && others > 0 && !c.opts.Merge && !c.opts.DryRun:
		return errcode.InvalidArgument.Errorf("outbox: the target already holds %d other items; confirm the merge to add to them", others)
	}
	return err
}

// resumes reports whether the store is suspended for an earlier try at run. It
// refuses a store that another run has left half filled.
func (s Store) resumes(ctx context.Context, st stats, run string) (bool, error) {
	if s.Engine.Outbox == nil {
		return false, nil
	}
	if err := s.Engine.Refresh(ctx); err != nil {
		return false, err
	}
	switch unfinished := s.Engine.Suspended(); {
	case unfinished == nil:
		return false, nil
	case unfinished.Run == run || st.messages() == 0:
		return true, nil
	case unfinished.Run == migrationRun:
		return false, errcode.InvalidArgument.Errorf("a migration into this store has not ended; run it again first, or use an empty store")
	default:
		return false, errcode.InvalidArgument.Errorf("the restore of backup %s into this store has not ended; run it again first, or use an empty store", unfinished.Run)
	}
}

// write checks and stores everything. With suspend, no process sends until that
// has ended, even if it takes another try: a hold would otherwise be released for
// want of its dead letter, and a message that was sent would be copied again.
func (c *copier) write(ctx context.Context, suspend bool) error {
	if err := c.check(); err != nil || c.opts.DryRun {
		return err
	}
	e := c.store.Engine
	if suspend {
		if err := e.Suspend(ctx, &delivery.Suspension{Run: c.run}); err != nil {
			return err
		}
		if err := e.Heeded(ctx); err != nil {
			return err
		}
	}
	for _, p := range c.pauses {
		if _, err := e.SetPaused(ctx, p.sink, p.tenant, true); err != nil {
			return err
		}
	}
	c.result.DLQ.Skipped = 0 // they are counted again as they are passed
	err := c.rows.write(ctx, func(messages int64) {
		c.result.Outbox.Imported += messages
		c.showProgress()
	})
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	if c.result.DLQ, err = c.deadLetters.Write(ctx); err != nil {
		return err
	}
	// An id is remembered only once its message is stored.
	if err := c.uniques.write(ctx); err != nil {
		return err
	}
	if err := c.receipts.write(ctx); err != nil || !suspend {
		return err
	}
	return e.Suspend(ctx, nil)
}

// Migrate copies all that source holds.
func (s Store) Migrate(ctx context.Context, source Store, opts dlq.CopyOptions) (copied Copied, err error) {
	if opts.DryRun {
		return s.migrate(ctx, source, opts)
	}
	err = s.Engine.Fill(ctx, func(ctx context.Context) (err error) {
		copied, err = s.migrate(ctx, source, opts)
		return err
	})
	return copied, err
}

func (s Store) migrate(ctx context.Context, source Store, opts dlq.CopyOptions) (Copied, error) {
	if source.Engine.Outbox != nil && s.Engine.Outbox == nil {
		return Copied{}, errcode.ConfigInvalid.Errorf("the target has no outbox to take the source's; set Outbox or OutboxURL")
	}
	from, err := source.stats(ctx)
	if err != nil {
		return Copied{}, err
	}
	to, err := s.stats(ctx)
	switch {
	case err != nil:
		return Copied{}, err
	case from.dlq.Identity == to.dlq.Identity:
		return Copied{}, errcode.InvalidArgument.Errorf("the source and the target are the same store, %s", to.dlq.Location)
	case source.Engine.Outbox != nil && from.outbox.Identity == to.outbox.Identity:
		return Copied{}, errcode.InvalidArgument.Errorf("outbox: the source and the target are the same store, %s", to.outbox.Location)
	}
	if err := source.checkWhole(ctx); err != nil {
		return Copied{}, err
	}
	resumed, err := s.resumes(ctx, to, migrationRun)
	if err != nil {
		return Copied{}, err
	}
	c, err := s.newCopier(ctx, to, migrationRun, opts)
	if err != nil {
		return Copied{}, err
	}
	defer c.close()
	if err := source.read(ctx, c); err != nil {
		return Copied{}, err
	}
	// Dead letters alone are no reason to stop a target that is in use.
	err = c.write(ctx, resumed || len(c.rows.incoming) > 0)
	return c.result, err
}

// checkWhole refuses a source that is half filled. Its copy would look complete.
func (s Store) checkWhole(ctx context.Context) error {
	if s.Engine.Outbox == nil {
		return nil
	}
	if err := s.Engine.Refresh(ctx); err != nil || s.Engine.Suspended() == nil {
		return err
	}
	return errcode.Busy.Errorf("a restore or migration into the source has not ended; let it end, or run it again, before copying that store")
}
