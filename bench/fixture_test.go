package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

var scale = flag.Float64("scale", 1, "multiply the benchmarks' item counts and work by this")

// scaled applies -scale, leaving enough for every round to do something.
func scaled(n int) int { return max(int(float64(n)**scale), 2*rounds) }

// kind is a store that benchmarks run on.
type kind struct {
	name  string
	start func(*scope) backend
}

func fourStores() []kind {
	return []kind{{"memory", startMemory}, {"bolt", startBolt}, {"redis", startRedis}, {"postgres", startPostgres}}
}

// on runs f on a new server of each kind.
func on(b *testing.B, kinds []kind, f func(b *testing.B, s *scope, server backend)) {
	for _, k := range kinds {
		sub(b, k.name, func(b *testing.B, s *scope) { f(b, s, k.start(s)) })
	}
}

// sub runs a sub-benchmark in a scope of its own.
func sub(b *testing.B, name string, f func(*testing.B, *scope)) {
	b.Run(name, func(b *testing.B) {
		scoped(b, func(s *scope) { f(b, s) })
		b.ReportMetric(0, "ns/op") // it would count the set-up
	})
}

func startMemory(*scope) backend {
	return func(*scope) place { return memoryPlace{} }
}

type memoryPlace struct{}

func (memoryPlace) url() string             { return "memory:" }
func (memoryPlace) analyze()                {}
func (memoryPlace) open(s *scope) stores    { return withOutbox(s, must(memdlq.New())) }
func (memoryPlace) plain(*scope, int) plain { return new(plainSlice) }

func (memoryPlace) bytes() int64 {
	runtime.GC()
	return heapBytes()
}

// roomy is a place with its capacity raised, since by default the last tenth
// of a million is kept for small tenants.
type roomy struct{ place }

func (r roomy) open(s *scope) stores {
	const capacity = 10 * million
	switch at := r.place.(type) {
	case memoryPlace:
		return withOutbox(s, must(memdlq.New(memdlq.WithCapacity(capacity))))
	case redisPlace:
		return withOutbox(s, must(redisdlq.OpenURL(s.ctx, fmt.Sprint(at.address, "?capacity=", capacity))))
	default:
		return at.open(s)
	}
}

// plainSlice keeps a copy of each body.
type plainSlice struct {
	mu     sync.Mutex
	bodies [][]byte
}

func (p *plainSlice) write(bodies [][]byte) {
	for _, body := range bodies {
		body = slices.Clone(body)
		p.mu.Lock()
		p.bodies = append(p.bodies, body)
		p.mu.Unlock()
	}
}

func (p *plainSlice) count() int { return len(p.bodies) }

// fixture is Parsec on one place, with no workers.
type fixture struct {
	*scope
	place
	stores
	parsec *parsec.Parsec
	queue  *dlq.Queue
	// sent counts the calls of the sink, which does nothing else.
	sent atomic.Int64
	made int
}

// newFixture registers the given sink or, if it is nil, the one that counts.
func newFixture(s *scope, at place, target sink.Sink) *fixture {
	f := &fixture{scope: s, place: at, stores: at.open(s)}
	if target == nil {
		target = f.counter()
	}
	f.parsec = f.start(s, parsec.Options{Sinks: []sink.Sink{target}, NoWorkers: true})
	f.queue = f.parsec.DLQ()
	return f
}

func (f *fixture) counter() sink.Sink {
	return sink.Func(topic, func(context.Context, sink.Message) error {
		f.sent.Add(1)
		return nil
	})
}

// faults is how many causes the items of a filled store have.
const faults = 3

// fault returns the i-th item's error, whose ids, ports and addresses are its own.
func fault(i int) string {
	switch i % faults {
	case 0:
		return fmt.Sprintf("webhook: 503 Service Unavailable: request %08x-41d2-4c7a-9b1e-%012x failed", uint32(i)*2654435761, i)
	case 1:
		return fmt.Sprintf("webhook: read tcp 10.0.%d.%d:%d->10.1.0.7:443: connection reset by peer", i>>8&255, i&255, 32768+i%28000)
	default:
		return fmt.Sprintf("smtp send: 451 4.3.0 mailbox user%d@example.com is busy, queued as %d", i, 7000000+i)
	}
}

// fill tops the DLQ up to n items, so that benchmarks can share it. It makes real
// records in memory, and adds them in full batches.
func (f *fixture) fill(n int) {
	missing := n - depth(f.scope, f.dlq)
	if missing <= 0 {
		return
	}
	body, key := text(bodyBytes), dlq.Key{Writer: rand.Text()}
	for ; missing > 0; missing -= dlq.MaxBatch {
		within(f.ctx, func(s *scope) {
			scratch, request := newFixture(s, memoryPlace{}, nil), dlq.AddRequest{Sink: topic}
			for range min(missing, dlq.MaxBatch) {
				f.made++
				must(scratch.queue.Park(f.ctx, topic, sink.Message{Subject: fmt.Sprint("Order ", f.made), Body: body}, exhausted(maxAttempts, fault(f.made))))
			}
			scan(s, scratch.dlq, func(r dlq.Record) { request.Records = append(request.Records, r) })
			key.Seq++
			request.Key = key
			must(f.dlq.Add(f.ctx, request))
		})
	}
	expect("items after filling", depth(f.scope, f.dlq), n)
	f.analyze()
}

// fillOutbox tops the outbox up to n messages.
func (f *fixture) fillOutbox(n int) {
	enqueueMany(f.scope, f.parsec, n-f.waiting(f.scope), func(int) sink.Message { return sink.Message{} })
	f.analyze()
}

// enqueueMany gives each message a body, and enqueues them in full batches.
func enqueueMany(s *scope, p *parsec.Parsec, n int, message func(i int) sink.Message, opts ...parsec.EnqueueOption) {
	body := text(bodyBytes)
	for from := 0; from < n; from += outbox.MaxBatch {
		batch := make([]sink.Message, min(n-from, outbox.MaxBatch))
		for i := range batch {
			batch[i] = message(from + i)
			batch[i].Body = body
		}
		must(p.EnqueueMany(s.ctx, topic, batch, opts...))
	}
}

// scan is the store's plain read of every record.
func scan(s *scope, store dlq.Store, each func(dlq.Record)) {
	request := dlq.ScanRequest{Sink: topic, Limit: dlq.MaxBatch, MaxBytes: 16 << 20}
	for {
		records, more, err := store.Scan(s.ctx, request)
		check(err)
		for _, r := range records {
			each(r)
			request.After = r.ID
		}
		if !more {
			return
		}
	}
}

// sample returns the ids of n items, spread evenly through the queue.
func (f *fixture) sample(n int) (ids []string) {
	i, stride := 0, depth(f.scope, f.dlq)/n
	scan(f.scope, f.dlq, func(r dlq.Record) {
		if i++; i%stride == 0 && len(ids) < n {
			ids = append(ids, r.ID.String())
		}
	})
	expect("ids sampled", len(ids), n)
	return ids
}

func everything() dlq.Bulk { return dlq.Bulk{Sink: topic, All: true, Rate: dlq.Unlimited} }

// lineCounter is a writer that keeps only the number of lines.
type lineCounter int

func (c *lineCounter) Write(p []byte) (int, error) {
	*c += lineCounter(bytes.Count(p, []byte{'\n'}))
	return len(p), nil
}
