package delivery

import (
	"context"
	"time"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// inboxPoll is how often to look for messages that senders have committed.
const inboxPoll = 80 * time.Millisecond

// MoveArrivals makes rows of all the messages that senders' own transactions have
// committed so far. Whatever must see every message calls it first.
func (e *Engine) MoveArrivals(ctx context.Context) error {
	inbox, ok := e.Outbox.(outbox.Inbox)
	for more := ok; more; {
		var rows []outbox.NewRow
		req := outbox.MoveRequest{Now: e.Now(), Rows: func(arrivals []outbox.Arrival) []outbox.NewRow {
			rows = e.rowsOf(arrivals)
			return rows
		}}
		if !e.NoWorkers {
			req.MaxBodyBytes = e.MaxBodyBytes
		}
		if err := e.store.write(ctx, "taking in committed messages", func(ctx context.Context) (err error) {
			more, err = inbox.MoveArrivals(ctx, req)
			return err
		}); err != nil {
			return err
		}
		e.notify(noticesOf(rows))
	}
	return nil
}

func (e *Engine) rowsOf(arrivals []outbox.Arrival) []outbox.NewRow {
	rows := make([]outbox.NewRow, len(arrivals))
	for i, a := range arrivals {
		var content record.Content
		sound := content.Decode(a.Data, "") // a damaged one is parked when its turn comes
		rows[i] = e.NewRow(a.Sink, &content.Message, a.Data, a.Accepted, a.SendAt)
		if rows[i].Force = true; sound {
			e.DropRepeats(&rows[i], content.ID)
		}
	}
	return rows
}

func (e *Engine) pollInbox(ctx context.Context) {
	for failing := false; work.Sleep(ctx, inboxPoll); {
		err := e.MoveArrivals(ctx)
		if err != nil && !failing && ctx.Err() == nil && e.leases.mayStart() { // or the outbox's failure has been logged
			e.Logger.Error("cannot take in the messages that transactions have committed; they wait", "error", err)
		}
		if failing = err != nil; failing {
			work.Sleep(ctx, storePause)
		}
	}
}
