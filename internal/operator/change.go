package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
)

// action changes waiting messages, for a call by id and a bulk run alike.
type action interface {
	// name is the action's in the audit trail.
	name() string
	// apply changes up to MaxBatch messages of one sink, and returns those that were still there.
	apply(ctx context.Context, sinkName string, seqs []int64) (_ dlq.Summary, found []int64, _ error)
	// finish follows the last apply, even one that failed.
	finish(context.Context) error
}

// Cancel cancels messages by id.
func (o *Operator) Cancel(ctx context.Context, ids []string, sinks scope) (outbox.Cancelled, error) {
	did, notFound, err := o.applyByID(ctx, o.newCancellation(), ids, sinks)
	return outbox.Cancelled{Cancelled: did.Cancelled, NotFound: notFound}, err
}

// CancelAll cancels the messages that b selects.
func (o *Operator) CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return o.applyInBulk(ctx, o.newCancellation(), b)
}

// SendNow makes messages due by id.
func (o *Operator) SendNow(ctx context.Context, ids []string, sinks scope) (outbox.SentNow, error) {
	did, notFound, err := o.applyByID(ctx, sendNow{o}, ids, sinks)
	return outbox.SentNow{SentNow: did.SentNow, Skipped: did.Skipped, NotFound: notFound}, err
}

// SendNowAll makes the messages that b selects due.
func (o *Operator) SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return o.applyInBulk(ctx, sendNow{o}, b)
}

func (o *Operator) applyInBulk(ctx context.Context, a action, b dlq.Bulk) (dlq.Summary, error) {
	return o.Waiting.Apply(ctx, a.name(), b, func(ids []dlq.ID) (dlq.Summary, error) {
		seqs := make([]int64, len(ids))
		for i, id := range ids {
			seqs[i] = id.N
		}
		did, _, err := a.apply(ctx, b.Sink, seqs)
		return did, err
	}, func() error { return a.finish(ctx) })
}

func (o *Operator) applyByID(ctx context.Context, a action, ids []string, sinks scope) (total dlq.Summary, notFound []string, err error) {
	if len(ids) == 0 || len(ids) > outbox.MaxBatch || slices.Contains(ids, "") {
		return total, nil, errcode.InvalidArgument.Errorf("%s takes from 1 to %d ids, none of them empty; it was given %d", a.name(), outbox.MaxBatch, len(ids))
	}
	event := dlq.AuditEvent{Action: a.name()}
	for _, id := range ids {
		event.IDs = append(event.IDs, record.Cut(id, 256))
	}
	defer func() {
		event.Counts = map[string]int64{"cancelled": total.Cancelled, "sent_now": total.SentNow, "skipped": total.Skipped}
		maps.DeleteFunc(event.Counts, func(_ string, n int64) bool { return n == 0 })
		o.parked.Audit(ctx, event, err)
	}()
	bySink, idsOf, notFound, err := o.resolve(ctx, ids, sinks)
	if err != nil {
		return total, nil, err
	}
	if len(bySink) == 0 {
		return total, notFound, errNotWaiting(ids[0])
	}
	defer func() { err = cmp.Or(err, a.finish(ctx)) }()
	names := slices.Sorted(maps.Keys(bySink))
	event.Sink = scope(names).only()
	found := map[string]bool{}
	for _, name := range names {
		// Newest first, so that none comes to the front of its key and is sent meanwhile.
		seqs := slices.Compact(slices.Sorted(slices.Values(bySink[name])))
		slices.Reverse(seqs)
		for some := range slices.Chunk(seqs, outbox.MaxBatch) {
			did, there, err := a.apply(ctx, name, some)
			total.Cancelled, total.SentNow = total.Cancelled+did.Cancelled, total.SentNow+did.SentNow
			total.Skipped += int64(len(there)) - did.Cancelled - did.SentNow
			for _, seq := range there {
				for _, id := range idsOf[seq] {
					found[id] = true
				}
			}
			if err != nil {
				return total, notFound, err
			}
		}
	}
	// A row may have gone since it was resolved.
	notFound = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return found[id] })
	if len(found) == 0 {
		return total, notFound, errNotWaiting(ids[0])
	}
	return total, notFound, nil
}

