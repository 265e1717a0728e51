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
)

// postgresEpoch is the year 2000 in Unix microseconds, from which timestamps count.
const postgresEpoch = 946_684_800_000_000

// entry is a value of the SQL type entry, as binary fields that pgx will reuse.
// Reading them directly spares a page of records the cost of Scan.
type entry [][]byte

// split makes e the fields of a composite value.
func (e *entry) split(types *pgtype.Map, composite []byte) error {
	*e = (*e)[:0]
	fields := pgtype.NewCompositeBinaryScanner(types, composite)
	for fields.Next() {
		*e = append(*e, fields.Bytes())
	}
	return fields.Err()
}

func (e entry) int32(field int) int32 { return int32(binary.BigEndian.Uint32(e[field])) } //nolint:gosec // the bits are a signed number's
func (e entry) int64(field int) int64 { return int64(binary.BigEndian.Uint64(e[field])) } //nolint:gosec // likewise

func (e entry) id(key int64) dlq.ID { return joinID(e.int32(fieldSink), key) }

// entryReader turns the entries of one answer into records.
type entryReader struct {
	types *pgtype.Map
	// Neighbours mostly fail alike, so they share these.
	reason, failure string
	// members is how to read the field of that name, and keys is room for it.
	members pgtype.ScanPlan
	keys    pgtype.FlatArray[int64]
}

func (d *entryReader) record(e entry, sink string) dlq.Record {
	if d.reason != string(e[fieldReason]) || d.failure != string(e[fieldError]) {
		d.reason, d.failure = string(e[fieldReason]), string(e[fieldError])
	}
	r := dlq.Record{
		ID:       e.id(e.int64(fieldKey)),
		Sink:     sink,
		At:       time.UnixMicro(postgresEpoch + e.int64(fieldAt)).UTC(),
		Attempts: int(e.int32(fieldAttempts)),
		Reason:   dlq.Reason(d.reason),
		Error:    d.failure,
		Data:     append([]byte(nil), e[fieldData]...),
		Note:     append([]byte(nil), e[fieldNote]...),
	}
	if e[fieldLineage] != nil {
		r.Lineage = e.id(e.int64(fieldLineage))
	}
	return r
}

func (d *entryReader) withMembers(e entry, sink string) (dlq.Entry, error) {
	if d.members == nil {
		d.members = d.types.PlanScan(pgtype.Int8ArrayOID, pgtype.BinaryFormatCode, &d.keys)
	}
	if err := d.members.Scan(e[fieldMembers], &d.keys); err != nil {
		return dlq.Entry{}, fmt.Errorf("members of a lineage: %w", err)
	}
	members := make([]dlq.ID, len(d.keys))
	for i, key := range d.keys {
		members[i] = e.id(key)
	}
	return dlq.Entry{Record: d.record(e, sink), Members: members}, nil
}
