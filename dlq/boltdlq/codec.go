package boltdlq

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/ledger"
)

// A value is a run of fields and then their CRC-32, since bbolt does not check
// the content of pages. A number is a varint, and text follows its length.
type encoder []byte

func (e encoder) int(n int64) encoder   { return binary.AppendVarint(e, n) }
func (e encoder) id(id dlq.ID) encoder  { return e.int(id.MS).int(id.N) }
func (e encoder) text(s string) encoder { return append(e.int(int64(len(s))), s...) }
func (e encoder) seal() []byte          { return binary.BigEndian.AppendUint32(e, crc32.ChecksumIEEE(e)) }

// decoder reads a value. Once ok is false, it returns zeros.
type decoder struct {
	rest []byte
	ok   bool
}

func unseal(value []byte) decoder {
	n := len(value) - crc32.Size
	if n < 0 || crc32.ChecksumIEEE(value[:n]) != binary.BigEndian.Uint32(value[n:]) {
		return decoder{}
	}
	return decoder{value[:n], true}
}

func (d *decoder) int() int64 {
	n, width := binary.Varint(d.rest)
	if width <= 0 {
		*d = decoder{}
		return 0
	}
	d.rest = d.rest[width:]
	return n
}

func (d *decoder) id() dlq.ID { return dlq.ID{MS: d.int(), N: d.int()} }

func (d *decoder) text() string {
	n := d.int()
	if n < 0 || n > int64(len(d.rest)) {
		*d = decoder{}
		return ""
	}
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

// encodeRecord leaves out the id, sink and lineage, which are in the key.
func encodeRecord(r *dlq.Record) []byte {
	e := make(encoder, 0, len(r.Reason)+len(r.Error)+len(r.Data)+32)
	e = e.int(r.At.UnixMicro()).int(int64(r.Attempts)).text(string(r.Reason)).text(r.Error)
	return append(e, r.Data...).seal()
}

// decodeRecord returns a damaged value whole, as Data. Data is part of value.
func decodeRecord(value []byte) dlq.Record {
	d := unseal(value)
	r := dlq.Record{At: time.UnixMicro(d.int()).UTC(), Attempts: int(d.int()), Reason: dlq.Reason(d.text()), Error: d.text()}
	if !d.ok {
		return dlq.Record{Data: value}
	}
	r.Data = d.rest
	return r
}

func encodeNote(note []byte) []byte {
	return append(make(encoder, 0, len(note)+crc32.Size), note...).seal()
}

// decodeNote returns a copy, or nil if the note is missing or damaged.
func decodeNote(value []byte) []byte { return bytes.Clone(unseal(value).rest) }

// state describes the file as of its last commit.
type state struct {
	clock         time.Duration // the store's clock
	wall          int64         // the wall clock at that moment, in Unix nanoseconds
	largest       int64         // the size of the largest record ever added
	freelistSaved bool
}

func (s state) encode() []byte {
	saved := int64(0)
	if s.freelistSaved {
		saved = 1
	}
	return make(encoder, 0, 40).int(int64(s.clock)).int(s.wall).int(s.largest).int(saved).seal()
}

func decodeState(value []byte) state {
	d := unseal(value)
	return state{clock: time.Duration(d.int()), wall: d.int(), largest: d.int(), freelistSaved: d.int() == 1}
}

// header describes one sink's queue.
type header struct {
	last dlq.ID // the newest id ever given
	// Every record up to frontier belongs to a lineage that has been leased.
	frontier dlq.ID
	count    int64
	trimmed  int64
	hourly   ledger.Hourly
}

func (h *header) encode() []byte {
	e := make(encoder, 0, 64).id(h.last).id(h.frontier).int(h.count).int(h.trimmed)
	for hour, n := range h.hourly {
		e = e.int(hour).int(n)
	}
	return e.seal()
}

func decodeHeader(value []byte) (h header, ok bool) {
	d := unseal(value)
	h = header{last: d.id(), frontier: d.id(), count: d.int(), trimmed: d.int(), hourly: ledger.Hourly{}}
	for len(d.rest) > 0 {
		hour := d.int()
		h.hourly[hour] = d.int()
	}
	return h, d.ok
}

// lease is the state of a lineage that has been leased.
type lease struct {
	ledger.Lease
	epoch time.Duration // of the opening that gave or last renewed it; 0 once released
}

func (l lease) encode() []byte {
	return make(encoder, 0, 32+len(l.Holder)).text(l.Holder).int(int64(l.Until)).int(int64(l.Expired)).int(int64(l.epoch)).seal()
}

// decodeLease reads a damaged value as a lineage that is free.
func decodeLease(value []byte) (l lease, ok bool) {
	d := unseal(value)
	l = lease{ledger.Lease{Holder: d.text(), Until: time.Duration(d.int()), Expired: int(d.int())}, time.Duration(d.int())}
	return l, d.ok
}

// receipt is the result of a writer's last Add.
type receipt struct {
	at  time.Duration
	seq int64
	ids []dlq.ID
}

// encode writes ids as runs in which N counts up, so a batch takes a few bytes.
func (r receipt) encode() []byte {
	e := make(encoder, 0, 48).int(int64(r.at)).int(r.seq)
	for ids := r.ids; len(ids) > 0; {
		n := 1
		for n < len(ids) && ids[n] == (dlq.ID{MS: ids[0].MS, N: ids[0].N + int64(n)}) {
			n++
		}
		e, ids = e.id(ids[0]).int(int64(n)), ids[n:]
	}
	return e.seal()
}

func decodeReceipt(value []byte) (r receipt, ok bool) {
	d := unseal(value)
	r = receipt{at: time.Duration(d.int()), seq: d.int()}
	for len(d.rest) > 0 {
		first := d.id()
		for i := range min(d.int(), int64(dlq.MaxBatch-len(r.ids))) {
			r.ids = append(r.ids, dlq.ID{MS: first.MS, N: first.N + i})
		}
	}
	return r, d.ok
}
