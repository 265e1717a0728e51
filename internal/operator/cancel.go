package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// cancellation removes messages, and leaves a receipt for each.
type cancellation struct {
	*Operator
	// parkedSince is the earliest that a process can have begun to park one of the messages.
	parkedSince time.Time
	// removed has, by sink, the fingerprint of each message that was removed.
	removed map[string][]fingerprint
}

func (o *Operator) newCancellation() *cancellation {
	return &cancellation{Operator: o, parkedSince: o.engine.Now().Time(), removed: map[string][]fingerprint{}}
}

func (*cancellation) name() string { return "cancel" }

// fingerprint is the same for a row and the dead letter that is made of it. The Seq tells
// equal messages apart. The rest guards against a Seq from another outbox that has used
// the same DLQ. A restore or migration gives rows new Seqs, so its dead letters have none.
type fingerprint struct {
	seq, accepted int64
	digest        uint64
}

// isAmong reports whether a dead letter has one of the fingerprints, which are in the order of their Seqs.
func isAmong(sorted []fingerprint, parked *record.Content) bool {
	i, found := slices.BinarySearchFunc(sorted, parked.Origin, func(f fingerprint, seq int64) int { return cmp.Compare(f.seq, seq) })
	return found && sorted[i] == fingerprintOf(parked.Origin, &parked.Message, parked.Accepted)
}

func fingerprintOf(seq int64, m *sink.Message, accepted time.Time) fingerprint {
	digest := xxhash.New()
	fmt.Fprintf(digest, "%q%q%q%q%q%q", m.ID, m.Tenant, m.OrderKey, m.Subject, m.Recipient, m.Headers)
	_, _ = digest.Write(m.Body) // it cannot fail
	return fingerprint{seq, accepted.UnixMicro(), digest.Sum64()}
}

func (c *cancellation) apply(ctx context.Context, sinkName string, seqs []int64) (_ dlq.Summary, found []int64, _ error) {
	req := outbox.SettleRequest{Sink: sinkName}
	var receipts []outbox.Receipt
	var fingerprints []fingerprint
	for row, err := range c.messages(ctx, outbox.ScanRequest{Sink: sinkName, Seqs: seqs, Reverse: true}) {
		if err != nil {
			return dlq.Summary{}, nil, err
		}
		item := delivery.ItemOf(row, new(delivery.ProgressOf(row)))
		if spent := spentSince(&item); item.Reason != "" && spent.Before(c.parkedSince) {
			c.parkedSince = spent
		}
		req.Changes = append(req.Changes, changeOf(row, outbox.Remove))
		fingerprints = append(fingerprints, fingerprintOf(row.Seq, &item.Message, item.AcceptedAt))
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
			c.removed[sinkName] = append(c.removed[sinkName], fingerprints[i])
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

// spentSince returns a time before which a waiting message cannot have been parked.
func spentSince(item *dlq.Item) time.Time {
	if n := len(item.History); n > 0 {
		return item.History[n-1].At
	}
	return item.At
}

// parkingTakes allows for a parking that has just begun, and for the DLQ's own clock.
const parkingTakes = 30 * time.Second

// finish waits for every process to let go of the messages. One that was being
// parked has then reached the DLQ, and is discarded from there.
func (c *cancellation) finish(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	err := c.engine.Heeded(ctx)
	for name, removed := range c.removed {
		slices.SortFunc(removed, func(a, b fingerprint) int { return cmp.Compare(a.seq, b.seq) })
		err = cmp.Or(err, c.discardParked(ctx, name, removed))
	}
	return err
}

// discardParked reads the DLQ's store itself, since a list masks and cuts messages.
func (c *cancellation) discardParked(ctx context.Context, sinkName string, removed []fingerprint) error {
	req := dlq.ScanRequest{Sink: sinkName, After: dlq.ID{MS: c.parkedSince.Add(-parkingTakes).UnixMilli()}, Limit: dlq.MaxBatch, MaxBytes: pageBytes}
	for {
		limited, cancel := context.WithTimeout(ctx, c.engine.StoreTimeout)
		records, more, err := c.engine.DLQStore.Scan(limited, req)
		if cancel(); err != nil {
			return errcode.Unavailable.Errorf("the messages are cancelled, but the DLQ could not be checked for any that were being parked: %w", err)
		}
		for _, r := range records {
			var content record.Content
			if req.After = r.ID; !content.Decode(r.Data, r.Error) {
				continue
			}
			if isAmong(removed, &content) {
				if _, err := c.parked.DiscardLineage(ctx, r.ID.String()); err != nil && !errors.Is(err, dlq.ErrNotFound) {
					return err
				}
			}
		}
		if !more || len(records) == 0 {
			return nil
		}
	}
}
