package transfer

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/inventory"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/spool"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// receiptCopier is the part of a copier that fills the history. It gathers
// receipts into new batches, since a quiet server writes one for each.
type receiptCopier struct {
	store    Store
	unwanted bool

	present inventory.List[struct{}]
	staged  spool.Spool
	// gathering has the batch of each sink, and gathered counts their receipts.
	gathering map[string]*history.Batch
	gathered  int
}

func receiptFingerprint(r *outbox.Receipt) inventory.Fingerprint {
	return inventory.Of(r.Sink, r.At, &sink.Message{ID: r.MessageID, Tenant: r.Tenant, Subject: strconv.FormatBool(r.Cancelled)})
}

func (c *receiptCopier) takeInventory(ctx context.Context) error {
	if c.unwanted {
		return nil
	}
	c.gathering = map[string]*history.Batch{}
	return c.store.readReceipts(ctx, func(r *outbox.Receipt) error {
		c.present.Add(receiptFingerprint(r), struct{}{})
		return nil
	})
}

func (c *receiptCopier) add(r *outbox.Receipt) error {
	if _, found := c.present.Claim(func() inventory.Fingerprint { return receiptFingerprint(r) }); found || c.unwanted {
		return nil
	}
	if c.gathering[r.Sink] == nil {
		c.gathering[r.Sink] = &history.Batch{}
	}
	c.gathering[r.Sink].Add(r)
	if c.gathered++; c.gathered < outbox.MaxBatch {
		return nil
	}
	return c.stage()
}

// stage ends the batches that are being gathered, oldest first.
func (c *receiptCopier) stage() error {
	var batches []*outbox.Receipts
	for name, gathered := range c.gathering {
		batch := gathered.Receipts()
		batch.Sink, batches = name, append(batches, batch)
	}
	clear(c.gathering)
	c.gathered = 0
	slices.SortFunc(batches, func(a, b *outbox.Receipts) int { return cmp.Compare(a.At, b.At) })
	for _, batch := range batches {
		if err := c.staged.Add(func(b []byte) []byte {
			return record.AppendString(record.AppendString(record.AppendNumber(record.AppendString(b, batch.Sink), batch.At), batch.Keys), batch.Data)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *receiptCopier) write(ctx context.Context) error {
	if err := c.stage(); err != nil {
		return err
	}
	for r, err := range c.staged.All() {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		req := outbox.SettleRequest{Sink: cloned(r), Receipts: &outbox.Receipts{At: outbox.Time(r.Number()), Keys: []byte(r.Text()), Data: []byte(r.Text())}}
		if _, err := c.store.Engine.Settle(context.WithoutCancel(ctx), req); err != nil {
			return err
		}
	}
	return nil
}
