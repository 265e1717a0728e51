// Package batch is group commit: concurrent callers share one flush, and no
// caller waits for a timer.
package batch

import (
	"context"
	"runtime"
	"slices"
	"sync"
)

// Group coalesces the items of concurrent calls to Do. One flush runs at a time.
type Group[T any] struct {
	maxItems, maxBytes int
	flush              func(context.Context, []*T)

	mu       sync.Mutex
	flushing bool
	waiting  []*batch[T]
	idle     sync.Cond
}

type batch[T any] struct {
	items []*T // nil where a caller has left
	bytes int
	taken bool
	done  chan struct{}
	// callers counts those that are still in Do.
	callers sync.WaitGroup
}

// New returns a Group whose batches hold up to maxItems items and, unless one
// item is larger, maxBytes. The flush function writes each result into its
// item, and must bound its own time. Its context is the caller's when that
// caller is alone, and otherwise never ends.
func New[T any](maxItems, maxBytes int, flush func(context.Context, []*T)) *Group[T] {
	g := &Group[T]{maxItems: maxItems, maxBytes: maxBytes, flush: flush}
	g.idle.L = &g.mu
	return g
}

// Do returns nil once item has been flushed. A caller that finds the group
// idle flushes at once; whatever arrives meanwhile goes into the next flush.
// If ctx ends first, Do returns its error: the item may yet be flushed, so the
// caller must not touch it again.
func (g *Group[T]) Do(ctx context.Context, item *T, size int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	g.mu.Lock()
	if !g.flushing {
		g.flushing = true
		g.mu.Unlock()
		defer g.handOver()
		g.flush(ctx, []*T{item})
		return nil
	}
	b := g.open(size)
	slot := len(b.items)
	b.items = append(b.items, item)
	b.bytes += size
	b.callers.Add(1)
	defer b.callers.Done()
	g.mu.Unlock()

	select {
	case <-b.done:
		return nil
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		if !b.taken {
			b.items[slot] = nil
		}
		return ctx.Err()
	}
}

// Wait returns when no flush is running or waiting.
func (g *Group[T]) Wait() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.flushing {
		g.idle.Wait()
	}
}

// open returns the waiting batch that has room for size more bytes.
func (g *Group[T]) open(size int) *batch[T] {
	if n := len(g.waiting); n > 0 {
		if b := g.waiting[n-1]; len(b.items) < g.maxItems && b.bytes+size <= g.maxBytes {
			return b
		}
	}
	b := &batch[T]{items: make([]*T, 0, min(g.maxItems, 64)), done: make(chan struct{})}
	g.waiting = append(g.waiting, b)
	return b
}

// handOver lets the first caller return, leaving what queued behind it to a
// goroutine that lives until nothing waits.
func (g *Group[T]) handOver() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.rest() {
		go g.drain()
	}
}

// rest makes the group idle if nothing waits.
func (g *Group[T]) rest() bool {
	if len(g.waiting) > 0 {
		return false
	}
	g.flushing = false
	g.idle.Broadcast()
	return true
}

func (g *Group[T]) drain() {
	for {
		runtime.Gosched() // for the caller that was woken last
		g.mu.Lock()
		if g.rest() {
			g.mu.Unlock()
			return
		}
		b := g.waiting[0]
		g.waiting = slices.Delete(g.waiting, 0, 1)
		b.taken = true
		g.mu.Unlock()

		if items := slices.DeleteFunc(b.items, func(item *T) bool { return item == nil }); len(items) > 0 {
			g.flush(context.Background(), items)
		}
		close(b.done)
		// Callers often come straight back. Letting them all wake, so that they
		// join the next batch, halves the number of flushes.
		b.callers.Wait()
	}
}
