// Package record encodes a message, and what has happened to it, as every store
// keeps them.
//
// A number is a varint, a string is its length and bytes, a time is a number of
// Unix microseconds, and a map or list is its length and members. A message is:
//
//	byte     the format, 1 or 2
//	string   body
//	string   message id, then subject, then traceparent
//	map      recipient, then headers
//	list     history: time; 0 if the error is the record's own, or 1 and the error;
//	         from format 2, also duration in microseconds, status and answer
//	string   from format 2: tenant, then order key
//	time     from format 2: when it was accepted, if that is not kept beside it
//	number   from format 2, and only if it is not zero: its origin
//	4 bytes  CRC-32 (IEEE) of all the above, big-endian
package record

import (
	"encoding/binary"
	"time"

	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Content is what the Data of a dead letter or an outbox row holds.
type Content struct {
	sink.Message
	Traceparent string
	History     []retrier.Attempt
	Accepted    time.Time
	// Origin names what this was moved from, which its fields cannot: two messages may be equal.
	// It is the row's Seq in a dead letter, and a hash of the format 1 record's id in a row.
	Origin int64
}

// Encode returns c as Data. The lastError is kept beside it, and given to Decode.
func (c *Content) Encode(lastError string) []byte {
	size := 48 + len(c.Body) + len(c.ID) + len(c.Subject) + len(c.Traceparent) + len(c.Tenant) + len(c.OrderKey) +
		16*len(c.History) + MapBytes(c.Recipient) + MapBytes(c.Headers) + 3*(len(c.Recipient)+len(c.Headers))
	b := AppendString(append(make([]byte, 0, size), Format), c.Body)
	b = AppendString(AppendString(AppendString(b, c.ID), c.Subject), c.Traceparent)
	b = AppendHistory(appendMap(appendMap(b, c.Recipient), c.Headers), c.History, lastError)
	b = AppendTime(AppendString(AppendString(b, c.Tenant), c.OrderKey), c.Accepted)
	if c.Origin != 0 {
		b = AppendNumber(b, c.Origin)
	}
	return Seal(b)
}

// Decode fills in a zero Content, whose Body then shares data. If data is
// damaged, it leaves c zero and reports false.
func (c *Content) Decode(data []byte, lastError string) bool {
	format, fields, ok := unseal(data)
	size, n := binary.Uvarint(fields)
	if !ok || n <= 0 || size > uint64(len(fields)-n) {
		return false
	}
	end := n + int(size)
	if size > 0 {
		c.Body = fields[n:end:end]
	}
	r := Reader{format: format, rest: string(fields[end:])}
	c.ID, c.Subject, c.Traceparent = r.Text(), r.Text(), r.Text()
	c.Recipient, c.Headers = r.pairs(), r.pairs()
	c.History = r.History(lastError)
	if format > 1 {
		c.Tenant, c.OrderKey, c.Accepted = r.Text(), r.Text(), r.Time()
		if r.More() {
			c.Origin = r.Number()
		}
	}
	if r.Failed() || r.More() {
		*c = Content{}
		return false
	}
	return true
}

// MapBytes is the length of m's keys and values together.
func MapBytes(m map[string]string) int {
	size := 0
	for key, value := range m {
		size += len(key) + len(value)
	}
	return size
}

// Sound reports whether data has a known format and a matching checksum.
func Sound(data []byte) bool {
	_, _, ok := unseal(data)
	return ok
}
