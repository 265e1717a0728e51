package pgdlq

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
)

// Get implements dlq.Store.
func (s *Store) Get(ctx context.Context, ids []dlq.ID) (entries []dlq.Entry, err error) {
	sinks, keys := idArgs(ids)
	sql := "SELECT * FROM " + s.schema.quoted() + ".get_entries($1,$2)"
	err = s.query(ctx, "get records", sql, []arg{sinks, keys}, func(rows pgx.Rows, types *pgtype.Map) (err error) {
		reader := entryReader{types: types}
		entries, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (dlq.Entry, error) {
			e := entry(row.RawValues())
			return reader.withMembers(e, string(e[fieldSinkName]))
		})
		return err
	})
	return entries, err
}

// Scan implements dlq.Store.
func (s *Store) Scan(ctx context.Context, req dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	if req.Before.IsZero() {
		req.Before.MS = maxMS
	}
	args := []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.Int8OID, min(req.After.MS, maxMS)},
		{pgtype.Int8OID, req.After.N},
		{pgtype.Int8OID, min(req.Before.MS, maxMS)},
		{pgtype.Int8OID, req.Before.N},
		{pgtype.BoolOID, req.Reverse},
		{pgtype.Int4OID, req.Limit},
		{pgtype.Int8OID, req.MaxBytes},
		{pgtype.BoolOID, req.Notes},
	}
	sql := "SELECT * FROM " + s.schema.quoted() + ".scan_records($1,$2,$3,$4,$5,$6,$7,$8,$9)"
	err = s.query(ctx, "read records", sql, args, func(rows pgx.Rows, _ *pgtype.Map) error {
		var reader entryReader
		records = slices.Grow(req.Room, req.Limit)
		for more = false; rows.Next(); {
			e := entry(rows.RawValues())
			if more = e[fieldKey] == nil; !more {
				records = append(records, reader.record(e, req.Sink))
			}
		}
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	return records, more, nil
}
