package pgdlq

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// Put implements outbox.Store.
func (o *outboxStore) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	return o.put(ctx, req, nil)
}

// put adds rows, in place of arrivals if there are any. It returns no results,
// and adds nothing, if one of those is no longer there.
func (o *outboxStore) put(ctx context.Context, req outbox.PutRequest, arrivals []int64) ([]outbox.PutResult, error) {
	rows, err := rowArgs(req.Rows)
	if err != nil {
		return nil, err
	}
	var cursor arrivalCursor
	yield := slices.ContainsFunc(req.Rows, func(r outbox.NewRow) bool { return r.AfterArrivals })
	if yield {
		cursor = o.inbox.lastCursor()
	}
	args := append([]arg{
		{pgtype.TextOID, pgtype.Text{String: req.Key.Writer, Valid: arrivals == nil}},
		{pgtype.Int8OID, req.Key.N},
		{pgtype.Int8ArrayOID, arrivals},
		{pgtype.BoolOID, yield},
		{pgtype.TextOID, cursor.snapshot},
		{pgtype.Int8OID, cursor.from},
		{pgtype.Int8OID, int64(req.Now)},
		{pgtype.Int8OID, req.Room.Sink},
		{pgtype.Int8OID, req.Room.Crowded},
		{pgtype.Int8OID, req.Room.Tenant},
	}, rows...)
	var (
		firstSeq pgtype.Int8
		outcomes pgtype.FlatArray[int16]
	)
	defer o.wantTidy()
	const call = "put_rows($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,$14,$15,$16,$17,$18,$19,$20,$21,$22,$23,NULL,NULL)"
	if _, err := o.callProcedure(ctx, "add messages", call, args, &firstSeq, &outcomes); err != nil {
		return nil, err
	}
	results := make([]outbox.PutResult, len(outcomes))
	for i, outcome := range outcomes {
		if outcome > 0 {
			results[i].Outcome = outbox.Outcome(outcome) //nolint:gosec // at most 4
		} else {
			results[i] = outbox.PutResult{Outcome: outbox.Stored, Seq: firstSeq.Int64 + int64(i), First: outcome < 0}
		}
	}
	return results, nil
}

// rowArgs returns rows by column, as put_rows takes them.
func rowArgs(rows []outbox.NewRow) ([]arg, error) {
	size := 0
	sinks := []string{}
	sinkOf := make([]int32, len(rows))
	var hasKey, hasNote, hasUnique, hasForce bool
	for i := range rows {
		hasKey, hasNote = hasKey || rows[i].OrderKey != "", hasNote || len(rows[i].Note) > 0
		hasUnique, hasForce = hasUnique || rows[i].UniqueUntil > 0, hasForce || rows[i].Force
		size += len(rows[i].Data) + len(rows[i].Note)
		place := slices.Index(sinks, rows[i].Sink)
		if place < 0 {
			place, sinks = len(sinks), append(sinks, rows[i].Sink)
		}
		sinkOf[i] = int32(place + 1) //nolint:gosec // at most MaxBatch
	}
	if size > maxAddBytes {
		return nil, errcode.InvalidArgument.Errorf("a write of %d bytes is past the Postgres store's limit of %d MiB", size, maxAddBytes>>20)
	}
	type row = outbox.NewRow
	return []arg{
		{pgtype.TextArrayOID, sinks},
		{pgtype.Int4ArrayOID, sinkOf},
		column(pgtype.ByteaArrayOID, rows, func(r *row) []byte { return encodeLane(r.Lane) }),
		sparse(hasKey, pgtype.ByteaArrayOID, rows, func(r *row) []byte { return nilIfEmpty([]byte(r.OrderKey)) }),
		column(pgtype.Int2ArrayOID, rows, func(r *row) int16 { return int16(r.Rank) }),
		column(pgtype.Int8ArrayOID, rows, func(r *row) int64 { return r.IDHash }),
		column(pgtype.Int8ArrayOID, rows, func(r *row) int64 { return int64(r.Accepted) }),
		column(pgtype.Int8ArrayOID, rows, func(r *row) int64 { return int64(r.Due) }),
		column(pgtype.ByteaArrayOID, rows, func(r *row) []byte { return r.Data }),
		sparse(hasNote, pgtype.ByteaArrayOID, rows, func(r *row) []byte { return nilIfEmpty(r.Note) }),
		sparse(hasUnique, pgtype.UUIDArrayOID, rows, func(r *row) pgtype.UUID { return pgtype.UUID{Bytes: r.Unique, Valid: r.UniqueUntil > 0} }),
		sparse(hasUnique, pgtype.Int8ArrayOID, rows, func(r *row) int64 { return int64(r.UniqueUntil) }),
		sparse(hasForce, pgtype.BoolArrayOID, rows, func(r *row) bool { return r.Force }),
	}, nil
}

