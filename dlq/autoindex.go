package dlq

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/parsec/parsec/sink"
)

// endpoint is a key from sink.Router, kept once however many items share it.
type endpoint = unique.Handle[string]

func endpointOf(ctx context.Context, router sink.Router, m *sink.Message) endpoint {
	if router == nil {
		return endpoint{}
	}
	return unique.Make(router.Endpoint(ctx, *m))
}

// replayIndex is what automatic replay remembers of one sink between rounds, so
// that a round reads only the new records and those that it sends. Others change
// the store meanwhile, so each choice is checked again under a lease.
type replayIndex struct {
	mu     sync.Mutex // held for a whole round
	policy Recovery
	// last is the newest record that has been read, and read is how many were.
	last ID
	read int64
	// candidates are in id order, and byLineage has the same ones.
	candidates []*candidate
	byLineage  map[ID]*candidate
	// keys has every entry with an order key, since any may hold back a candidate.
	keys map[orderKey]*keyEntries
	// probed is, for each endpoint, the entry whose probe last failed. The next
	// probe takes the one after, so a message that can never succeed does not hide
	// a recovery.
	probed map[endpoint]ID
}

// candidate is the newest entry of a lineage that the policy covers.
type candidate struct {
	entryRef
	expires  time.Time
	endpoint endpoint
	key      *keyEntries // nil if it has no order key
	// dropped is set once it is known that no round will take it.
	dropped bool
}

type keyEntries struct {
	entries []entryRef
	// checked is the number of records that had left the sink when the first
	// entry was last seen in the store, or -1.
	checked int64
}

// update reads the records that are new since the last round, or all of them
// if the policy has changed.
func (x *replayIndex) update(ctx context.Context, q *Queue, sinkName string, policy Recovery) error {
	if x.byLineage == nil || x.policy != policy {
		x.policy, x.last, x.read, x.candidates = policy, ID{}, 0, nil
		x.byLineage, x.keys = map[ID]*candidate{}, map[orderKey]*keyEntries{}
	}
	router := q.router(sinkName)
	for r, err := range q.records(ctx, ScanRequest{Sink: sinkName, After: x.last, Notes: true}) {
		if err != nil {
			return err
		}
		x.add(ctx, r, router)
	}
	now := time.Now()
	x.candidates = slices.DeleteFunc(x.candidates, func(c *candidate) bool {
		over := c.dropped || !now.Before(c.expires)
		if over && x.byLineage[c.root] == c {
			delete(x.byLineage, c.root)
		}
		return over
	})
	return nil
}

func (x *replayIndex) add(ctx context.Context, r *Record, router sink.Router) {
	x.last = r.ID
	x.read++
	if older := x.byLineage[r.Root()]; older != nil {
		older.dropped = true
	}
	item := r.item()
	var key *keyEntries
	if name, ok := orderKeyOf(&item.Message, router != nil); ok {
		if key = x.keys[name]; key == nil {
			key = &keyEntries{}
			x.keys[name] = key
		}
		key.entries, key.checked = append(key.entries, refOf(r)), -1
	}
	if !item.Damaged && x.policy.covers(r) {
		c := &candidate{entryRef: refOf(r), expires: x.policy.expires(r), endpoint: endpointOf(ctx, router, &item.Message), key: key}
		x.candidates, x.byLineage[c.root] = append(x.candidates, c), c
	}
}

// order adds the keys of the candidates to o. It first forgets the entries that
// would hold one back though they have left the store.
func (x *replayIndex) order(ctx context.Context, q *Queue, sinkName string, o *keyOrder) error {
	if len(x.keys) == 0 {
		return nil
	}
	stats, err := q.stat(ctx, sinkName)
	if err != nil {
		return err
	}
	count := stats.count(sinkName)
	if err := x.prune(ctx, q, count); err != nil {
		return err
	}
	left, added := max(x.read-count, 0), map[*keyEntries]bool{}
	for _, c := range x.candidates {
		if c.key == nil || added[c.key] {
			continue
		}
		if c.key.checked != left {
			if err := c.key.dropMissingFirst(ctx, q); err != nil {
				return err
			}
			c.key.checked = left
		}
		o.addKey(c.key.entries)
		added[c.key] = true
	}
	return nil
}

// dropMissingFirst forgets the oldest entries until one is in the store, or
// only one lineage is left.
func (k *keyEntries) dropMissingFirst(ctx context.Context, q *Queue) error {
	slices.SortFunc(k.entries, oldestLineageFirst)
	for ; len(k.entries) > 1 && k.entries[0].root != k.entries[len(k.entries)-1].root; k.entries = k.entries[1:] {
		if found, err := q.get(ctx, k.entries[0].id); err != nil || len(found) > 0 {
			return err
		}
	}
	return nil
}

// prune bounds the memory of keys by what the store holds, which is count
// records. It reads only when most of the entries are sure to be gone.
func (x *replayIndex) prune(ctx context.Context, q *Queue, count int64) error {
	var total int64
	for _, k := range x.keys {
		total += int64(len(k.entries))
	}
	if total <= 2*count+MaxBatch {
		return nil
	}
	var all []entryRef
	for _, k := range x.keys {
		all = append(all, k.entries...)
	}
	present := map[ID]bool{}
	for records, err := range q.reread(ctx, all, MaxBatch) {
		if err != nil {
			return err
		}
		for i := range records {
			present[records[i].ID] = true
		}
	}
	x.forget(func(e entryRef) bool { return !present[e.id] })
	return nil
}

func (x *replayIndex) forget(gone func(entryRef) bool) {
	maps.DeleteFunc(x.keys, func(_ orderKey, k *keyEntries) bool {
		k.entries = slices.DeleteFunc(k.entries, gone)
		return len(k.entries) == 0
	})
}
