package pgdlq

import (
	"math"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
)

// The tables know a record by its sink's number and a key, which is Unix
// milliseconds * perMS + a counter. Its id carries both, so one index serves
// look-ups by id alone and scans of a sink.
const (
	perMS = 1000
	// maxMS is past every record, and leaves room for arithmetic on keys.
	maxMS = math.MaxInt64/perMS - 2
	// noSink is the sink of an id that this store cannot have made.
	noSink = -1
)

func joinID(sink int32, key int64) dlq.ID {
	return dlq.ID{MS: key / perMS, N: int64(sink)*perMS + key%perMS}
}

func splitID(id dlq.ID) (sink int32, key int64) {
	number := id.N / perMS
	if id.MS < 1 || id.MS > maxMS || number < 1 || number > math.MaxInt32 {
		return noSink, 0
	}
	return int32(number), id.MS*perMS + id.N%perMS
}

// idArgs returns ids as two arrays: their sinks' numbers and their keys.
func idArgs(ids []dlq.ID) (sinks, keys arg) {
	sinkOf, keyOf := make(pgtype.FlatArray[int32], len(ids)), make(pgtype.FlatArray[int64], len(ids))
	for i, id := range ids {
		sinkOf[i], keyOf[i] = splitID(id)
	}
	return arg{pgtype.Int4ArrayOID, sinkOf}, arg{pgtype.Int8ArrayOID, keyOf}
}