// column returns one field of each item, as an array parameter.
func column[T, F any](oid uint32, items []T, field func(*T) F) arg {
	values := make(pgtype.FlatArray[F], len(items))
	for i := range items {
		values[i] = field(&items[i])
	}
	return arg{oid, values}
}

// sparse is column for a field that often no item has. It is then a NULL.
func sparse[T, F any](used bool, oid uint32, items []T, field func(*T) F) arg {
	if !used {
		return arg{oid, nil}
	}
	return column(oid, items, field)
}

// nilIfEmpty makes no bytes a NULL.
func nilIfEmpty(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b
}

// Settle implements outbox.Store.
func (o *outboxStore) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	var (
		receipts outbox.Receipts
		keep     outbox.Keep
	)
	if req.Receipts != nil {
		receipts = *req.Receipts
	}
	if req.Keep != nil {
		keep = *req.Keep
	}
	var (
		remove = make(pgtype.FlatArray[int64], 0, len(req.Changes))
		others []outbox.Change
	)
	for i := range req.Changes {
		if c := &req.Changes[i]; c.Action == outbox.Remove {
			remove = append(remove, c.Row.Seq)
		} else {
			others = append(others, *c)
		}
	}
	args := []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.Int8OID, int64(req.Now)},
		{pgtype.Int8ArrayOID, remove},
		column(pgtype.Int8ArrayOID, others, func(c *outbox.Change) int64 { return c.Row.Seq }),
		column(pgtype.Int2ArrayOID, others, func(c *outbox.Change) int16 { return int16(c.Action) }),
		column(pgtype.Int8ArrayOID, others, func(c *outbox.Change) int64 { return int64(c.Due) }),
		column(pgtype.ByteaArrayOID, others, func(c *outbox.Change) []byte { return nilIfEmpty(c.Note) }),
		{pgtype.Int8OID, int64(receipts.At)},
		{pgtype.ByteaOID, receipts.Keys},
		{pgtype.ByteaOID, receipts.Data},
		column(pgtype.Int8ArrayOID, req.Rewrite, func(r *outbox.Rewrite) int64 { return r.ID }),
		column(pgtype.ByteaArrayOID, req.Rewrite, func(r *outbox.Rewrite) []byte { return r.Was }),
		column(pgtype.ByteaArrayOID, req.Rewrite, func(r *outbox.Rewrite) []byte { return r.Keys }),
		column(pgtype.ByteaArrayOID, req.Rewrite, func(r *outbox.Rewrite) []byte { return nilIfEmpty(r.Data) }),
		{pgtype.Int8OID, int64(keep.Since)},
		{pgtype.Int8OID, pgtype.Int8{Int64: keep.Bytes, Valid: req.Keep != nil}},
	}
	var found, advanced pgtype.FlatArray[int64]
	defer o.wantTidy()
	const call = "settle_rows($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,$14,$15,$16,NULL,NULL)"
	repeated, err := o.callProcedure(ctx, "settle messages", call, args, &found, &advanced)
	if err != nil {
		return nil, err
	}
	if repeated && len(remove) > 0 && len(found) < len(req.Changes) {
		return nil, o.failure("settle messages", errors.New("the connection broke during a try that may have removed them"))
	}
	slices.Sort(found)
	slices.Sort(advanced)
	results := make([]outbox.ChangeResult, len(req.Changes))
	for i := range results {
		c, r := &req.Changes[i], &results[i]
		_, r.Found = slices.BinarySearch(found, c.Row.Seq)
		_, listed := slices.BinarySearch(advanced, c.Row.Seq)
		r.Advanced, r.Late = listed && c.Action == outbox.Remove, listed && c.Action != outbox.Remove
	}
	return results, nil
}
