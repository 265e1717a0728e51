package pgdlq

import (
	"context"
	"crypto/rand"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// maxAddBytes keeps one Add well within Postgres's limit of 1 GiB on a message or an array.
const maxAddBytes = 512 << 20

// Add implements dlq.Store.
func (s *Store) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	if req.Key.Writer == "" {
		req.Key.Writer = rand.Text() // the call may be resent
	}
	args, err := s.addArgs(req)
	if err != nil {
		return nil, err
	}
	var (
		sink     pgtype.Int4
		firstKey pgtype.Int8
		taken    int
		skipped  pgtype.FlatArray[int32]
	)
	sql := "CALL " + s.schema.quoted() + ".add_records($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,NULL,NULL,NULL,NULL)"
	if err := s.queryRow(ctx, "add records", sql, args, &sink, &firstKey, &taken, &skipped); err != nil {
		return nil, err
	}
	ids := make([]dlq.ID, taken)
	for i := range ids {
		ids[i] = joinID(sink.Int32, firstKey.Int64+int64(i))
	}
	for _, place := range skipped {
		ids[place-1] = dlq.ID{}
	}
	if taken < len(req.Records) {
		return ids, s.retention.Full(req.Sink)
	}
	return ids, nil
}

func (s *Store) addArgs(req dlq.AddRequest) ([]arg, error) {
	var (
		n           = len(req.Records)
		at          = make(pgtype.FlatArray[pgtype.Timestamptz], n)
		attempts    = make(pgtype.FlatArray[int], n)
		reasons     = make(pgtype.FlatArray[string], n)
		errorTexts  = make(pgtype.FlatArray[string], n)
		lineages    = make(pgtype.FlatArray[int64], n)
		data        = make(pgtype.FlatArray[[]byte], n)
		lineageSink int32
		size        int
	)
	for i, r := range req.Records {
		at[i] = pgtype.Timestamptz{Time: r.At, Valid: true}
		attempts[i], reasons[i], errorTexts[i], data[i] = r.Attempts, string(r.Reason), r.Error, r.Data
		if r.Data == nil {
			data[i] = []byte{}
		}
		size += len(r.Data)
		if r.Lineage.IsZero() {
			continue
		}
		var sink int32
		if sink, lineages[i] = splitID(r.Lineage); lineageSink != 0 && lineageSink != sink {
			return nil, errcode.InvalidArgument.Errorf("the lineages of a batch are not all ids of sink %q", req.Sink)
		}
		lineageSink = sink
	}
	if size > maxAddBytes {
		return nil, errcode.InvalidArgument.Errorf("a write of %d bytes is past the Postgres store's limit of %d MiB", size, maxAddBytes>>20)
	}
	return []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.TextOID, req.Key.Writer},
		{pgtype.Int8OID, req.Key.Seq},
		{pgtype.TextOID, req.Holder},
		{pgtype.Int8OID, s.retention.Capacity},
		{pgtype.Int8OID, s.retention.MaxLen},
		{pgtype.Int4OID, lineageSink},
		{pgtype.TimestamptzArrayOID, at},
		{pgtype.Int4ArrayOID, attempts},
		{pgtype.TextArrayOID, reasons},
		{pgtype.TextArrayOID, errorTexts},
		{pgtype.Int8ArrayOID, lineages},
		{pgtype.ByteaArrayOID, data},
	}, nil
}

// Remove implements dlq.Store.
func (s *Store) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	sinks, keys := idArgs(req.IDs)
	rootSinks, roots := idArgs(req.Lineages)
	call, args := "remove_records($1,$2,$3,$4,$5)", []arg{{pgtype.TextOID, req.Sink}, sinks, keys, rootSinks, roots}
	if req.Trim {
		call, args = "trim_records($1,$2,$3)", args[:3]
	}
	return s.query(ctx, "remove records", "CALL "+s.schema.quoted()+"."+call, args, func(pgx.Rows, *pgtype.Map) error { return nil })
}
