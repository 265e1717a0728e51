package boltdlq

import (
	"bytes"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
	"github.com/parsec/parsec/internal/kv"
)

func appendID(e kv.Encoder, id dlq.ID) kv.Encoder { return e.Int(id.MS).Int(id.N) }
func readID(d *kv.Decoder) dlq.ID                 { return dlq.ID{MS: d.Int(), N: d.Int()} }

// encodeRecord leaves out the id, sink and lineage, which are in the key.
func encodeRecord(r *dlq.Record) []byte {
	e := make(kv.Encoder, 0, len(r.Reason)+len(r.Error)+len(r.Data)+32)
	e = e.Int(r.At.UnixMicro()).Int(int64(r.Attempts)).Text(string(r.Reason)).Text(r.Error)
	return append(e, r.Data...).Finish()
}

// decodeRecord returns a damaged value whole, as Data. Data is part of value.
func decodeRecord(value []byte) dlq.Record {
	d := kv.Decode(value)
	r := dlq.Record{At: time.UnixMicro(d.Int()).UTC(), Attempts: int(d.Int()), Reason: dlq.Reason(d.Text()), Error: d.Text()}
	if !d.OK {
		return dlq.Record{Data: value}
	}
	r.Data = d.Rest
	return r
}

// recordTime returns a record's At without checking its checksum, which would read the whole message.
func recordTime(value []byte) time.Time {
	d := kv.Decoder{Rest: value, OK: true}
	if at := d.Int(); d.OK {
		return time.UnixMicro(at).UTC()
	}
	return time.Time{}
}

func encodeNote(note []byte) []byte {
	return kv.Encoder(nil).FinishWith(note)
}

// decodeNote returns a copy, or nil if the note is missing or damaged.
func decodeNote(value []byte) []byte { return bytes.Clone(kv.Decode(value).Rest) }

// state describes the file as of its last commit.
type state struct {
	clock         time.Duration // the store's clock
	wall          int64         // the wall clock at that moment, in Unix nanoseconds
	largest       int64         // the size of the largest record ever added
	freelistSaved bool
}

func (s state) encode() []byte {
	return make(kv.Encoder, 0, 40).Int(int64(s.clock)).Int(s.wall).Int(s.largest).Bool(s.freelistSaved).Finish()
}

func decodeState(value []byte) state {
	d := kv.Decode(value)
	return state{clock: time.Duration(d.Int()), wall: d.Int(), largest: d.Int(), freelistSaved: d.Bool()}
}

// header describes one sink's queue.
type header struct {
	last    dlq.ID // the newest id ever given
	count   int64
	trimmed int64
	hourly  dlqrules.Hourly
}

// encode leaves a zero id where format 1 had one more.
func (h *header) encode() []byte {
	e := appendID(appendID(make(kv.Encoder, 0, 64), h.last), dlq.ID{}).Int(h.count).Int(h.trimmed)
	for hour, n := range h.hourly {
		e = e.Int(hour).Int(n)
	}
	return e.Finish()
}

func decodeHeader(value []byte) (h header, ok bool) {
	d := kv.Decode(value)
	last, _ := readID(&d), readID(&d)
	h = header{last: last, count: d.Int(), trimmed: d.Int(), hourly: dlqrules.Hourly{}}
	for len(d.Rest) > 0 {
		hour := d.Int()
		h.hourly[hour] = d.Int()
	}
	return h, d.OK
}

// lease is the state of a lineage that has been leased.
type lease struct {
	dlqrules.Lease
	epoch time.Duration // of the opening that gave or last renewed it
}

// encode leaves a zero where format 1 counted takeovers.
func (l lease) encode() []byte {
	return make(kv.Encoder, 0, 32+len(l.Holder)).Text(l.Holder).Int(int64(l.Until)).Int(0).Int(int64(l.epoch)).Finish()
}

// decodeLease reads a damaged value as a lineage that is free.
func decodeLease(value []byte) (l lease) {
	d := kv.Decode(value)
	l.Holder, l.Until = d.Text(), time.Duration(d.Int())
	d.Int()
	l.epoch = time.Duration(d.Int())
	return l
}

// lastAdd is the result of a writer's last Add.
type lastAdd struct {
	at  time.Duration
	seq int64
	ids []dlq.ID
}

// encode writes ids as runs in which N counts up, so a batch takes a few bytes.
func (r lastAdd) encode() []byte {
	e := make(kv.Encoder, 0, 48).Int(int64(r.at)).Int(r.seq)
	for ids := r.ids; len(ids) > 0; {
		n := 1
		for n < len(ids) && ids[n] == (dlq.ID{MS: ids[0].MS, N: ids[0].N + int64(n)}) {
			n++
		}
		e, ids = appendID(e, ids[0]).Int(int64(n)), ids[n:]
	}
	return e.Finish()
}

func decodeLastAdd(value []byte) (r lastAdd, ok bool) {
	d := kv.Decode(value)
	r = lastAdd{at: time.Duration(d.Int()), seq: d.Int()}
	for len(d.Rest) > 0 {
		first := readID(&d)
		for i := range min(d.Int(), int64(dlq.MaxBatch-len(r.ids))) {
			r.ids = append(r.ids, dlq.ID{MS: first.MS, N: first.N + i})
		}
	}
	return r, d.OK
}
