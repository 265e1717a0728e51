package memdlq

import (
	"bytes"
	"context"
	"iter"
	"sync"

	"github.com/tidwall/btree"

	"github.com/parsec/parsec/internal/kvoutbox"
	"github.com/parsec/parsec/outbox"
)

var _ outbox.Opener = (*Store)(nil)

// Outbox opens the outbox beside the store. Every call gives a view of the same
// rows, also after an earlier view was closed. The outbox never trims, and has
// this store's explicit capacity or else the default.
func (s *Store) Outbox(ctx context.Context) (outbox.Store, error) {
	d, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outbox == nil {
		if d.outbox, err = kvoutbox.Load(ctx, newTables()); err != nil {
			return nil, err
		}
	}
	config := s.config
	config.MaxLen = 0
	stats := outbox.Stats{Backend: "memory", Location: d.location + " (outbox)", Identity: d.identity + ":outbox", Capacity: config.retention().Capacity}
	return d.outbox.Open(kvoutbox.Owner{
		Describe: func() outbox.Stats { return stats },
		Release:  func() error { return nil },
	}), nil
}

// tables is the outbox's storage, and also its only transaction.
type tables struct {
	mu    sync.RWMutex
	trees [kvoutbox.TableCount]*btree.BTreeG[pair]
	// A hint remembers where the last write was, which is usually near the next.
	hints [kvoutbox.TableCount]btree.PathHint
}

type pair struct{ key, value []byte }

func newTables() *tables {
	t := &tables{}
	for i := range t.trees {
		t.trees[i] = btree.NewBTreeGOptions(func(a, b pair) bool { return bytes.Compare(a.key, b.key) < 0 }, btree.Options{NoLocks: true, Degree: 16})
	}
	return t
}

func (t *tables) View(_ context.Context, read func(kvoutbox.Tx)) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	read(t)
	return nil
}

func (t *tables) Update(_ context.Context, _ int, write func(kvoutbox.Tx) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return write(t)
}

func (t *tables) Get(table kvoutbox.Table, key []byte) []byte {
	p, _ := t.trees[table].Get(pair{key: key})
	return p.value
}

func (t *tables) Put(table kvoutbox.Table, key, value []byte) {
	t.trees[table].SetHint(pair{key, value}, &t.hints[table])
}

func (t *tables) Delete(table kvoutbox.Table, key []byte) {
	t.trees[table].DeleteHint(pair{key: key}, &t.hints[table])
}

func (t *tables) Ascend(table kvoutbox.Table, from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		t.trees[table].Ascend(pair{key: from}, func(p pair) bool { return bytes.Compare(p.key, to) < 0 && yield(p.key, p.value) })
	}
}

func (t *tables) Descend(table kvoutbox.Table, from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		t.trees[table].Descend(pair{key: to}, func(p pair) bool {
			return bytes.Equal(p.key, to) || bytes.Compare(p.key, from) >= 0 && yield(p.key, p.value)
		})
	}
}

// Reserve always succeeds, since only a Room bounds an outbox in memory.
func (t *tables) Reserve(kvoutbox.Purpose, int, int) error { return nil }
