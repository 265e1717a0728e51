package redisdlq

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
)

// A script's reply is built of these three. Anything else reads as empty.

func text(reply any) string {
	s, _ := reply.(string)
	return s
}

func integer(reply any) int64 {
	n, _ := reply.(int64)
	return n
}

func list(reply any) []any {
	l, _ := reply.([]any)
	return l
}

// partsOf splits an entry as lua/lineage.lua describes it, or one that is only its id.
func partsOf(entry any) (id string, fields, extra []any) {
	switch parts := list(entry); len(parts) {
	case 0, 1:
		return text(entry), nil, nil
	case 2:
		return text(parts[0]), list(parts[1]), nil
	default:
		return text(parts[0]), list(parts[1]), list(parts[2])
	}
}

// decoder turns one sink's stream entries into records.
type decoder struct {
	sink string
	// bodies has room for the Data of the entries that are still to be read.
	bodies []byte
	// Neighbours mostly fail alike, so the last failure read is kept.
	rest    string
	failure dlq.Record
	sound   bool
}

// newDecoder returns a decoder for a list of entries, each an id and its fields.
func newDecoder(sink string, entries []any) *decoder {
	size := 0
	for _, entry := range entries {
		if _, fields, _ := partsOf(entry); len(fields) >= 4 {
			size += len(text(fields[3]))
		}
	}
	return &decoder{sink: sink, bodies: make([]byte, 0, size)}
}

// read fills r from an entry's fields. If Add did not write them, they all become
// Data, in Redis's own encoding of a list.
func (d *decoder) read(r *dlq.Record, id dlq.ID, fields []any) {
	if !d.parse(r, fields) {
		*r = dlq.Record{Data: fmt.Appendf(nil, "*%d\r\n", len(fields))}
		for _, field := range fields {
			r.Data = fmt.Appendf(r.Data, "$%d\r\n%s\r\n", len(text(field)), field)
		}
	}
	r.ID, r.Sink = id, d.sink
}

func (d *decoder) parse(r *dlq.Record, f []any) bool {
	if len(f) != 4 && (len(f) != 6 || f[4] != "replay_of") || f[0] != "failure" || f[2] != "data" {
		return false
	}
	at, rest, _ := strings.Cut(text(f[1]), " ")
	if d.rest != rest || d.rest == "" {
		d.rest = rest
		d.failure, d.sound = parseFailure(rest)
	}
	start := len(d.bodies)
	d.bodies = append(d.bodies, text(f[3])...)
	r.At, r.Attempts, r.Reason, r.Error = parseTime(at), d.failure.Attempts, d.failure.Reason, d.failure.Error
	r.Data = slices.Clip(d.bodies[start:])
	var err error
	if len(f) == 6 {
		r.Lineage, err = dlq.ParseID(text(f[5]))
	}
	return d.sound && err == nil && !r.At.IsZero()
}

// appendFailure writes a record's readable parts as one line. As fields of their
// own they would double the time that Redis takes to read an entry.
func appendFailure(b []byte, r *dlq.Record) []byte {
	b = r.At.UTC().AppendFormat(b, time.RFC3339Nano)
	b = append(append(b, " reason="...), url.PathEscape(string(r.Reason))...)
	b = strconv.AppendInt(append(b, " attempts="...), int64(r.Attempts), 10)
	return append(append(b, " error="...), r.Error...)
}

// parseFailure reads what appendFailure writes after the time.
func parseFailure(text string) (dlq.Record, bool) {
	text, hasReason := strings.CutPrefix(text, "reason=")
	reason, text, _ := strings.Cut(text, " attempts=")
	attempts, text, hasError := strings.Cut(text, " error=")
	reason, errReason := url.PathUnescape(reason)
	n, errAttempts := strconv.ParseUint(attempts, 10, 31)
	return dlq.Record{Reason: dlq.Reason(reason), Attempts: int(n), Error: text}, hasReason && hasError && errReason == nil && errAttempts == nil
}

// parseTime returns the zero time for text that is not one.
func parseTime(text string) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, text)
	return at.UTC()
}

// readGrants reads a list of entries as lua/lineage.lua describes them. It leaves
// out one whose id, written by another program, does not fit a dlq.ID.
func readGrants(sink string, reply any) []dlq.Grant {
	entries := list(reply)
	d := newDecoder(sink, entries)
	grants, own := make([]dlq.Grant, 0, len(entries)), make([]dlq.ID, len(entries))
	for i, entry := range entries {
		name, fields, extra := partsOf(entry)
		id, err := dlq.ParseID(name)
		if err != nil {
			continue
		}
		own[i] = id
		g := dlq.Grant{Entry: dlq.Entry{Record: dlq.Record{ID: id, Sink: d.sink}, Members: own[i : i+1 : i+1]}}
		if len(fields) > 0 {
			d.read(&g.Record, id, fields)
		}
		if len(extra) > 0 {
			describe(&g, extra)
		}
		grants = append(grants, g)
	}
	return grants
}

func describe(g *dlq.Grant, extra []any) {
	if root, err := dlq.ParseID(text(extra[0])); err == nil {
		g.Lineage = root
	}
	if note := text(extra[1]); note != "" {
		g.Note = []byte(note)
	}
	if members := text(extra[2]); members != "" {
		g.Members = nil
		for member := range strings.FieldsSeq(members) {
			if id, err := dlq.ParseID(member); err == nil {
				g.Members = append(g.Members, id)
			}
		}
	}
	g.Busy = integer(extra[3]) == 1
}

// appendRecords appends a reply to XRANGE, but for ids that do not fit a dlq.ID.
func appendRecords(records []dlq.Record, sink string, reply any) []dlq.Record {
	entries := list(reply)
	d := newDecoder(sink, entries)
	records = slices.Grow(records, len(entries))
	for _, entry := range entries {
		name, fields, _ := partsOf(entry)
		if id, err := dlq.ParseID(name); err == nil {
			records = append(records, dlq.Record{})
			d.read(&records[len(records)-1], id, fields)
		}
	}
	return records
}

func appendIDs(line []any, ids []dlq.ID) []any {
	for _, id := range ids {
		line = append(line, id.String())
	}
	return line
}
