// Package inventory recognises what a store already holds, whatever ids it gave,
// so that a copy can be run again.
package inventory

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/sink"
)

// Fingerprint stands for something that is stored.
type Fingerprint [16]byte

// Compare orders fingerprints bytewise.
func (f Fingerprint) Compare(other Fingerprint) int { return bytes.Compare(f[:], other[:]) }

// Of hashes a sink, a time and a message. It leaves out the attempts, which grow
// while a message waits.
func Of(sinkName string, at time.Time, m *sink.Message) Fingerprint {
	b := binary.AppendVarint(record.AppendString(make([]byte, 0, 512), sinkName), at.UnixMicro())
	b = record.AppendString(record.AppendString(b, m.ID), m.Subject)
	for _, pairs := range [...]map[string]string{m.Recipient, m.Headers} {
		if b = record.AppendNumber(b, len(pairs)); len(pairs) > 0 {
			for _, key := range slices.Sorted(maps.Keys(pairs)) {
				b = record.AppendString(record.AppendString(b, key), pairs[key])
			}
		}
	}
	if m.Tenant != "" || m.OrderKey != "" {
		b = record.AppendString(record.AppendString(b, m.Tenant), m.OrderKey)
	}
	return sum(b, m.Body)
}

// OfDamaged is Of for stored bytes that cannot be decoded.
func OfDamaged(sinkName string, raw []byte) Fingerprint {
	return sum(record.AppendString(nil, sinkName), raw)
}

func sum(fields, content []byte) Fingerprint {
	hash := sha256.Sum256(content)
	hash = sha256.Sum256(append(fields, hash[:]...))
	return Fingerprint(hash[:])
}

// List is what a store holds, with a value for each. Things that look alike are
// counted, never merged. The zero value is empty.
type List[T any] struct {
	entries []entry[T]
	// claimed counts, at the first of each run of equal fingerprints, how many
	// of them have been matched. It is nil until the entries are sorted.
	claimed []int32
}

type entry[T any] struct {
	value       T
	fingerprint Fingerprint
	order       int32
}

// Grow makes room for n more.
func (l *List[T]) Grow(n int64) { l.entries = slices.Grow(l.entries, int(n)) }

// Add must not be called after Claim.
func (l *List[T]) Add(f Fingerprint, value T) {
	l.entries = append(l.entries, entry[T]{value, f, int32(len(l.entries))})
}

// Len is the number that were added.
func (l *List[T]) Len() int64 { return int64(len(l.entries)) }

// Claim finds the first entry with a fingerprint that no earlier call has
// claimed. An empty list does not ask for the fingerprint.
func (l *List[T]) Claim(fingerprint func() Fingerprint) (value T, found bool) {
	if len(l.entries) == 0 {
		return value, false
	}
	if l.claimed == nil {
		slices.SortFunc(l.entries, func(a, b entry[T]) int {
			return cmp.Or(a.fingerprint.Compare(b.fingerprint), cmp.Compare(a.order, b.order))
		})
		l.claimed = make([]int32, len(l.entries))
	}
	want := fingerprint()
	first, found := slices.BinarySearchFunc(l.entries, want, func(e entry[T], want Fingerprint) int { return e.fingerprint.Compare(want) })
	if !found {
		return value, false
	}
	next := first + int(l.claimed[first])
	if next == len(l.entries) || l.entries[next].fingerprint != want {
		return value, false
	}
	l.claimed[first]++
	return l.entries[next].value, true
}
