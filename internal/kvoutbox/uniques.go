package kvoutbox

import (
	"context"
	"slices"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

func (s *store) Uniques(ctx context.Context, req outbox.UniquesRequest) (page []outbox.Unique, next string, err error) {
	if err = s.ready(ctx); err == nil && len(req.Add) > 0 {
		err = s.addUniques(ctx, slices.Clone(req.Add))
	}
	if err != nil || req.Limit == 0 {
		return nil, "", err
	}
	err = s.view(ctx, func(tx *txn) {
		for id, value := range tx.Ascend(uniquesTable, []byte(req.Cursor), lastKey()) {
			if len(page) == req.Limit {
				next = string(id)
				return
			}
			if d := kv.Decode(value); d.OK {
				page = append(page, outbox.Unique{ID: [16]byte(id), Until: outbox.Time(d.Int())})
			}
		}
	})
	return page, next, err
}

func (o *Outbox) addUniques(ctx context.Context, ids []outbox.Unique) error {
	size := 2 * overhead * len(ids)
	return o.update(ctx, size, func(tx *txn) error {
		if err := tx.Reserve(ForMessages, size, 0); err != nil {
			return err
		}
		for _, u := range ids {
			if u.Until > tx.uniqueUntil(u.ID) {
				tx.rememberUnique(u.ID, u.Until)
			}
		}
		return nil
	})
}
