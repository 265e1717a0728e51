// Package transfer moves all that a Parsec stores: to a backup, from one, or to
// another Parsec. Each is one reader, of a store or a file, feeding one target.
package transfer

import (
	"context"
	"maps"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// Store is a Parsec's DLQ, and its outbox unless that of Engine is nil.
type Store struct {
	DLQ    *dlq.Queue
	Engine *delivery.Engine
}

// target takes what a reader finds.
type target interface {
	addDeadLetter(*dlq.Item) error
	// addRow takes a message or a hold. A sink's messages come oldest first.
	addRow(*outbox.Row) error
	addPause(pause) error
	addUnique(outbox.Unique) error
	addReceipt(*outbox.Receipt) error
}

// pause is that of a whole sink if tenant is nil.
type pause struct {
	sink   string
	tenant *string
}

// batchBytes bounds the data in one call of a store, unless one row is larger.
const batchBytes = 4 << 20

// stats describes both queues, with all that transactions have committed.
type stats struct {
	outbox outbox.Stats
	dlq    dlq.Stats
}

func (s Store) stats(ctx context.Context) (st stats, err error) {
	// The outbox goes first. It forgets a sink whose last message is parked, but
	// the DLQ never forgets one.
	if s.Engine.Outbox != nil {
		if err = s.Engine.MoveArrivals(ctx); err != nil {
			return st, err
		}
		if st.outbox, err = s.Engine.Stat(ctx); err != nil {
			return st, err
		}
	}
	st.dlq, err = s.DLQ.Stats(ctx)
	return st, err
}

// counts has the number of waiting messages and dead letters of each sink.
func (st *stats) counts() map[string]int64 {
	counts := map[string]int64{}
	for _, s := range st.outbox.Sinks {
		counts[s.Name] += s.Count
	}
	for _, s := range st.dlq.Sinks {
		counts[s.Name] += s.Count
	}
	return counts
}

func (st *stats) messages() (total int64) {
	for _, n := range st.counts() {
		total += n
	}
	return total
}

// read gives to everything that the store held when it was called, and has not
// since delivered or removed. The store may be in use.
func (s Store) read(ctx context.Context, to target) error {
	// Unique ids come first. A copy with an id and without its message, which had
	// come too late to be read, would drop the sender's next try at it.
	if err := s.readUniques(ctx, to.addUnique); err != nil {
		return err
	}
	st, err := s.stats(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(st.counts())) {
		if err := s.readSink(ctx, name, to); err != nil {
			return err
		}
	}
	if s.Engine.Outbox == nil {
		return nil
	}
	if err := s.readPauses(ctx, to); err != nil {
		return err
	}
	// Receipts come last, to take in the messages that left before they were reached.
	return s.readReceipts(ctx, to.addReceipt)
}

// maxRounds bounds the reading of a sink that parks messages without a break.
const maxRounds = 32

// readSink reads a sink's outbox and DLQ by turns, each from where it left off.
//
// A message that moves is added to the end of one queue before it leaves the
// other, so the next turn finds it unless it has moved back. It can only do that
// by being parked, so the turns end once nothing was parked during a read of each
// queue. To escape maxRounds, it would have to be parked and replayed in every one.
func (s Store) readSink(ctx context.Context, name string, to target) error {
	var lastRow int64
	var lastItem dlq.ID
	parkedBefore := int64(-1)
	for range maxRounds {
		if err := s.readMessages(ctx, name, &lastRow, to.addRow); err != nil {
			return err
		}
		parked, err := s.parkedLately(ctx, name)
		if err != nil {
			return err
		}
		if parked == parkedBefore {
			break
		}
		parkedBefore = parked
		var last string
		for item, err := range s.DLQ.Items(ctx, name, lastItem) {
			if err == nil {
				last, err = item.ID, to.addDeadLetter(item)
			}
			if err != nil {
				return err
			}
		}
		if id, err := dlq.ParseID(last); err == nil {
			lastItem = id
		}
	}
	// Holds come last, since a message that is parked becomes one in its own place.
	return s.scan(ctx, outbox.ScanRequest{Sink: name, Holds: true}, to.addRow)
}

// parkedLately is a count that changes whenever the sink gets a dead letter.
func (s Store) parkedLately(ctx context.Context, name string) (n int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, s.Engine.StoreTimeout)
	defer cancel()
	st, err := s.Engine.DLQStore.Stat(ctx, name)
	for _, queue := range st.Sinks {
		for _, added := range queue.Hourly {
			n += added
		}
	}
	return n, errcode.Unavailable.Default(err)
}

