package dlq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
)

// batchBytes bounds the data in one call of the store, unless one record is larger.
const batchBytes = 4 << 20

// once makes one call of the store, within the time limit.
func (q *Queue) once(ctx context.Context, action string, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, q.opts.StoreTimeout)
	defer cancel()
	err := call(limited)
	switch {
	case err == nil:
		return nil
	case errcode.Of(err) == errcode.Overflow:
		return err
	case ctx.Err() == nil && limited.Err() != nil && !errors.Is(err, context.DeadlineExceeded):
		return errcode.Unavailable.Errorf("%s: gave up after %s: %w", action, q.opts.StoreTimeout, err)
	case ctx.Err() == nil && limited.Err() != nil:
		return errcode.Unavailable.Errorf("%s: the store did not answer within %s: %w", action, q.opts.StoreTimeout, err)
	}
	return errcode.Unavailable.Default(fmt.Errorf("%s: %w", action, err))
}

// persist repeats a write until it succeeds, is plainly refused, or runs out of time.
func (q *Queue) persist(ctx context.Context, action string, call func(context.Context) error) error {
	return q.once(ctx, action, func(ctx context.Context) error { return work.Retry(ctx, call) })
}

func (q *Queue) add(ctx context.Context, req AddRequest) ([]ID, error) {
	keys := &q.state(req.Sink).keys
	req.Key = keys.take()
	defer keys.put(req.Key)
	return q.addUnderKey(ctx, req)
}

func (q *Queue) addUnderKey(ctx context.Context, req AddRequest) (ids []ID, err error) {
	err = q.persist(ctx, "storing items", func(ctx context.Context) (err error) {
		ids, err = q.store.Add(ctx, req)
		return err
	})
	switch {
	case err == nil && len(ids) != len(req.Records):
		return nil, errcode.Unavailable.Errorf("storing items: the store returned %d ids for %d records", len(ids), len(req.Records))
	case err != nil && errcode.Of(err) != errcode.Overflow:
		return nil, err // ids that come with any other error cannot be trusted
	}
	return ids, err
}

// settle and remove finish what a caller began, so they are not cancelled with it.
func (q *Queue) settle(sinkName, holder string, changes []Change) (lost []ID, err error) {
	for chunk := range slices.Chunk(changes, MaxBatch) {
		err := q.persist(q.detached, "settling leases", func(ctx context.Context) error {
			ids, err := q.store.Settle(ctx, SettleRequest{Sink: sinkName, Holder: holder, Changes: chunk})
			if err == nil {
				lost = append(lost, ids...)
			}
			return err
		})
		if err != nil {
			return lost, err
		}
	}
	return lost, nil
}

func (q *Queue) remove(sinkName string, ids, lineages []ID) error {
	for len(ids)+len(lineages) > 0 {
		n := min(len(ids), MaxBatch)
		m := min(len(lineages), MaxBatch-n)
		req := RemoveRequest{Sink: sinkName, IDs: ids[:n], Lineages: lineages[:m]}
		if err := q.persist(q.detached, "removing items", func(ctx context.Context) error { return q.store.Remove(ctx, req) }); err != nil {
			return err
		}
		if m > 0 && q.opts.OnRemove != nil {
			q.opts.OnRemove(sinkName, lineages[:m])
		}
		ids, lineages = ids[n:], lineages[m:]
	}
	return nil
}

func (q *Queue) stat(ctx context.Context, sinkName string) (stats Stats, err error) {
	err = q.once(ctx, "reading the store's status", func(ctx context.Context) (err error) {
		stats, err = q.store.Stat(ctx, sinkName)
		return err
	})
	return stats, err
}

func (q *Queue) get(ctx context.Context, ids ...ID) (entries []Entry, err error) {
	err = q.once(ctx, "reading items", func(ctx context.Context) (err error) {
		entries, err = q.store.Get(ctx, ids)
		return err
	})
	return entries, err
}

// entry returns the record with the id that a user gave.
func (q *Queue) entry(ctx context.Context, id string) (Entry, error) {
	parsed, err := ParseID(id)
	if err != nil {
		return Entry{}, err
	}
	entries, err := q.get(ctx, parsed)
	if err != nil {
		return Entry{}, err
	}
	if len(entries) == 0 {
		return Entry{}, errNotFound(parsed)
	}
	return entries[0], nil
}

func errNotFound(id ID) error {
	return errcode.NotFound.Errorf("no item has the id %s; it may have been replayed or discarded", id)
}

// keyPool lends one sink's idempotency keys, one to each Add in flight.
// Reusing writers keeps the keys that the store must remember as few as the concurrent writes.
type keyPool struct {
	mu   sync.Mutex
	idle []Key
}

func (p *keyPool) take() Key {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return Key{Writer: rand.Text(), Seq: 1}
	}
	key := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	key.Seq++
	return key
}

func (p *keyPool) put(key Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, key)
}
