package pgdlq

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/outbox"
)

// Uniques implements outbox.Store.
func (o *outboxStore) Uniques(ctx context.Context, req outbox.UniquesRequest) (page []outbox.Unique, next string, err error) {
	if len(req.Add) > 0 {
		_, err = o.callProcedure(ctx, "add unique ids", "add_unique_ids($1,$2,$3,NULL)", []arg{
			{pgtype.Int8OID, int64(req.Now)},
			column(pgtype.UUIDArrayOID, req.Add, func(u *outbox.Unique) pgtype.UUID { return pgtype.UUID{Bytes: u.ID, Valid: true} }),
			column(pgtype.Int8ArrayOID, req.Add, func(u *outbox.Unique) int64 { return int64(u.Until) }),
		}, new(int32))
		if err != nil || req.Limit == 0 {
			return nil, "", err
		}
	}
	from := pgtype.UUID{Valid: true}
	copy(from.Bytes[:], req.Cursor)
	args := []arg{{pgtype.UUIDOID, from}, {pgtype.Int4OID, req.Limit + 1}}
	err = o.callFunction(ctx, "read unique ids", "read_unique_ids($1,$2)", args, func(rows pgx.Rows) (err error) {
		page, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (u outbox.Unique, err error) {
			err = row.Scan(&u.ID, (*int64)(&u.Until))
			return u, err
		})
		return err
	})
	if err != nil || len(page) <= req.Limit {
		return page, "", err
	}
	return page[:req.Limit], string(page[req.Limit].ID[:]), nil
}
