package dlq

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/parsec/parsec/retrier"
)

// A record's Data, in format 1. A number is a varint, a string is its length
// and bytes, and a map or list is its length and members.
//
//	byte     1
//	string   body
//	string   message id, then subject, then traceparent
//	map      recipient, then headers
//	list     history: Unix microseconds, then 0 if the error is the record's own, or 1 and the error
//	4 bytes  CRC-32 (IEEE) of all the above, big-endian
//
// A lineage's note has the same first byte and checksum around: rounds,
// discarded (0 or 1), deaths, attempts, reason, error and history.
const format = 1

// note is what a Queue keeps about a lineage.
type note struct {
	rounds    int
	discarded bool
	// For a message in an outbox: its deaths in a row, and its attempts so far.
	deaths   int
	progress Failure
}

// record encodes the item, which belongs to lineage unless that is zero.
func (it *Item) record(lineage ID) Record {
	r := Record{At: it.At, Attempts: it.Attempts, Reason: it.Reason, Error: it.LastError, Lineage: lineage, Data: it.Raw}
	if it.Damaged {
		return r
	}
	size := 24 + len(it.Body) + len(it.Message.ID) + len(it.Subject) + len(it.Traceparent) + 10*len(it.History) +
		mapBytes(it.Recipient) + mapBytes(it.Headers) + 3*(len(it.Recipient)+len(it.Headers))
	b := appendString(append(make([]byte, 0, size), format), it.Body)
	b = appendString(appendString(appendString(b, it.Message.ID), it.Subject), it.Traceparent)
	b = appendMap(appendMap(b, it.Recipient), it.Headers)
	r.Data = seal(appendHistory(b, it.History, it.LastError))
	return r
}

// item decodes a record, credentials and all. Its Body shares the record's Data.
func (r *Record) item() (it Item) {
	r.decode(&it)
	return it
}

// decode is item, into a zero Item.
func (r *Record) decode(it *Item) {
	body, rest, ok := split(r.Data)
	var buf [256]byte
	text := r.ID.appendText(buf[:0])
	idBytes, fields := len(text), string(append(text, rest...)) // one allocation for all
	d := decoder{rest: fields[idBytes:], failed: !ok}
	if len(body) > 0 {
		it.Body = body
	}
	it.Message.ID, it.Subject, it.Traceparent = d.string(), d.string(), d.string()
	it.Recipient, it.Headers = d.pairs(), d.pairs()
	it.History = d.history(r.Error)
	if d.failed || d.rest != "" {
		*it = Item{Damaged: true, Raw: r.Data}
	}
	it.ID, it.Sink, it.At, it.ReplayOf = fields[:idBytes], r.Sink, r.At, r.Lineage.text()
	it.Attempts, it.Reason, it.LastError = r.Attempts, r.Reason, r.Error
	if len(r.Note) > 0 {
		n := decodeNote(r.Note)
		it.Rounds, it.LineageDiscarded = n.rounds, n.discarded
		if p := n.progress; p.Attempts > 0 || p.Reason != "" {
			it.Attempts, it.Reason, it.LastError, it.History = p.Attempts, p.Reason, p.Error, p.History
		}
	}
}

// split checks a record's Data and returns its body and the fields after that.
func split(data []byte) (body, rest []byte, ok bool) {
	data, ok = unseal(data)
	size, n := binary.Uvarint(data)
	if !ok || n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return data[n:end:end], data[end:], true
}

func (n note) encode() []byte {
	discarded := 0
	if n.discarded {
		discarded = 1
	}
	b := []byte{format}
	for _, number := range [...]int{n.rounds, discarded, n.deaths, n.progress.Attempts} {
		b = binary.AppendUvarint(b, uint64(number))
	}
	b = appendString(appendString(b, string(n.progress.Reason)), n.progress.Error)
	return seal(appendHistory(b, n.progress.History, n.progress.Error))
}

func decodeNote(data []byte) (n note) {
	if len(data) == 0 {
		return n
	}
	data, ok := unseal(data)
	d := decoder{rest: string(data), failed: !ok}
	n.rounds, n.discarded, n.deaths = int(d.number()), d.number() != 0, int(d.number())
	n.progress = Failure{Attempts: int(d.number()), Reason: Reason(d.string()), Error: d.string()}
	n.progress.History = d.history(n.progress.Error)
	if d.failed {
		return note{discarded: true} // it may have said so, and a repeat cannot be undone
	}
	return n
}

func seal(b []byte) []byte { return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)) }

// unseal returns what stands between the format byte and a matching checksum.
func unseal(b []byte) ([]byte, bool) {
	end := len(b) - crc32.Size
	if end < 1 || b[0] != format || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return nil, false
	}
	return b[1:end], true
}

func appendString[T string | []byte](b []byte, s T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendMap(b []byte, m map[string]string) []byte {
	b = binary.AppendUvarint(b, uint64(len(m)))
	for key, value := range m {
		b = appendString(appendString(b, key), value)
	}
	return b
}

func appendHistory(b []byte, history []retrier.Attempt, lastError string) []byte {
	b = binary.AppendUvarint(b, uint64(len(history)))
	for _, attempt := range history {
		b = binary.AppendUvarint(b, uint64(attempt.At.UnixMicro()))
		if attempt.Error == lastError {
			b = append(b, 0)
		} else {
			b = appendString(append(b, 1), attempt.Error)
		}
	}
	return b
}

// decoder reads from one string, so that every field shares one allocation.
// After a failure it returns zeros.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) number() uint64 {
	if d.rest != "" && d.rest[0] < 0x80 { // most are one byte
		value := d.rest[0]
		d.rest = d.rest[1:]
		return uint64(value)
	}
	value, n := binary.Uvarint([]byte(d.rest[:min(len(d.rest), binary.MaxVarintLen64)]))
	if n <= 0 {
		d.rest, d.failed = "", true
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

// length reads a count of things that each take a byte or more.
func (d *decoder) length() int {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.rest, d.failed = "", true
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.length()
	s := d.rest[:n]
	d.rest = d.rest[n:]
	return s
}

func (d *decoder) pairs() map[string]string {
	n := d.length()
	if n == 0 {
		return nil
	}
	m := make(map[string]string, min(n, 64))
	for range n {
		key := d.string()
		m[key] = d.string()
	}
	return m
}

func (d *decoder) history(lastError string) []retrier.Attempt {
	n := d.length()
	if n == 0 || n > retrier.MaxHistory {
		d.failed = d.failed || n > 0
		return nil
	}
	history := make([]retrier.Attempt, n)
	for i := range history {
		history[i] = retrier.Attempt{At: time.UnixMicro(int64(d.number())).UTC(), Error: lastError}
		if d.number() != 0 {
			history[i].Error = d.string()
		}
	}
	return history
}
