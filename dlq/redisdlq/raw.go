package redisdlq

import (
	"io"
	"slices"
	"strconv"
)

// rawReply takes an undecoded list of entries from go-redis. The records will
// point into it, so it aims to be made once, at its final size.
type rawReply struct {
	buf  []byte
	size int // how much of buf is filled
	// entryBytes is the likely size of an entry.
	entryBytes int
}

// extend returns room for n more bytes.
func (r *rawReply) extend(n int) []byte {
	if r.size += n; r.size > len(r.buf) {
		r.buf = slices.Grow(r.buf, r.size-len(r.buf))
		r.buf = r.buf[:cap(r.buf)]
	}
	return r.buf[r.size-n : r.size]
}

func (r *rawReply) Write(p []byte) (int, error) {
	if r.buf == nil && len(p) > 1 && p[0] == '*' {
		entries, _ := strconv.Atoi(string(p[1:]))
		r.buf = make([]byte, 16+max(entries, 0)*(r.entryBytes+r.entryBytes/32+1))
	}
	return copy(r.extend(len(p)), p), nil
}

// ReadFrom spares io.CopyN, which go-redis calls for each value, a buffer of its own.
func (r *rawReply) ReadFrom(from io.Reader) (int64, error) {
	value, ok := from.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{r}, from)
	}
	n, err := io.ReadFull(value.R, r.extend(int(value.N)))
	return int64(n), err
}
