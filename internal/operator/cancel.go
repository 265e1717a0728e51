package operator

import (
	"cmp"
	"context"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/outbox"
)

// cancellation removes messages, and leaves a receipt for each.
type cancellation struct {
	*Operator
	// removed has, by sink, the fingerprint of each message that was removed.
	removed map[string][]fingerprint
	// unchecked is set once the DLQ could not be read. Later messages then get no fingerprint.
	unchecked error
}

func (o *Operator) newCancellation() *cancellation {
	return &cancellation{Operator: o, removed: map[string][]fingerprint{}}
}

func (*cancellation) name() string { return "cancel" }

func (c *cancellation) apply(ctx context.Context, sinkName string, seqs []int64) (_ dlq.Summary, found []int64, _ error) {
	var newest dlq.ID
	if c.unchecked == nil {
		newest, c.unchecked = c.newestParked(ctx, sinkName)
	}
	req := outbox.SettleRequest{Sink: sinkName}
	var receipts []outbox.Receipt
	var fingerprints []fingerprint
	for row, err := range c.messages(ctx, outbox.ScanRequest{Sink: sinkName, Seqs: seqs, Reverse: true}) {
		if err != nil {
			return dlq.Summary{}, nil, err
		}
		item := delivery.ItemOf(row, new(delivery.ProgressOf(row)))
		req.Changes = append(req.Changes, changeOf(row, outbox.Remove))
		fingerprints = append(fingerprints, fingerprintOf(&item, newest))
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
			found = append(found, req.Changes[i].Row.Seq)
			if c.unchecked == nil {
				c.removed[sinkName] = append(c.removed[sinkName], fingerprints[i])
			}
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
	return did, found, err
}

// finish waits for every process to let go of the messages. One that was being
// parked has then reached the DLQ, and is discarded from there.
func (c *cancellation) finish(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	err := cmp.Or(c.engine.Heeded(ctx), c.unchecked)
	for name, removed := range c.removed {
		err = cmp.Or(err, c.discardParked(ctx, name, removed))
	}
	return err
}
