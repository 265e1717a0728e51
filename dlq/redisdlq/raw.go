package redisdlq

import (
	"io"
	"slices"
	"strconv"
)

// rawReply takes an undecoded list of entries from go-redis. The records will
// point into it, so it aims to be made once, at its final size.
type rawReply struct {
	data []byte
	// entryBytes is the likely size of an entry.
	entryBytes int
}

func (r *rawReply) Write(p []byte) (int, error) {
	if r.data == nil && len(p) > 1 && p[0] == '*' {
		entries, _ := strconv.Atoi(string(p[1:]))
		r.data = make([]byte, 0, 16+max(entries, 0)*(r.entryBytes+r.entryBytes/32+1))
	}
	r.data = append(r.data, p...)
	return len(p), nil
}

// ReadFrom spares io.CopyN, which go-redis calls for each value, a buffer of its own.
func (r *rawReply) ReadFrom(from io.Reader) (int64, error) {
	value, ok := from.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{r}, from)
	}
	start, size := len(r.data), int(value.N)
	r.data = slices.Grow(r.data, size)[:start+size]
	n, err := io.ReadFull(value, r.data[start:])
	return int64(n), err
}
