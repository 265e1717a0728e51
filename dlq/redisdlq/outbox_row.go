package redisdlq

import (
	"encoding/binary"
	"strings"

	"github.com/parsec/parsec/outbox"
)

// The scripts read and write numbers as 8 bytes, most significant first, so that
// members of the index sort by them.

func appendNumber[N ~int | ~int64](b []byte, n N) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(n))
}

func numberBytes[N ~int | ~int64](n N) string {
	return string(appendNumber(make([]byte, 0, 8), n))
}

// numberAt reads the number at the start of s.
func numberAt(s string) int64 {
	return int64(binary.BigEndian.Uint64([]byte(s[:8])))
}

// maxSeq is above every seq, and the highest number that Lua holds exactly.
const maxSeq = 1 << 53

// seqBytes writes any number so that it compares with seqs as it should.
func seqBytes(seq int64) string { return numberBytes(min(max(seq, 0), maxSeq)) }

// sinkBytes is a sink as the index has it. The empty name, for any sink, stays empty.
func sinkBytes(sink string) string {
	if sink == "" {
		return ""
	}
	return sink + "\x00"
}

// tenantBytes is a tenant as the index has it. These sort as the tenants do, and
// none is the start of another.
func tenantBytes(tenant string) string {
	return strings.ReplaceAll(tenant, "\x00", "\x00\xff") + "\x00\x00"
}

// laneBytes follows the sink in the index.
func laneBytes(tenant string, part uint8) string {
	return tenantBytes(tenant) + string([]byte{part})
}

// parseLane reads the results of sinkBytes and laneBytes.
func parseLane(sink, lane string) outbox.Lane {
	tenant := strings.ReplaceAll(lane[:len(lane)-3], "\x00\xff", "\x00")
	return outbox.Lane{Sink: strings.TrimSuffix(sink, "\x00"), Tenant: tenant, Part: lane[len(lane)-1]}
}

// parseWholeLane reads a sink that is followed by its lane.
func parseWholeLane(s string) outbox.Lane {
	sink, lane, _ := strings.Cut(s, "\x00")
	return parseLane(sink, lane)
}

// Positions in a header. README.md has the table, and lua/outbox/header.lua reads it.
const (
	rankAt     = 0
	behindAt   = 1
	dueAt      = 3
	idAt       = 11
	acceptedAt = 19
	addressAt  = 31
)

// appendHeader writes all of a row but its Seq, Data and Note.
func appendHeader(b []byte, r *outbox.Row, size int) []byte {
	b = append(b, byte(r.Rank-outbox.Hold), 0, 0)
	b = appendNumber(appendNumber(appendNumber(b, r.Due), r.IDHash), r.Accepted)
	b = binary.BigEndian.AppendUint32(b, uint32(size))
	sink, lane := sinkBytes(r.Sink), laneBytes(r.Tenant, r.Part)
	b = append(append(b, byte(len(sink))), sink...)
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(lane))), lane...)
	return append(binary.BigEndian.AppendUint16(b, uint16(len(r.OrderKey))), r.OrderKey...)
}

// cutField splits s after a field whose length is in its first one or two bytes.
func cutField(s string, width int) (field, rest string) {
	n := int(s[width-1])
	if width == 2 {
		n += int(s[0]) << 8
	}
	return s[width : width+n], s[width+n:]
}

// parseRows reads the result of rows_reply in lua/outbox/header.lua.
func parseRows(reply any) []outbox.Row {
	parts := list(reply)
	seqs, headers, notes, bodies := text(parts[0]), text(parts[1]), list(parts[2]), list(parts[3])
	rows := make([]outbox.Row, len(seqs)/8)
	var lastSink, lastLane string
	var current outbox.Lane
	for i := range rows {
		sink, rest := cutField(headers[addressAt:], 1)
		lane, rest := cutField(rest, 2)
		key, rest := cutField(rest, 2)
		// Strings are cloned so that a row does not keep the whole reply in memory.
		if sink != lastSink || lane != lastLane {
			lastSink, lastLane, current = sink, lane, parseLane(strings.Clone(sink), strings.Clone(lane))
		}
		rows[i] = outbox.Row{
			Seq:      numberAt(seqs[8*i:]),
			Lane:     current,
			OrderKey: strings.Clone(key),
			Rank:     outbox.Rank(headers[rankAt]) + outbox.Hold,
			IDHash:   numberAt(headers[idAt:]),
			Accepted: outbox.Time(numberAt(headers[acceptedAt:])),
			Due:      outbox.Time(numberAt(headers[dueAt:])),
			Data:     bytesAt(bodies, i),
			Note:     bytesAt(notes, i),
			Behind:   headers[behindAt] == 1,
		}
		headers = rest
	}
	return rows
}

// bytesAt returns a copy of the ith value, or nil if that is missing or empty.
func bytesAt(values []any, i int) []byte {
	if i >= len(values) || text(values[i]) == "" {
		return nil
	}
	return []byte(text(values[i]))
}
