package redisdlq

import (
	"bytes"
	"fmt"
	"math"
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
	// Neighbours mostly fail alike, so they share these strings.
	reason, lastError string
}

// record reads d.fields, which it does not copy. If Add did not write them, they
// all become Data, in Redis's own encoding of a list.
func (d *decoder) record(id dlq.ID) dlq.Record {
	if r, ok := d.parse(); ok {
		r.ID, r.Sink = id, d.sink
		return r
	}
	raw := fmt.Appendf(nil, "*%d\r\n", len(d.fields))
	for _, field := range d.fields {
		raw = fmt.Appendf(raw, "$%d\r\n%s\r\n", len(field), field)
	}
	return dlq.Record{ID: id, Sink: d.sink, Data: raw}
}

func (d *decoder) parse() (r dlq.Record, ok bool) {
	f := d.fields
	if len(f) != 10 && len(f) != 12 {
		return r, false
	}
	names := [...]string{"at", "attempts", "reason", "error", "data", "replay_of"}
	for i := 0; i < len(f); i += 2 {
		if string(f[i]) != names[i/2] {
			return r, false
		}
	}
	var err error
	if r.Attempts, err = strconv.Atoi(string(f[3])); err != nil || r.Attempts < 0 || r.Attempts > math.MaxInt32 {
		return r, false
	}
	if len(f) == 12 {
		if r.Lineage, err = dlq.ParseID(string(f[11])); err != nil {
			return r, false
		}
	}
	if d.reason != string(f[5]) {
		d.reason = string(f[5])
	}
	if d.lastError != string(f[7]) {
		d.lastError = string(f[7])
	}
	r.At, r.Reason, r.Error, r.Data = parseTime(f[1]), dlq.Reason(d.reason), d.lastError, f[9]
	return r, !r.At.IsZero()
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
			g.Record = d.record(id)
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

// records reads an undecoded reply to XRANGE, which go-redis has checked to be
// whole. The records' Data are parts of it. Decoding it here spares some thirty
// allocations for each entry.
func (d *decoder) records(reply []byte) []dlq.Record {
	// length reads a line such as "*3" or "$256".
	length := func() (n int) {
		end := bytes.IndexByte(reply, '\r')
		for _, digit := range reply[1:end] {
			n = n*10 + int(digit-'0')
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
	records := make([]dlq.Record, 0, count)
	for range count {
		length()
		id, err := dlq.ParseID(string(next()))
		d.fields = d.fields[:0]
		for range length() {
			d.fields = append(d.fields, next())
		}
		if err == nil {
			records = append(records, d.record(id))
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
