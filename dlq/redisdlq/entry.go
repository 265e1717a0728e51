package redisdlq

import (
	"bytes"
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

// decoder turns one sink's stream entries into records.
type decoder struct {
	sink   string
	fields [][]byte
	// Neighbours mostly fail alike, so the last failure read is kept.
	rest    string
	failure dlq.Record
	sound   bool
}

// read fills r from d.fields, which it does not copy. If Add did not write them,
// they all become Data, in Redis's own encoding of a list.
func (d *decoder) read(r *dlq.Record, id dlq.ID) {
	if !d.parse(r) {
		*r = dlq.Record{Data: fmt.Appendf(nil, "*%d\r\n", len(d.fields))}
		for _, field := range d.fields {
			r.Data = fmt.Appendf(r.Data, "$%d\r\n%s\r\n", len(field), field)
		}
	}
	r.ID, r.Sink = id, d.sink
}

func (d *decoder) parse(r *dlq.Record) bool {
	f := d.fields
	if len(f) != 4 && (len(f) != 6 || string(f[4]) != "replay_of") || string(f[0]) != "failure" || string(f[2]) != "data" {
		return false
	}
	at, rest, _ := bytes.Cut(f[1], []byte(" "))
	if d.rest != string(rest) || d.rest == "" {
		d.rest = string(rest)
		d.failure, d.sound = parseFailure(d.rest)
	}
	r.At, r.Attempts, r.Reason, r.Error, r.Data = parseTime(at), d.failure.Attempts, d.failure.Reason, d.failure.Error, f[3]
	var err error
	if len(f) == 6 {
		r.Lineage, err = dlq.ParseID(string(f[5]))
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
func parseTime(text []byte) time.Time {
	var at time.Time
	if at.UnmarshalText(text) != nil {
		return time.Time{}
	}
	return at.UTC()
}

// grants reads a list of entries as lua/lineage.lua describes them. It leaves
// out one whose id, written by another program, does not fit a dlq.ID.
func (d *decoder) grants(reply any) []dlq.Grant {
	entries := list(reply)
	grants, own := make([]dlq.Grant, 0, len(entries)), make([]dlq.ID, len(entries))
	for i, entry := range entries {
		parts := list(entry)
		id, err := dlq.ParseID(text(parts[0]))
		if err != nil {
			continue
		}
		own[i] = id
		g := dlq.Grant{Entry: dlq.Entry{Record: dlq.Record{ID: id, Sink: d.sink}, Members: own[i : i+1 : i+1]}}
		if fields := list(parts[1]); len(fields) > 0 {
			d.copyFields(fields)
			d.read(&g.Record, id)
		}
		if len(parts) > 2 {
			describe(&g, list(parts[2]))
		}
		grants = append(grants, g)
	}
	return grants
}

func (d *decoder) copyFields(fields []any) {
	size := 0
	for _, field := range fields {
		size += len(text(field))
	}
	buf := make([]byte, size)
	d.fields = d.fields[:0]
	for _, field := range fields {
		n := copy(buf, text(field))
		d.fields, buf = append(d.fields, buf[:n:n]), buf[n:]
	}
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
	g.Expired, g.Busy = int(integer(extra[3])), integer(extra[4]) == 1
}

// records appends an undecoded reply to XRANGE, which go-redis has checked to be
// whole. The records' Data are parts of it. Decoding it here spares some thirty
// allocations for each entry.
func (d *decoder) records(records []dlq.Record, reply []byte) []dlq.Record {
	// length reads a line such as "*3" or "$256".
	length := func() (n int) {
		end := 1
		for ; reply[end] != '\r'; end++ {
			n = n*10 + int(reply[end]-'0')
		}
		reply = reply[end+2:]
		return n
	}
	next := func() []byte {
		n := length()
		value := reply[:n:n]
		reply = reply[n+2:]
		return value
	}
	count := length()
	records = slices.Grow(records, count)
	for range count {
		length()
		id, err := dlq.ParseID(string(next()))
		d.fields = d.fields[:0]
		for range length() {
			d.fields = append(d.fields, next())
		}
		if err == nil {
			records = append(records, dlq.Record{})
			d.read(&records[len(records)-1], id)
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
