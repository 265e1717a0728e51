package dlq

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
)

// orderKey names the messages of one sink that must keep their order.
type orderKey struct{ tenant, key string }

// orderKeyOf returns m's key, if it has one. The result keeps no part of m alive.
func orderKeyOf(m *sink.Message, routes bool) (_ orderKey, ok bool) {
	if m.OrderKey == "" {
		return orderKey{}, false
	}
	return orderKey{strings.Clone(tenant.Of(m, routes)), strings.Clone(m.OrderKey)}, true
}

// entryRef is enough of a record to read it again in a batch of bounded size.
type entryRef struct {
	id, root ID
	size     int
}

func refOf(r *Record) entryRef { return entryRef{r.ID, r.Root(), len(r.Data)} }

func oldestLineageFirst(a, b entryRef) int { return cmp.Or(a.root.Compare(b.root), a.id.Compare(b.id)) }

// keyOrder lets a run take a lineage only after the older ones of its key. A
// lineage that is never done, because it failed, was skipped or was not selected,
// keeps the later ones waiting to the end of the run.
type keyOrder struct {
	mu sync.Mutex
	// next leads from a lineage that is not yet done to the next of its key.
	next map[ID]ID
	// waiting has the lineages that admit refuses, each with the entry that it
	// last refused, if any. Once its turn comes, that entry is put in ready.
	waiting map[ID]entryRef
	ready   []entryRef
	sending int
	changed work.Signal
}

func newKeyOrder() *keyOrder {
	return &keyOrder{next: map[ID]ID{}, waiting: map[ID]entryRef{}, changed: work.NewSignal()}
}

// addKey is given all the entries of one key, before the run begins. It sorts them.
func (o *keyOrder) addKey(entries []entryRef) {
	slices.SortFunc(entries, oldestLineageFirst)
	for i := 1; i < len(entries); i++ {
		if before, root := entries[i-1].root, entries[i].root; before != root {
			o.next[before], o.waiting[root] = root, entryRef{}
		}
	}
}

// waits reports whether a lineage is behind another.
func (o *keyOrder) waits(root ID) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, waits := o.waiting[root]
	return waits
}

// admit reports whether the run may take an entry now. If not, takeReady returns
// it when its turn comes.
func (o *keyOrder) admit(entry entryRef) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, waits := o.waiting[entry.root]
	if waits {
		o.waiting[entry.root] = entry
	}
	return !waits
}

// done gives the turn to the lineage that follows root.
func (o *keyOrder) done(root ID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	next, ok := o.next[root]
	if !ok {
		return
	}
	delete(o.next, root)
	if entry := o.waiting[next]; entry.id.IsZero() {
		delete(o.waiting, next)
	} else {
		o.ready = append(o.ready, entry) // it stays in waiting, so that it is taken once
	}
	o.changed.Send()
}

// addSending counts the replays in flight, any of which may make another ready.
func (o *keyOrder) addSending(n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sending += n; o.sending == 0 {
		o.changed.Send()
	}
}

// takeReady returns the refused entries whose turn has come.
func (o *keyOrder) takeReady() (ready []entryRef) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ready, o.ready = o.ready, nil
	slices.SortFunc(ready, oldestLineageFirst)
	return ready
}

// awaitReady waits until takeReady has something. It reports false if it never
// will, or if ctx ends.
func (o *keyOrder) awaitReady(ctx context.Context) bool {
	for {
		o.mu.Lock()
		ready, over := len(o.ready) > 0, o.sending == 0 || len(o.next) == 0
		o.mu.Unlock()
		if ready || over {
			return ready
		}
		select {
		case <-o.changed:
		case <-ctx.Done():
			return false
		}
	}
}

// inKeyOrder calls take with each batch of a source, less the records that must
// wait for their turn, and with those once it has come. If early is set, a
// lineage's turn ends as it is given to take, which must then keep the order itself.
func (run *bulkRun) inKeyOrder(ctx context.Context, source recordBatches, size int, early bool, take func([]Record) error) error {
	given := func(r *Record) {
		if early {
			run.order.done(r.Root())
		}
	}
	takeReady := func() error {
		for records, err := range run.q.reread(ctx, run.order.takeReady(), size) {
			if err != nil {
				return err
			}
			for i := range records {
				given(&records[i])
			}
			if err := take(records); err != nil {
				return err
			}
		}
		return nil
	}
	for records, err := range source {
		if err != nil {
			return err
		}
		admitted := records[:0]
		for i := range records {
			if r := &records[i]; run.order.admit(refOf(r)) {
				given(r)
				admitted = append(admitted, *r)
			}
		}
		if err := take(admitted); err != nil {
			return err
		}
		if err := takeReady(); err != nil {
			return err
		}
	}
	for run.order.awaitReady(ctx) {
		if err := takeReady(); err != nil {
			return err
		}
	}
	return nil
}
