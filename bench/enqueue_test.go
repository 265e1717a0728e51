package main

import (
	"context"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

// BenchmarkEnqueue compares the outbox with Park on the same kind of store.
func BenchmarkEnqueue(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, _ *scope, server backend) { enqueues(b, server, 6400) })
}

func enqueues(b *testing.B, server backend, calls int) {
	calls = scaled(calls)
	body := text(bodyBytes)
	enqueue := func(s *scope, p *parsec.Parsec) func(int) {
		return func(int) { must(p.Enqueue(s.ctx, topic, sink.Message{Body: body})) }
	}
	againstPark := func(name string, measured func(*scope, *fixture) load) {
		sub(b, name, func(b *testing.B, s *scope) {
			f := newFixture(s, server(s), nil)
			park := parker(s, f.queue)
			compare(b, measured(s, f), load{calls: calls, goroutines: writers, op: func(int) { park(body) }})
			expect("messages sent or in the outbox", int(f.sent.Load())+f.waiting(s), rounds*calls)
			expect("items parked", depth(s, f.dlq), rounds*calls)
		})
	}
	working := func(s *scope, f *fixture) func(int) {
		return enqueue(s, f.start(s, parsec.Options{Sinks: []sink.Sink{f.counter()}}))
	}

	againstPark("no-workers", func(s *scope, f *fixture) load {
		return load{calls: calls, goroutines: writers, op: enqueue(s, f.parsec)}
	})
	againstPark("workers", func(s *scope, f *fixture) load {
		return load{calls: calls, goroutines: writers, op: working(s, f), after: func() { f.awaitEmptyOutbox(s) }}
	})
	againstPark("delivered", func(s *scope, f *fixture) load {
		put := working(s, f)
		return load{calls: 1, items: calls, after: func() { f.awaitEmptyOutbox(s) }, op: func(round int) {
			share(calls, writers, put)
			s.await("delivery", func() bool { return f.sent.Load() >= int64((round+1)*calls) })
		}}
	})

	// From the call of Enqueue to that of the sink, beside a lone Park.
	sub(b, "idle", func(b *testing.B, s *scope) {
		arrived := make(chan time.Time, 1)
		st := server(s).open(s)
		p := st.start(s, parsec.Options{Sinks: []sink.Sink{sink.Func(topic, func(context.Context, sink.Message) error {
			arrived <- time.Now()
			return nil
		})}})
		put, park := enqueue(s, p), parker(s, p.DLQ())
		var latencies, base []time.Duration
		for range scaled(300) {
			began := time.Now()
			put(0)
			s.await("delivery", func() bool { return len(arrived) > 0 })
			latencies = append(latencies, (<-arrived).Sub(began))
			st.awaitEmptyOutbox(s)

			began = time.Now()
			park(body)
			base = append(base, time.Since(began))
			time.Sleep(2 * time.Millisecond) // so that the workers are asleep again
		}
		b.ReportMetric(percentile(latencies, 50), "p50-µs")
		b.ReportMetric(percentile(latencies, 99), "p99-µs")
		b.ReportMetric(percentile(base, 50), "base-p50-µs")
		b.ReportMetric(percentile(base, 50)/percentile(latencies, 50), "ratio")
	})
}