// readMessages visits the messages after last, up to the newest at the time of
// the call, and sets last to that one.
func (s Store) readMessages(ctx context.Context, name string, last *int64, visit func(*outbox.Row) error) error {
	if s.Engine.Outbox == nil {
		return nil
	}
	newest, _, err := s.Engine.Scan(ctx, outbox.ScanRequest{Sink: name, After: *last, Reverse: true, Limit: 1})
	if err != nil || len(newest) == 0 {
		return err
	}
	req := outbox.ScanRequest{Sink: name, After: *last, Before: newest[0].Seq + 1}
	*last = newest[0].Seq
	return s.scan(ctx, req, visit)
}

// scan visits every row that req selects, with its Data.
func (s Store) scan(ctx context.Context, req outbox.ScanRequest, visit func(*outbox.Row) error) error {
	if s.Engine.Outbox == nil {
		return nil
	}
	req.MaxBytes = batchBytes
	for rows, err := range work.Ahead(s.Engine.Pages(ctx, req)) {
		for i := 0; i < len(rows) && err == nil; i++ {
			err = visit(&rows[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Store) readPauses(ctx context.Context, to target) error {
	if err := s.Engine.Refresh(ctx); err != nil {
		return err
	}
	var pauses []pause
	for _, name := range s.Engine.PausedSinks() {
		state := s.Engine.State(name)
		if state.Paused {
			pauses = append(pauses, pause{sink: name})
		}
		for _, tenant := range slices.Sorted(maps.Keys(state.PausedTenants)) {
			pauses = append(pauses, pause{name, &tenant})
		}
	}
	for _, p := range pauses {
		if err := to.addPause(p); err != nil {
			return err
		}
	}
	return nil
}

// historyPage is how many batches of receipts are read together.
const historyPage = 100

// readReceipts visits the history, oldest first. A store reads it newest first,
// so one pass finds where its pages start and a second takes them in reverse.
func (s Store) readReceipts(ctx context.Context, visit func(*outbox.Receipt) error) error {
	if err := s.Engine.FlushReceipts(ctx); err != nil {
		return err
	}
	type page struct{ oldest, newest int64 }
	var pages []page
	for req := (outbox.HistoryRequest{Limit: historyPage}); ; {
		batches, more, err := s.Engine.ReadHistory(ctx, req)
		if err != nil {
			return err
		}
		if len(batches) > 0 {
			req.Before = batches[len(batches)-1].ID
			pages = append(pages, page{req.Before, batches[0].ID})
		}
		if !more {
			break
		}
	}
	for _, p := range slices.Backward(pages) {
		batches, err := s.batchesBetween(ctx, p.oldest, p.newest)
		if err != nil {
			return err
		}
		for _, batch := range slices.Backward(batches) {
			for _, receipt := range history.Decode(&batch) {
				if err := visit(&receipt); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// batchesBetween returns the batches with ids from newest down to oldest.
func (s Store) batchesBetween(ctx context.Context, oldest, newest int64) (found []outbox.Receipts, _ error) {
	req := outbox.HistoryRequest{Before: newest + 1, Limit: historyPage}
	for more := true; more && req.Before > oldest; {
		batches, hasMore, err := s.Engine.ReadHistory(ctx, req)
		if err != nil {
			return nil, err
		}
		for _, batch := range batches {
			if req.Before = batch.ID; batch.ID >= oldest {
				found = append(found, batch)
			}
		}
		more = hasMore
	}
	return found, nil
}
