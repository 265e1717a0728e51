package pgdlq

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/dlq"
)

// The fields of the SQL type entry.
const (
	fieldSink = iota
	fieldKey
	fieldAt
	fieldAttempts
	fieldReason
	fieldError
	fieldLineage
	fieldData
	fieldNote
	fieldMembers
	fieldSinkName
	fieldBusy
	_ // unused since format 1
	entryFields
)

// postgresEpoch is the year 2000 in Unix microseconds, from which timestamps count.
const postgresEpoch = 946_684_800_000_000

// entry is a value of the SQL type entry, as binary fields that pgx will reuse.
// Reading them directly spares a page of records the cost of Scan.
type entry [][]byte

// entryOf splits a composite value into its fields.
func entryOf(types *pgtype.Map, composite []byte) (entry, error) {
	e := make(entry, 0, entryFields)
	fields := pgtype.NewCompositeBinaryScanner(types, composite)
	for fields.Next() {
		e = append(e, fields.Bytes())
	}
	return e, fields.Err()
}

func (e entry) int32(field int) int32 { return int32(binary.BigEndian.Uint32(e[field])) } //nolint:gosec // the bits are a signed number's
func (e entry) int64(field int) int64 { return int64(binary.BigEndian.Uint64(e[field])) } //nolint:gosec // likewise

func (e entry) id(key int64) dlq.ID { return joinID(e.int32(fieldSink), key) }

func (e entry) record(sink string) dlq.Record {
	r := dlq.Record{
		ID:       e.id(e.int64(fieldKey)),
		Sink:     sink,
		At:       time.UnixMicro(postgresEpoch + e.int64(fieldAt)).UTC(),
		Attempts: int(e.int32(fieldAttempts)),
		Reason:   dlq.Reason(e[fieldReason]),
		Error:    string(e[fieldError]),
		Data:     append([]byte(nil), e[fieldData]...),
		Note:     append([]byte(nil), e[fieldNote]...),
	}
	if e[fieldLineage] != nil {
		r.Lineage = e.id(e.int64(fieldLineage))
	}
	return r
}

func (e entry) withMembers(types *pgtype.Map, sink string) (dlq.Entry, error) {
	var keys pgtype.FlatArray[int64]
	if err := types.Scan(pgtype.Int8ArrayOID, pgtype.BinaryFormatCode, e[fieldMembers], &keys); err != nil {
		return dlq.Entry{}, fmt.Errorf("members of a lineage: %w", err)
	}
	members := make([]dlq.ID, len(keys))
	for i, key := range keys {
		members[i] = e.id(key)
	}
	return dlq.Entry{Record: e.record(sink), Members: members}, nil
}
