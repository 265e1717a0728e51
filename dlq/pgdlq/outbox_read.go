package pgdlq

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/outbox"
)

// maxHistoryBytes bounds one page of receipts.
const maxHistoryBytes = 16 << 20

// scanRow reads the columns that read_ranges and scan_rows share, and then the
// rest. The key is the lane and the order key. A row with no Seq says that there are more.
func scanRow(rows pgx.Rows, r *outbox.Row, rest ...any) (key []byte, err error) {
	var (
		seq, idHash, accepted pgtype.Int8
		rank                  pgtype.Int2
	)
	err = rows.Scan(append([]any{&seq, (*int64)(&r.Due), &rank, &idHash, &accepted, &key, &r.Data, &r.Note}, rest...)...)
	r.Seq, r.Rank, r.IDHash, r.Accepted = seq.Int64, outbox.Rank(rank.Int16), idHash.Int64, outbox.Time(accepted.Int64) //nolint:gosec // from -2 to 0
	return key, err
}

// Read implements outbox.Store.
func (o *outboxStore) Read(ctx context.Context, req outbox.ReadRequest) (results []outbox.RangeResult, err error) {
	var (
		lanes   = make([][]byte, len(req.Ranges))
		skip    = []int64{}
		skipEnd = make([]int, len(req.Ranges))
	)
	for i, r := range req.Ranges {
		lanes[i] = encodeLane(outbox.Lane{Sink: req.Sink, Tenant: r.Tenant, Part: r.Part})
		skip = append(skip, r.Skip...)
		skipEnd[i] = len(skip)
	}
	args := []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.Int8OID, int64(req.Now)},
		{pgtype.Int8OID, req.MaxBytes},
		{pgtype.ByteaArrayOID, lanes},
		column(pgtype.BoolArrayOID, req.Ranges, func(r *outbox.Range) bool { return r.Timed }),
		column(pgtype.BoolArrayOID, req.Ranges, func(r *outbox.Range) bool { return r.Newest }),
		column(pgtype.Int8ArrayOID, req.Ranges, func(r *outbox.Range) int64 { return int64(r.After.Due) }),
		column(pgtype.Int8ArrayOID, req.Ranges, func(r *outbox.Range) int64 { return r.After.Seq }),
		{pgtype.Int8ArrayOID, skip},
		{pgtype.Int4ArrayOID, skipEnd},
		column(pgtype.Int4ArrayOID, req.Ranges, func(r *outbox.Range) int { return r.Limit }),
		column(pgtype.Int8ArrayOID, req.Ranges, func(r *outbox.Range) int { return r.MaxBytes }),
	}
	err = o.callFunction(ctx, "read messages", "read_ranges($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12)", args, func(rows pgx.Rows) error {
		results = make([]outbox.RangeResult, len(req.Ranges))
		var (
			row   outbox.Row
			place int32
		)
		for rows.Next() {
			key, err := scanRow(rows, &row, &place)
			if err != nil {
				return err
			}
			asked, result := &req.Ranges[place-1], &results[place-1]
			if row.Seq == 0 {
				result.More, result.NextDue = true, row.Due
				continue
			}
			row.Lane = outbox.Lane{Sink: req.Sink, Tenant: asked.Tenant, Part: asked.Part}
			row.OrderKey = string(bytes.TrimPrefix(key, lanes[place-1]))
			result.Rows = append(result.Rows, row)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// Scan implements outbox.Store.
func (o *outboxStore) Scan(ctx context.Context, req outbox.ScanRequest) (found []outbox.Row, more bool, err error) {
	var lanes [][]byte
	if req.Tenant != nil {
		for part := range uint8(outbox.Parts) {
			lanes = append(lanes, encodeLane(outbox.Lane{Sink: req.Sink, Tenant: *req.Tenant, Part: part}))
		}
	}
	args := []arg{
		{pgtype.TextOID, pgtype.Text{String: req.Sink, Valid: req.Sink != ""}},
		{pgtype.Int8ArrayOID, req.Seqs},
		{pgtype.Int8ArrayOID, req.IDHashes},
		{pgtype.ByteaArrayOID, lanes},
		{pgtype.BoolOID, req.Holds},
		{pgtype.Int8OID, req.After},
		{pgtype.Int8OID, cmp.Or(req.Before, math.MaxInt64)},
		{pgtype.BoolOID, req.Reverse},
		{pgtype.Int4OID, req.Limit},
		{pgtype.Int8OID, req.MaxBytes},
	}
	err = o.callFunction(ctx, "find messages", "scan_rows($1,$2,$3,$4,$5,$6,$7,$8,$9,$10)", args, func(rows pgx.Rows) error {
		for found, more = nil, false; rows.Next(); {
			var (
				row  outbox.Row
				lane []byte
			)
			key, err := scanRow(rows, &row, &lane, &row.Behind, &row.Held)
			if err != nil {
				return err
			}
			if more = row.Seq == 0; !more {
				row.Lane, row.OrderKey = decodeLane(lane), string(bytes.TrimPrefix(key, lane))
				found = append(found, row)
			}
		}
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	return found, more, nil
}

// Lanes implements outbox.Store.
func (o *outboxStore) Lanes(ctx context.Context, req outbox.LanesRequest) (lanes []outbox.LaneStats, more bool, err error) {
	args := []arg{
		{pgtype.TextOID, req.Sink},
		{pgtype.ByteaOID, encodeLane(outbox.Lane{Sink: req.Sink, Tenant: req.From})},
		{pgtype.ByteaOID, afterLanes(req.Sink)},
		{pgtype.Int4OID, req.Limit*outbox.Parts + 1},
	}
	err = o.callFunction(ctx, "count messages", "count_lanes($1,$2,$3,$4)", args, func(rows pgx.Rows) (err error) {
		lanes, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (stats outbox.LaneStats, err error) {
			var lane []byte
			err = row.Scan(&lane, &stats.Count, (*int64)(&stats.Oldest))
			stats.Lane = decodeLane(lane)
			return stats, err
		})
		return err
	})
	if err != nil {
		return nil, false, err
	}
	tenants := 0
	for i := range lanes {
		if i == 0 || lanes[i].Tenant != lanes[i-1].Tenant {
			if tenants++; tenants > req.Limit {
				return lanes[:i], true, nil
			}
		}
	}
	return lanes, false, nil
}

// History implements outbox.Store.
func (o *outboxStore) History(ctx context.Context, req outbox.HistoryRequest) (batches []outbox.Receipts, more bool, err error) {
	args := []arg{
		{pgtype.TextOID, pgtype.Text{String: req.Sink, Valid: req.Sink != ""}},
		{pgtype.ByteaOID, nilIfEmpty(req.Contains)},
		{pgtype.Int8OID, cmp.Or(req.Before, math.MaxInt64)},
		{pgtype.Int4OID, req.Limit},
		{pgtype.Int8OID, maxHistoryBytes},
	}
	err = o.callFunction(ctx, "read receipts", "read_history($1,$2,$3,$4,$5)", args, func(rows pgx.Rows) error {
		for batches, more = nil, false; rows.Next(); {
			if more = rows.RawValues()[0] == nil; more {
				break
			}
			var b outbox.Receipts
			if err := rows.Scan(&b.ID, (*int64)(&b.At), &b.Sink, &b.Keys, &b.Data); err != nil {
				return err
			}
			batches = append(batches, b)
		}
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	return batches, more, nil
}

// Stat implements outbox.Store.
func (o *outboxStore) Stat(ctx context.Context) (outbox.Stats, error) {
	identity, err := o.ready(ctx)
	if err != nil {
		return outbox.Stats{}, err
	}
	var stats outbox.Stats
	err = o.callFunction(ctx, "count messages", "count_sinks()", nil, func(rows pgx.Rows) error {
		stats = outbox.Stats{Backend: "postgres", Location: o.location, Identity: "postgres:" + identity, Capacity: o.capacity}
		var (
			sink         outbox.SinkStats
			historyBytes int64
		)
		columns := []any{&sink.Name, &sink.Count, &sink.Holds, (*int64)(&sink.Oldest), &historyBytes, (*int64)(&stats.HistorySince)}
		_, err := pgx.ForEachRow(rows, columns, func() error {
			stats.HistoryBytes += historyBytes
			if sink.Count+sink.Holds > 0 {
				stats.Sinks = append(stats.Sinks, sink)
			}
			return nil
		})
		return err
	})
	if err != nil {
		return outbox.Stats{}, err
	}
	slices.SortFunc(stats.Sinks, func(a, b outbox.SinkStats) int { return strings.Compare(a.Name, b.Name) })
	if stats.Warnings, err = o.checkHealth(ctx); err != nil {
		return outbox.Stats{}, err
	}
	if failed := o.tidyErr.Load(); failed != nil && *failed != nil {
		stats.Warnings = append(stats.Warnings, (*failed).Error())
	}
	return stats, nil
}
