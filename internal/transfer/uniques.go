package transfer

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/spool"
	"github.com/parsec/parsec/outbox"
)

// readUniques visits the ids that unique_for still remembers.
func (s Store) readUniques(ctx context.Context, visit func(outbox.Unique) error) error {
	if s.Engine.Outbox == nil {
		return nil
	}
	for req := (outbox.UniquesRequest{Now: s.Engine.Now(), Limit: outbox.MaxBatch}); ; {
		page, next, err := s.Engine.Uniques(ctx, req)
		for _, u := range page {
			if err == nil && u.Until > req.Now {
				err = visit(u)
			}
		}
		if req.Cursor = next; err != nil || next == "" {
			return err
		}
	}
}

// uniqueCopier is the part of a copier that fills the ids that unique_for remembers.
type uniqueCopier struct {
	store  Store
	dryRun bool
	staged spool.Spool
}

func (c *uniqueCopier) add(u outbox.Unique) error {
	if c.dryRun {
		return nil
	}
	return c.staged.Add(func(b []byte) []byte { return record.AppendNumber(record.AppendString(b, u.ID[:]), u.Until) })
}

func (c *uniqueCopier) write(ctx context.Context) error {
	batch := map[[16]byte]outbox.Unique{} // the source may give an id twice, and a store takes it once
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		defer clear(batch)
		_, _, err := c.store.Engine.Uniques(ctx, outbox.UniquesRequest{Add: slices.Collect(maps.Values(batch)), Now: c.store.Engine.Now()})
		return err
	}
	for r, err := range c.staged.All() {
		if err == nil && len(batch) == outbox.MaxBatch {
			err = flush()
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		id := [16]byte([]byte(r.Text()))
		batch[id] = outbox.Unique{ID: id, Until: max(outbox.Time(r.Number()), batch[id].Until)}
	}
	return flush()
}
