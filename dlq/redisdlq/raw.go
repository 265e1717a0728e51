package redisdlq

import (
	"bytes"
	"io"
	"slices"

	"github.com/parsec/parsec/dlq"
)

// rawReply takes an undecoded reply from go-redis.
type rawReply struct {
	buf  []byte
	size int // how much of buf is filled
}

// extend returns room for n more bytes.
func (r *rawReply) extend(n int) []byte {
	if r.size += n; r.size > len(r.buf) {
		r.buf = slices.Grow(r.buf, r.size-len(r.buf))
		r.buf = r.buf[:cap(r.buf)]
	}
	return r.buf[r.size-n : r.size]
}

func (r *rawReply) Write(p []byte) (int, error) { return copy(r.extend(len(p)), p), nil }

// ReadFrom spares io.CopyN, which go-redis calls for each value, a buffer of its own.
func (r *rawReply) ReadFrom(from io.Reader) (int64, error) {
	value, ok := from.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{r}, from)
	}
	n, err := io.ReadFull(value.R, r.extend(int(value.N)))
	return int64(n), err
}

// records decodes a reply to XRANGE, unless it is an error. Their Data is all that
// is copied, so the reply can be used again.
func (r *rawReply) records(req *dlq.ScanRequest) (records []dlq.Record, ok bool) {
	if r.size == 0 || r.buf[0] != '*' {
		return nil, false
	}
	records = (&decoder{sink: req.Sink}).records(req.Room, r.buf[:r.size])
	parts := make([][]byte, len(records))
	for i := range records {
		parts[i] = records[i].Data
	}
	all := bytes.Join(parts, nil)
	for i, part := range parts {
		records[i].Data, all = all[:len(part):len(part)], all[len(part):]
	}
	return records, true
}
