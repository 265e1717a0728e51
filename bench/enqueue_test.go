package main

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

// BenchmarkEnqueue compares the outbox with Park on the same kind of store, and
// each form of message with one plain write.
func BenchmarkEnqueue(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, _ *scope, server backend) {
		enqueues(b, server, 6400)
		for _, fo := range forms() {
			sub(b, fo.name, func(b *testing.B, s *scope) { fo.enqueueAndDeliver(b, s, server) })
		}
	})
}

// form is a kind of message, and how many of them are enqueued in a round.
type form struct {
	name                    string
	size, goroutines, calls int
	// Zero tenants or keys mean none.
	tenants, keys int
	// sendTime gives each message one that is a second away.
	sendTime bool
	sink     parsec.SinkOptions
}

func forms() []form {
	return []form{
		{name: "16B", size: 16, goroutines: writers, calls: 4000},
		{name: "256B", size: bodyBytes, goroutines: writers, calls: 4000},
		{name: "64KiB", size: 64 << 10, goroutines: writers, calls: 256},
		{name: "4MiB", size: 4 << 20, goroutines: 4, calls: 10},
		{name: "lone", size: bodyBytes, goroutines: 1, calls: 200},
		{name: "1000-tenants", size: bodyBytes, goroutines: writers, calls: 4000, tenants: 1000},
		{name: "100000-tenants", size: bodyBytes, goroutines: writers, calls: 20_000, tenants: 100_000},
		{name: "1000-keys", size: bodyBytes, goroutines: writers, calls: 4000, keys: 1000},
		{name: "send-time", size: bodyBytes, goroutines: writers, calls: 4000, sendTime: true},
		{name: "unique", size: bodyBytes, goroutines: writers, calls: 4000, sink: parsec.SinkOptions{UniqueFor: time.Hour}},
	}
}

// load calls enqueue with each message, and with its send time or zero.
func (fo form) load(enqueue func(sink.Message, time.Time)) load {
	body := text(fo.size)
	return load{calls: scaled(fo.calls), goroutines: fo.goroutines, op: func(i int) {
		m, at := sink.Message{Body: body}, time.Time{}
		if fo.tenants > 0 {
			m.Tenant = fmt.Sprint("cus_", i%fo.tenants)
		}
		if fo.keys > 0 {
			m.OrderKey = fmt.Sprint("order-", i%fo.keys)
		}
		if fo.sendTime {
			at = time.Now().Add(time.Second)
		}
		enqueue(m, at)
	}}
}

func (fo form) start(f *fixture, workers bool) *parsec.Parsec {
	return f.start(f.scope, parsec.Options{
		Sinks: []sink.Sink{f.counter()}, PerSink: map[string]parsec.SinkOptions{topic: fo.sink}, NoWorkers: !workers,
	})
}

// inProcess enqueues through the library, and delivers nothing.
func (fo form) inProcess(f *fixture) load {
	p := fo.start(f, false)
	return fo.load(func(m sink.Message, at time.Time) { must(p.Enqueue(f.ctx, topic, m, parsec.At(at))) })
}

func (fo form) enqueueAndDeliver(b *testing.B, s *scope, server backend) {
	f, log, n := newFixture(s, server(s), nil), server(s).plain(s, fo.goroutines), rounds*scaled(fo.calls)
	compare(b, fo.inProcess(f), fo.load(func(m sink.Message, _ time.Time) { log.write([][]byte{m.Body}) }))
	expect("plain writes", log.count(), n)

	f.analyze()
	if fo.sendTime {
		time.Sleep(time.Second)
	}
	began := time.Now()
	fo.start(f, true)
	s.await("the backlog", func() bool { return f.sent.Load() >= int64(n) })
	f.awaitEmptyOutbox(s)
	b.ReportMetric(float64(n)/time.Since(began).Seconds(), "delivered/s")
	expect("messages sent", f.sent.Load(), n)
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
