package delivery

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

const (
	// inboxPoll is the longest between two looks for messages that senders have committed, once there has been one.
	inboxPoll = 85 * time.Millisecond
	// inboxMemory is how long what was found in the inbox is taken as a forecast.
	inboxMemory = time.Second
)

// inboxState is what a putter knows of the inbox. Its times are in nanoseconds since the clock started.
type inboxState struct {
	// moves shares a call of MoveArrivals among concurrent callers.
	moves *batch.Group[error]
	// The inbox is expected to be empty before knownUntil, but not before busyUntil.
	knownUntil, busyUntil atomic.Int64
	// poll runs out when the inbox is next to be looked at.
	poll *time.Timer
}

func newInboxState(p *putter) *inboxState {
	return &inboxState{moves: batch.New(math.MaxInt, 0, p.moveArrivals), poll: time.NewTimer(inboxPoll)}
}

// heard takes what a Sync or a poll says of the inbox, and sets the next poll.
// Most programs never use the inbox, so until its first message the Syncs are enough.
func (s *inboxState) heard(arrivals bool) {
	switch {
	case arrivals:
		s.poll.Reset(0)
	case s.busyUntil.Load() == 0:
		s.poll.Reset(inboxMemory)
	default:
		s.poll.Reset(inboxPoll)
	}
}

// doAfterArrivals has a put flushed. A message that a transaction has committed goes
// before later ones of its key, so rows with a key wait for the inbox to be emptied.
// While none is expected, the store checks that in the same call.
func (p *putter) doAfterArrivals(ctx context.Context, one *put, size int) error {
	keyed := -1
	if _, ok := p.e.Outbox.(outbox.Inbox); ok {
		keyed = slices.IndexFunc(one.rows, func(r outbox.NewRow) bool { return r.OrderKey != "" })
	}
	for {
		if keyed >= 0 {
			now := int64(time.Since(p.e.clock.start))
			expectNone := now >= p.inbox.busyUntil.Load() && now < p.inbox.knownUntil.Load()
			if one.rows[keyed].AfterArrivals = expectNone; !expectNone {
				moved := new(error)
				if err := p.inbox.moves.Do(ctx, moved, 0); err != nil {
					return err
				}
				if one.err = *moved; one.err != nil {
					return nil
				}
			}
		}
		one.queued = time.Now()
		if err := p.group.Do(ctx, one, size); err != nil || one.err != nil || one.results[0].Outcome != outbox.Deferred {
			return err
		}
		one.results = nil
		p.remember(&p.inbox.busyUntil)
	}
}

func (p *putter) remember(until *atomic.Int64) {
	until.Store(int64(time.Since(p.e.clock.start) + inboxMemory))
}

func (p *putter) moveArrivals(ctx context.Context, callers []*error) {
	if ctx.Done() == nil {
		ctx = p.e.detached
	}
	err := p.e.MoveArrivals(ctx)
	for _, moved := range callers {
		*moved = err
	}
}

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
		if len(rows) > 0 {
			e.puts.remember(&e.puts.inbox.busyUntil)
			e.notify(noticesOf(rows))
		}
		e.puts.remember(&e.puts.inbox.knownUntil)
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
	for inbox, failing := e.puts.inbox, false; ; {
		select {
		case <-inbox.poll.C:
		case <-ctx.Done():
			return
		}
		err := e.MoveArrivals(ctx)
		inbox.heard(false)
		if err != nil && !failing && ctx.Err() == nil && e.leases.mayStart() { // or the outbox's failure has been logged
			e.Logger.Error("cannot take in the messages that transactions have committed; they wait", "error", err)
		}
		if failing = err != nil; failing {
			work.Sleep(ctx, storePause)
		}
	}
}
