package delivery

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// batchBytes bounds the data in one call of the store, unless one row is larger.
const batchBytes = 4 << 20

// store calls an outbox within a time limit, and gives its errors a code.
type store struct {
	outbox  outbox.Store
	timeout time.Duration
}

var errNoOutbox = errcode.ConfigInvalid.Errorf("there is no outbox: with a store of your own as Options.DLQ, also set Outbox or OutboxURL")

func (s store) call(ctx context.Context, action string, call func(context.Context) error) error {
	if s.outbox == nil {
		return errNoOutbox
	}
	limited, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := call(limited)
	switch {
	case err == nil:
		return nil
	case ctx.Err() == nil && limited.Err() != nil && errcode.Of(err) != errcode.Overflow:
		return errcode.Unavailable.Errorf("%s: gave up after %s: %w", action, s.timeout, err)
	}
	return errcode.Unavailable.Default(fmt.Errorf("%s: %w", action, err))
}

// write repeats a call until it succeeds, is plainly refused or runs out of time.
func (s store) write(ctx context.Context, action string, call func(context.Context) error) error {
	return s.call(ctx, action, func(ctx context.Context) error { return work.Retry(ctx, call) })
}

// Scan is Store.Scan within the time limit.
func (e *Engine) Scan(ctx context.Context, req outbox.ScanRequest) (rows []outbox.Row, more bool, err error) {
	err = e.store.call(ctx, "reading the outbox", func(ctx context.Context) (err error) {
		rows, more, err = e.Outbox.Scan(ctx, req)
		return err
	})
	return rows, more, err
}

// Pages yields the rows of req's range, a call of the store at a time. An error ends them.
func (e *Engine) Pages(ctx context.Context, req outbox.ScanRequest) iter.Seq2[[]outbox.Row, error] {
	req.Limit = cmp.Or(req.Limit, outbox.MaxBatch)
	return func(yield func([]outbox.Row, error) bool) {
		for {
			rows, more, err := e.Scan(ctx, req)
			if err != nil {
				yield(nil, err)
			}
			if err != nil || len(rows) == 0 {
				return
			}
			if last := rows[len(rows)-1].Seq; req.Reverse {
				req.Before = last
			} else {
				req.After = last
			}
			if !yield(rows, nil) || !more {
				return
			}
		}
	}
}

// Lanes is Store.Lanes within the time limit.
func (e *Engine) Lanes(ctx context.Context, req outbox.LanesRequest) (lanes []outbox.LaneStats, more bool, err error) {
	err = e.store.call(ctx, "reading the outbox's tenants", func(ctx context.Context) (err error) {
		lanes, more, err = e.Outbox.Lanes(ctx, req)
		return err
	})
	return lanes, more, err
}

// Stat is Store.Stat within the time limit.
func (e *Engine) Stat(ctx context.Context) (stats outbox.Stats, err error) {
	err = e.store.call(ctx, "reading the outbox's status", func(ctx context.Context) (err error) {
		stats, err = e.Outbox.Stat(ctx)
		return err
	})
	return stats, err
}

// ReadHistory is Store.History within the time limit.
func (e *Engine) ReadHistory(ctx context.Context, req outbox.HistoryRequest) (batches []outbox.Receipts, more bool, err error) {
	err = e.store.call(ctx, "reading the history", func(ctx context.Context) (err error) {
		batches, more, err = e.Outbox.History(ctx, req)
		return err
	})
	return batches, more, err
}

// Settle is Store.Settle, repeated within the time limit. It tells no process of
// the change: for rows, see Change. After a try that failed, every row to remove
// counts as found, since that try may be what removed it.
func (e *Engine) Settle(ctx context.Context, req outbox.SettleRequest) (results []outbox.ChangeResult, err error) {
	tries := 0
	err = e.store.write(ctx, "changing the outbox", func(ctx context.Context) (err error) {
		req.Now, tries = e.Now(), tries+1
		results, err = e.Outbox.Settle(ctx, req)
		return err
	})
	for i := range results {
		results[i].Found = results[i].Found || tries > 1 && req.Changes[i].Action == outbox.Remove
	}
	return results, err
}
