package transfer

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/inventory"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/spool"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// rowCopier is the part of a copier that fills the outbox.
type rowCopier struct {
	store  Store
	stats  outbox.Stats
	dryRun bool

	messages, holds inventory.List[struct{}]
	staged          spool.Spool
	// incoming has each sink with a row to write, and how many of those are messages.
	incoming map[string]int64
	counts   dlq.Copied
}

func fingerprintOf(row *outbox.Row) inventory.Fingerprint {
	if row.Rank == outbox.Hold {
		return inventory.Of(row.Sink, time.Time{}, &sink.Message{Tenant: row.Tenant, OrderKey: row.OrderKey})
	}
	item := delivery.ItemOf(row, &delivery.Progress{})
	if item.Damaged {
		return inventory.OfDamaged(item.Sink, item.Raw)
	}
	return inventory.Of(item.Sink, item.At, &item.Message)
}

func (c *rowCopier) listFor(row *outbox.Row) *inventory.List[struct{}] {
	if row.Rank == outbox.Hold {
		return &c.holds
	}
	return &c.messages
}

func (c *rowCopier) takeInventory(ctx context.Context) error {
	for _, s := range c.stats.Sinks {
		c.messages.Grow(s.Count)
		for _, holds := range [...]bool{false, true} {
			if err := c.store.scan(ctx, outbox.ScanRequest{Sink: s.Name, Holds: holds}, func(row *outbox.Row) error {
				c.listFor(row).Add(fingerprintOf(row), struct{}{})
				return nil
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *rowCopier) add(row *outbox.Row) error {
	messages, note := int64(1), row.Note
	if row.Rank == outbox.Hold {
		// Its note has ids of the old DLQ. With none, any dead letter of the key holds it.
		messages, note = 0, nil
	}
	c.counts.Total += messages
	if _, found := c.listFor(row).Claim(func() inventory.Fingerprint { return fingerprintOf(row) }); found {
		c.counts.Skipped += messages
		return nil
	}
	if c.incoming[row.Sink] += messages; c.dryRun {
		return nil
	}
	return c.staged.Add(func(b []byte) []byte {
		b = record.AppendNumber(record.AppendString(record.AppendString(b, row.Sink), row.Tenant), int(row.Part))
		b = record.AppendNumber(record.AppendNumber(record.AppendString(b, row.OrderKey), int(-row.Rank)), row.IDHash)
		b = record.AppendNumber(record.AppendNumber(b, row.Accepted), row.Due)
		return record.AppendString(record.AppendString(b, row.Data), note)
	})
}

func decodeRow(r *record.Reader) outbox.Row {
	return outbox.Row{
		Lane:     outbox.Lane{Sink: cloned(r), Tenant: cloned(r), Part: uint8(r.Number())},
		OrderKey: cloned(r), Rank: outbox.Rank(-r.Number()), IDHash: r.Number(),
		Accepted: outbox.Time(r.Number()), Due: outbox.Time(r.Number()), Data: []byte(r.Text()), Note: []byte(r.Text()),
	}
}

// cloned reads a name that may be kept for long, apart from the rest of its record.
func cloned(r *record.Reader) string { return strings.Clone(r.Text()) }

func (c *rowCopier) check() (dlq.Copied, error) {
	c.counts.Others = c.messages.Len() - c.counts.Skipped
	present := map[string]int64{}
	for _, s := range c.stats.Sinks {
		present[s.Name] = s.Count
	}
	for name, n := range c.incoming {
		if total, limit := present[name]+n, c.stats.Capacity; n > 0 && limit > 0 && total > limit {
			return c.counts, errcode.Overflow.Errorf("outbox: sink %q would hold %d items, over the target's limit of %d; raise its capacity", name, total, limit)
		}
	}
	return c.counts, nil
}

// write stores the rows in the order added, and calls wrote after each batch.
func (c *rowCopier) write(ctx context.Context, wrote func(messages int64)) error {
	for rows, err := range work.Ahead(c.batches) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		// A write that was abandoned could land after the next try has looked.
		results, err := c.store.Engine.Put(context.WithoutCancel(ctx), rows)
		var messages int64
		for i := range results {
			if rows[i].Rank != outbox.Hold {
				messages++
			}
		}
		if wrote(messages); err != nil {
			return err
		}
	}
	return nil
}

func (c *rowCopier) batches(yield func([]outbox.NewRow, error) bool) {
	var rows []outbox.NewRow
	size := 0
	for fields, err := range c.staged.All() {
		if err != nil {
			yield(nil, err)
			return
		}
		// The room was checked for the whole copy, which must not stop half-way.
		row := outbox.NewRow{Row: decodeRow(fields), Force: true}
		if rows, size = append(rows, row), size+len(row.Data)+len(row.Note); len(rows) == outbox.MaxBatch || size >= batchBytes {
			if !yield(rows, nil) {
				return
			}
			rows, size = make([]outbox.NewRow, 0, len(rows)), 0
		}
	}
	if len(rows) > 0 {
		yield(rows, nil)
	}
}
