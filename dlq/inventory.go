package dlq

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/parsec/parsec/internal/record"
)

// fingerprint identifies an item whatever id a store gave it.
type fingerprint [16]byte

// fingerprintOf hashes the sink, time and message. It leaves out the attempts,
// which grow while an item waits in an outbox.
func fingerprintOf(item *Item) fingerprint {
	b := record.AppendString(make([]byte, 0, 512), item.Sink)
	content := item.Raw
	if !item.Damaged {
		content = item.Body
		b = binary.AppendVarint(b, item.At.UnixMicro())
		b = record.AppendString(record.AppendString(b, item.Message.ID), item.Subject)
		for _, m := range [...]map[string]string{item.Recipient, item.Headers} {
			if b = binary.AppendUvarint(b, uint64(len(m))); len(m) > 0 {
				for _, key := range slices.Sorted(maps.Keys(m)) {
					b = record.AppendString(record.AppendString(b, key), m[key])
				}
			}
		}
		if item.Tenant != "" || item.OrderKey != "" {
			b = record.AppendString(record.AppendString(b, item.Tenant), item.OrderKey)
		}
	}
	sum := sha256.Sum256(content)
	sum = sha256.Sum256(append(b, sum[:]...))
	return fingerprint(sum[:])
}

// lineageKey is the same for the entries of one lineage of a source.
func lineageKey(item *Item) fingerprint {
	sum := sha256.Sum256([]byte(item.Sink + " " + cmp.Or(item.ReplayOf, item.ID)))
	return fingerprint(sum[:])
}

// inventory is what a queue holds, in about 50 bytes an item. Items that look
// alike are counted, never merged.
type inventory struct {
	items []storedItem // by fingerprint
	// claimed counts, at the first of each run of equal fingerprints, how many
	// of them have been matched.
	claimed []int32
}

type storedItem struct {
	fingerprint fingerprint
	id, root    ID
}

func (q *Queue) inventory(ctx context.Context, stats Stats) (*inventory, error) {
	var total int64
	for _, s := range stats.Sinks {
		total += s.Count
	}
	items := make([]storedItem, 0, total)
	for _, s := range stats.Sinks {
		for r, err := range q.records(ctx, ScanRequest{Sink: s.Name}) {
			if err != nil {
				return nil, err
			}
			item := r.item()
			items = append(items, storedItem{fingerprintOf(&item), r.ID, r.Root()})
		}
	}
	slices.SortFunc(items, func(a, b storedItem) int {
		return cmp.Or(bytes.Compare(a.fingerprint[:], b.fingerprint[:]), a.id.Compare(b.id))
	})
	return &inventory{items: items, claimed: make([]int32, len(items))}, nil
}

// claim finds a stored copy of item that no earlier item has claimed.
func (inv *inventory) claim(item *Item) (storedItem, bool) {
	if len(inv.items) == 0 {
		return storedItem{}, false
	}
	want := fingerprintOf(item)
	first, found := slices.BinarySearchFunc(inv.items, want, func(s storedItem, want fingerprint) int {
		return bytes.Compare(s.fingerprint[:], want[:])
	})
	if !found {
		return storedItem{}, false
	}
	next := first + int(inv.claimed[first])
	if next == len(inv.items) || inv.items[next].fingerprint != want {
		return storedItem{}, false
	}
	inv.claimed[first]++
	return inv.items[next], true
}

func (inv *inventory) reset() { clear(inv.claimed) }