func errNotWaiting(id string) error {
	return errcode.NotFound.Errorf("no waiting message has the id %.100q; find says whether it was delivered, parked or cancelled", id)
}

// resolve finds the rows that ids stand for, and the ids of each row. An id that
// names no item is taken as a message id.
func (o *Operator) resolve(ctx context.Context, ids []string, sinks scope) (bySink map[string][]int64, idsOf map[int64][]string, notFound []string, _ error) {
	if err := cmp.Or(sinks.check(), o.engine.MoveArrivals(ctx)); err != nil {
		return nil, nil, nil, err
	}
	bySink, notFound = map[string][]int64{}, slices.Compact(slices.Sorted(slices.Values(ids)))
	idsOf = map[int64][]string{}
	collect := func(req outbox.ScanRequest, idOfRow func(*outbox.Row) string) error {
		if len(req.Seqs)+len(req.IDHashes) == 0 {
			return nil
		}
		found := map[string]bool{}
		for row, err := range o.messages(ctx, req) {
			if err != nil {
				return err
			}
			id := idOfRow(row)
			if _, asked := slices.BinarySearch(notFound, id); asked && sinks.has(row.Sink) {
				bySink[row.Sink], found[id] = append(bySink[row.Sink], row.Seq), true
				idsOf[row.Seq] = append(idsOf[row.Seq], id)
			}
		}
		notFound = slices.DeleteFunc(notFound, func(id string) bool { return found[id] })
		return nil
	}
	var byItem, byMessage outbox.ScanRequest
	for _, id := range notFound {
		if parsed, err := dlq.ParseID(id); err == nil && isSeq(parsed.N) && !slices.Contains(byItem.Seqs, parsed.N) {
			byItem.Seqs = append(byItem.Seqs, parsed.N)
		}
	}
	if err := collect(byItem, func(row *outbox.Row) string { return idOf(row).String() }); err != nil {
		return nil, nil, nil, err
	}
	for _, id := range notFound {
		byMessage.IDHashes = append(byMessage.IDHashes, delivery.IDHash(id))
	}
	err := collect(byMessage, func(row *outbox.Row) string { return delivery.ItemOf(row, &delivery.Progress{}).Message.ID })
	return bySink, idsOf, notFound, err
}

// changeOf returns a change to a row, without the row's Data and Note.
func changeOf(row *outbox.Row, do outbox.Action) outbox.Change {
	c := outbox.Change{Row: *row, Action: do}
	c.Row.Data, c.Row.Note = nil, nil
	return c
}

// sendNow makes messages due.
type sendNow struct{ *Operator }

func (sendNow) name() string { return "send-now" }

func (sendNow) finish(context.Context) error { return nil }

func (s sendNow) apply(ctx context.Context, sinkName string, seqs []int64) (_ dlq.Summary, found []int64, _ error) {
	req, now := outbox.SettleRequest{Sink: sinkName}, s.engine.Now()
	var due int64
	for rows, err := range s.engine.Pages(ctx, outbox.ScanRequest{Sink: sinkName, Seqs: seqs}) {
		if err != nil {
			return dlq.Summary{}, nil, err
		}
		for i := range rows {
			switch row := &rows[i]; {
			case row.Behind || row.Rank == outbox.Hold:
				found = append(found, row.Seq)
			case row.Due <= now:
				found = append(found, row.Seq)
				due++
			default:
				change := changeOf(row, outbox.Postpone)
				change.Due = now
				req.Changes = append(req.Changes, change)
			}
		}
	}
	results, err := s.engine.Change(ctx, req, false)
	if err != nil {
		return dlq.Summary{}, nil, err
	}
	for i, r := range results {
		if r.Found {
			found = append(found, req.Changes[i].Row.Seq)
			due++
		}
	}
	return dlq.Summary{Done: int64(len(seqs)), SentNow: due, Skipped: int64(len(seqs)) - due}, found, nil
}

func countFound(results []outbox.ChangeResult) (n int64) {
	for _, r := range results {
		if r.Found {
			n++
		}
	}
	return n
}
