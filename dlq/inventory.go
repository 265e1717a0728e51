package dlq

import (
	"cmp"
	"context"
	"crypto/sha256"

	"github.com/parsec/parsec/internal/inventory"
)

// fingerprint identifies an item whatever id a store gave it.
func (it *Item) fingerprint() inventory.Fingerprint {
	if it.Damaged {
		return inventory.OfDamaged(it.Sink, it.Raw)
	}
	return inventory.Of(it.Sink, it.At, &it.Message)
}

// lineageKey is the same for the entries of one lineage of a source.
type lineageKey = inventory.Fingerprint

func (it *Item) lineageKey() lineageKey {
	sum := sha256.Sum256([]byte(it.Sink + " " + cmp.Or(it.ReplayOf, it.ID)))
	return lineageKey(sum[:])
}

// storedItem is where a queue has an item.
type storedItem struct{ id, root ID }

// inventory lists what the queue holds, in about 60 bytes an item.
func (q *Queue) inventory(ctx context.Context, stats Stats) (list inventory.List[storedItem], _ error) {
	var total int64
	for _, s := range stats.Sinks {
		total += s.Count
	}
	list.Grow(total)
	for _, s := range stats.Sinks {
		for r, err := range q.records(ctx, ScanRequest{Sink: s.Name}) {
			if err != nil {
				return list, err
			}
			item := r.item()
			list.Add(item.fingerprint(), storedItem{r.ID, r.Root()})
		}
	}
	return list, nil
}
