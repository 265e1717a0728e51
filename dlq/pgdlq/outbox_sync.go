package pgdlq

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/outbox"
)

// Sync implements outbox.Store. A cursor is the last Seq that was noticed.
func (o *outboxStore) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	cursor, err := strconv.ParseInt(req.Cursor, 10, 64)
	if err != nil {
		cursor = -1 // which the server takes as missed
	}
	var arrivals arrivalCursor
	if req.Watch {
		arrivals = o.inbox.lastCursor()
	}
	args := []arg{
		column(pgtype.ByteaArrayOID, req.Writes, func(w *outbox.Write) []byte { return []byte(w.Name) }),
		column(pgtype.ByteaArrayOID, req.Writes, func(w *outbox.Write) []byte { return nilIfEmpty(w.Value) }),
		column(pgtype.Int8ArrayOID, req.Writes, func(w *outbox.Write) int64 { return w.Version }),
		column(pgtype.Int8ArrayOID, req.Writes, func(w *outbox.Write) int64 { return w.TTL.Microseconds() }),
		{pgtype.Int8OID, req.Since},
		{pgtype.Int8OID, pgtype.Int8{Int64: cursor, Valid: req.Watch && req.Cursor != ""}},
		{pgtype.TextOID, pgtype.Text{String: req.Writer, Valid: req.Writer != ""}},
		{pgtype.TextOID, arrivals.snapshot},
		{pgtype.Int8OID, arrivals.from},
	}
	var (
		result               outbox.SyncResult
		names, values, lanes [][]byte
		versions, ttls       []int64
		timed                []bool
	)
	if len(req.Writes) > 0 {
		defer o.wantTidy()
	}
	const call = "sync_entries($1,$2,$3,$4,$5,$6,$7,$8,$9,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL)"
	_, err = o.callProcedure(ctx, "read or write shared entries", call, args, &result.Arrivals, &result.Written, &result.Now,
		&names, &values, &versions, &ttls, &result.Version, &lanes, &timed, &cursor, &result.Missed, &result.More)
	if err != nil {
		return outbox.SyncResult{}, err
	}
	for i, name := range names {
		entry := outbox.Entry{Name: string(name), Value: values[i], Version: versions[i]}
		if ttls[i] > 0 {
			entry.TTL = max(time.Duration(ttls[i])*time.Microsecond, time.Millisecond)
		}
		result.Entries = append(result.Entries, entry)
	}
	for i, lane := range lanes {
		result.Notices = append(result.Notices, outbox.Notice{Lane: decodeLane(lane), Timed: timed[i]})
	}
	if req.Watch {
		result.Cursor = strconv.FormatInt(cursor, 10)
	}
	return result, nil
}
