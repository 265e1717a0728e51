package memdlq

import (
	"iter"
	"slices"

	"github.com/parsec/parsec/dlq"
)

// chunkSize bounds the pointers that one removal moves.
const chunkSize = 256

// log is records in id order, cut into chunks so that removal is cheap
// anywhere. No chunk is empty.
type log struct {
	chunks [][]*dlq.Record
	count  int64
}

func (l *log) first() *dlq.Record { return l.chunks[0][0] }

func (l *log) append(r *dlq.Record) {
	if n := len(l.chunks); n == 0 || len(l.chunks[n-1]) == chunkSize {
		l.chunks = append(l.chunks, nil)
	}
	tail := &l.chunks[len(l.chunks)-1]
	*tail = append(*tail, r)
	l.count++
}

// seek returns the place of the first record at or above id. Past the end, c is len(l.chunks).
func (l *log) seek(id dlq.ID) (c, i int, found bool) {
	c, _ = slices.BinarySearchFunc(l.chunks, id, func(chunk []*dlq.Record, id dlq.ID) int { return chunk[len(chunk)-1].ID.Compare(id) })
	if c < len(l.chunks) {
		i, found = slices.BinarySearchFunc(l.chunks[c], id, func(r *dlq.Record, id dlq.ID) int { return r.ID.Compare(id) })
	}
	return c, i, found
}

func (l *log) find(id dlq.ID) *dlq.Record {
	if c, i, found := l.seek(id); found {
		return l.chunks[c][i]
	}
	return nil
}

// remove returns the record that it removed, or nil.
func (l *log) remove(id dlq.ID) *dlq.Record {
	c, i, found := l.seek(id)
	if !found {
		return nil
	}
	r := l.chunks[c][i]
	l.count--
	switch chunk := slices.Delete(l.chunks[c], i, i+1); {
	case len(chunk) == 0:
		l.chunks = slices.Delete(l.chunks, c, c+1)
	case len(chunk) < cap(chunk)/4:
		l.chunks[c] = slices.Clone(chunk)
	default:
		l.chunks[c] = chunk
	}
	return r
}

// after yields the records above id, oldest first.
func (l *log) after(id dlq.ID) iter.Seq[*dlq.Record] {
	return func(yield func(*dlq.Record) bool) {
		c, i, found := l.seek(id)
		if found {
			i++
		}
		for ; c < len(l.chunks); c, i = c+1, 0 {
			for _, r := range l.chunks[c][i:] {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// before yields the records below id, or all for the zero id, newest first.
func (l *log) before(id dlq.ID) iter.Seq[*dlq.Record] {
	return func(yield func(*dlq.Record) bool) {
		end, i := len(l.chunks), 0
		if !id.IsZero() {
			end, i, _ = l.seek(id)
		}
		for c := min(end, len(l.chunks)-1); c >= 0; c-- {
			chunk := l.chunks[c]
			if c == end {
				chunk = chunk[:i]
			}
			for _, r := range slices.Backward(chunk) {
				if !yield(r) {
					return
				}
			}
		}
	}
}
