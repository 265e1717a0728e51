package pgdlq

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
)

// Lease implements dlq.Store.
func (s *Store) Lease(ctx context.Context, req dlq.LeaseRequest) (grants []dlq.Grant, err error) {
	sinks, keys := idArgs(req.IDs)
	args := []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.TextOID, req.Holder},
		{pgtype.IntervalOID, req.TTL},
		sinks,
		keys,
	}
	sql := "CALL " + s.schema.quoted() + ".lease_lineages($1,$2,$3,$4,$5,0,0,NULL)"
	err = s.query(ctx, "lease records", sql, args, func(rows pgx.Rows, types *pgtype.Map) (err error) {
		grants, err = pgx.CollectOneRow(rows, func(row pgx.CollectableRow) ([]dlq.Grant, error) {
			return readGrants(types, row.RawValues()[0], req.Sink)
		})
		return err
	})
	return grants, err
}

// readGrants reads an array of values of the SQL type entry, each in binary.
func readGrants(types *pgtype.Map, array []byte, sink string) ([]dlq.Grant, error) {
	var composites pgtype.FlatArray[pgtype.DriverBytes]
	if err := types.Scan(pgtype.ByteaArrayOID, pgtype.BinaryFormatCode, array, &composites); err != nil {
		return nil, err
	}
	grants := make([]dlq.Grant, len(composites))
	reader, e := entryReader{types: types}, entry{}
	for i, composite := range composites {
		err := e.split(types, composite)
		if err != nil {
			return nil, err
		}
		grants[i] = dlq.Grant{Busy: e[fieldBusy][0] != 0}
		if grants[i].Entry, err = reader.withMembers(e, sink); err != nil {
			return nil, err
		}
	}
	return grants, nil
}

// Settle implements dlq.Store.
func (s *Store) Settle(ctx context.Context, req dlq.SettleRequest) (lost []dlq.ID, err error) {
	var (
		n        = len(req.Changes)
		lineages = make([]dlq.ID, n)
		release  = make([]bool, n)
		dueIn    = make([]time.Duration, n)
		notes    = make([][]byte, n)
	)
	for i, c := range req.Changes {
		lineages[i], release[i], dueIn[i] = c.Lineage, c.Release, max(c.For, 0)
		if len(c.Note) > 0 {
			notes[i] = c.Note
		}
	}
	sinks, roots := idArgs(lineages)
	args := []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.TextOID, req.Holder},
		sinks,
		roots,
		{pgtype.BoolArrayOID, release},
		{pgtype.IntervalArrayOID, dueIn},
		{pgtype.ByteaArrayOID, notes},
	}
	var places []int32
	sql := "CALL " + s.schema.quoted() + ".settle_leases($1,$2,$3,$4,$5,$6,$7,NULL)"
	if err := s.queryRow(ctx, "settle leases", sql, args, &places); err != nil {
		return nil, err
	}
	for _, place := range places {
		lost = append(lost, lineages[place-1])
	}
	return lost, nil
}
