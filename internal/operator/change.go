package operator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
)

// action changes waiting messages, for a call by id and a bulk run alike.
type action interface {
	// name is the action's in the audit trail.
	name() string
	// apply changes up to MaxBatch messages of one sink.
	apply(ctx context.Context, sinkName string, seqs []int64) (dlq.Summary, error)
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
		return a.apply(ctx, b.Sink, seqs)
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
		o.Waiting.Audit(ctx, event, err)
	}()
	bySink, notFound, err := o.resolve(ctx, ids, sinks)
	if err != nil {
		return total, nil, err
	}
	if len(bySink) == 0 {
		return total, notFound, errcode.NotFound.Errorf("no waiting message has the id %.100q; find says whether it was delivered, parked or cancelled", ids[0])
	}
	defer func() { err = cmp.Or(err, a.finish(ctx)) }()
	names := slices.Sorted(maps.Keys(bySink))
	event.Sink = scope(names).only()
	for _, name := range names {
		// Newest first, so that none comes to the front of its key and is sent meanwhile.
		seqs := slices.Compact(slices.Sorted(slices.Values(bySink[name])))
		slices.Reverse(seqs)
		for some := range slices.Chunk(seqs, outbox.MaxBatch) {
			did, err := a.apply(ctx, name, some)
			total.Cancelled, total.SentNow, total.Skipped = total.Cancelled+did.Cancelled, total.SentNow+did.SentNow, total.Skipped+did.Skipped
			if err != nil {
				return total, notFound, err
			}
		}
	}
	return total, notFound, nil
}

// resolve finds the rows that ids stand for. An id that names no item is taken as a message id.
func (o *Operator) resolve(ctx context.Context, ids []string, sinks scope) (bySink map[string][]int64, notFound []string, _ error) {
	if err := cmp.Or(sinks.check(), o.engine.MoveArrivals(ctx)); err != nil {
		return nil, nil, err
	}
	bySink, notFound = map[string][]int64{}, slices.Compact(slices.Sorted(slices.Values(ids)))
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
		return nil, nil, err
	}
	for _, id := range notFound {
		byMessage.IDHashes = append(byMessage.IDHashes, delivery.IDHash(id))
	}
	err := collect(byMessage, func(row *outbox.Row) string { return delivery.ItemOf(row, &delivery.Progress{}).Message.ID })
	return bySink, notFound, err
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

func (s sendNow) apply(ctx context.Context, sinkName string, seqs []int64) (dlq.Summary, error) {
	req, now := outbox.SettleRequest{Sink: sinkName}, s.engine.Now()
	var due int64
	for rows, err := range s.pages(ctx, outbox.ScanRequest{Sink: sinkName, Seqs: seqs}) {
		if err != nil {
			return dlq.Summary{}, err
		}
		for i := range rows {
			switch row := &rows[i]; {
			case row.Behind || row.Rank == outbox.Hold:
			case row.Due <= now:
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
		return dlq.Summary{}, err
	}
	due += countFound(results)
	return dlq.Summary{Done: int64(len(seqs)), SentNow: due, Skipped: int64(len(seqs)) - due}, nil
}

func countFound(results []outbox.ChangeResult) (n int64) {
	for _, r := range results {
		if r.Found {
			n++
		}
	}
	return n
}

// cancellation removes messages, and leaves a receipt for each.
type cancellation struct {
	*Operator
	began outbox.Time
	// removed has, by sink, the fingerprint of each message that may have been removed.
	removed map[string][]int64
}

func (o *Operator) newCancellation() *cancellation {
	return &cancellation{Operator: o, began: o.engine.Now(), removed: map[string][]int64{}}
}

func (*cancellation) name() string { return "cancel" }

// fingerprint is the same for a row and the dead letter that is made of it.
func fingerprint(messageID string, accepted time.Time) int64 {
	return delivery.IDHash(messageID) ^ accepted.UnixMicro()
}

func (c *cancellation) apply(ctx context.Context, sinkName string, seqs []int64) (dlq.Summary, error) {
	req := outbox.SettleRequest{Sink: sinkName}
	var receipts []outbox.Receipt
	for row, err := range c.messages(ctx, outbox.ScanRequest{Sink: sinkName, Seqs: seqs, Reverse: true}) {
		if err != nil {
			return dlq.Summary{}, err
		}
		item := delivery.ItemOf(row, new(delivery.ProgressOf(row)))
		req.Changes = append(req.Changes, changeOf(row, outbox.Remove))
		receipts = append(receipts, outbox.Receipt{
			MessageID: item.Message.ID, Tenant: row.Tenant, Cancelled: true,
			AcceptedAt: item.AcceptedAt, At: c.engine.Now().Time(), Attempts: item.Attempts, History: item.History,
		})
	}
	ctx = context.WithoutCancel(ctx) // what is removed must be counted, and get its receipt
	results, err := c.engine.Change(ctx, req, false)

	// The receipts follow the removal, since a message may have been delivered just before it.
	var batch history.Batch
	for i, r := range slices.Backward(results) {
		if r.Found {
			batch.Add(&receipts[i])
			c.removed[sinkName] = append(c.removed[sinkName], fingerprint(receipts[i].MessageID, receipts[i].AcceptedAt))
		}
	}
	if h := c.engine.HistorySettings(); !h.Off && batch.Bytes() > 0 {
		keep := &outbox.Keep{Since: max(c.engine.Now().Add(-h.For), 0), Bytes: h.Size}
		if _, err := c.engine.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Receipts: batch.Receipts(), Keep: keep}); err != nil {
			c.engine.Logger.Warn("cannot write receipts; these cancelled messages will be missing from the history", "error", err)
		}
	}
	did := dlq.Summary{Cancelled: countFound(results)}
	if did.Done = did.Cancelled; err == nil {
		did.Done, did.Skipped = int64(len(seqs)), int64(len(seqs))-did.Cancelled
	}
	return did, err
}

// parkingTakes is longer than a message is in both the DLQ and the outbox while it is parked.
const parkingTakes = 30 * time.Second

// finish waits for every process to let go of the messages. One that was being
// parked has then reached the DLQ, and is discarded from there.
func (c *cancellation) finish(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	if err := c.engine.Heeded(ctx); err != nil {
		return err
	}
	names, err := c.parkedSinks(ctx, slices.Collect(maps.Keys(c.removed)))
	for _, name := range names {
		err = cmp.Or(err, c.discardParked(ctx, name))
	}
	return err
}

func (c *cancellation) discardParked(ctx context.Context, sinkName string) error {
	removed, since := c.removed[sinkName], c.began.Time().Add(-parkingTakes).UnixMilli()
	if len(removed) == 0 {
		return nil
	}
	slices.Sort(removed)
	for item, err := range c.deadLetters(ctx, sinkName, dlq.Filter{}) {
		if err != nil {
			return err
		}
		if id, _ := dlq.ParseID(item.ID); id.MS < since {
			break
		}
		if _, cancelled := slices.BinarySearch(removed, fingerprint(item.Message.ID, item.AcceptedAt)); cancelled {
			if _, err := c.parked.DiscardLineage(ctx, item.ID); err != nil && !errors.Is(err, dlq.ErrNotFound) {
				return err
			}
		}
	}
	return nil
}
