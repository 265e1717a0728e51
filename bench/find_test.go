package main

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// findTenants is how many tenants the messages of BenchmarkFind have. Of 1,000
// messages, each then has a full page.
const findTenants = 20

func nthMessage(i int) sink.Message {
	return sink.Message{ID: fmt.Sprint("evt_", i), Tenant: fmt.Sprint("cus_", i%findTenants)}
}

// BenchmarkFind shows what it costs to look for a message, and to keep receipts.
// Each part has stores of its own, so that it can be run alone.
func BenchmarkFind(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, _ *scope, server backend) {
		size := max(scaled(million), 3000)
		sub(b, "waiting", func(b *testing.B, s *scope) { findWaiting(b, s, server, size) })
		sub(b, "receipts", func(b *testing.B, s *scope) { findReceipt(b, newFixture(s, server(s), nil), size) })
		sub(b, "parked", func(b *testing.B, s *scope) { findParked(b, newFixture(s, server(s), nil), size) })
		sub(b, "keeping", func(b *testing.B, _ *scope) { keepReceipts(b, server) })
	})
}

// findWaiting compares a large outbox with one of 1,000 messages. The goal is a ratio of at least 0.5.
func findWaiting(b *testing.B, s *scope, server backend, size int) {
	filled := func(n int) *fixture {
		f := newFixture(s, roomy{server(s)}, nil)
		enqueueMany(s, f.parsec, n, nthMessage)
		expect("messages waiting", f.waiting(s), n)
		f.analyze()
		return f
	}
	large, small := filled(size), filled(1000)
	against := func(name string, op func(p *parsec.Parsec, m sink.Message)) {
		on := func(f *fixture, n int) load {
			return load{calls: 30, op: func(i int) { op(f.parsec, nthMessage(i*7919%n)) }}
		}
		sub(b, name, func(b *testing.B, _ *scope) { compare(b, on(large, size), on(small, 1000)) })
	}
	against("find", func(p *parsec.Parsec, m sink.Message) {
		expect("matches", len(must(p.Find(s.ctx, m.ID)).Matches), 1)
	})
	against("tenant", func(p *parsec.Parsec, m sink.Message) {
		page := must(p.Outbox().List(s.ctx, topic, dlq.ListOptions{Filter: dlq.Filter{Tenant: m.Tenant}}))
		expect("items on a page", len(page.Items), dlq.DefaultPageSize)
	})
	against("tenants", func(p *parsec.Parsec, _ sink.Message) {
		expect("tenants", len(must(p.Tenants(s.ctx, topic, outbox.TenantOptions{})).Tenants), findTenants)
	})
}

// findReceipt compares a find with reading 50 pages of the history. The goal is a ratio of at least 1.
func findReceipt(b *testing.B, f *fixture, size int) {
	const perBatch, pages = 100, 50
	for from := 0; from < size; from += perBatch * 8 {
		share(8, 8, func(k int) {
			var batch history.Batch
			for i, now := from+k*perBatch, time.Now(); i < min(from+(k+1)*perBatch, size); i++ {
				m := nthMessage(i)
				batch.Add(&outbox.Receipt{MessageID: m.ID, Tenant: m.Tenant, AcceptedAt: now, At: now, Attempts: 1, History: []retrier.Attempt{{At: now, Status: 200}}})
			}
			must(f.outbox.Settle(f.ctx, outbox.SettleRequest{Sink: topic, Receipts: batch.Receipts()}))
		})
	}
	f.analyze()
	compare(b, load{calls: 3, op: func(i int) {
		expect("matches", len(must(f.parsec.Find(f.ctx, nthMessage(i*7919%size).ID)).Matches), 1)
	}}, load{calls: 3, op: func(int) {
		var opts outbox.ReceiptOptions
		for range pages {
			page := must(f.parsec.History(f.ctx, opts))
			expect("receipts on a page", len(page.Receipts), dlq.DefaultPageSize)
			opts.Cursor = page.NextCursor
		}
	}})
}

// findParked compares the exact filters with the store's plain scan. The goal is a ratio of at least 0.5.
func findParked(b *testing.B, f *fixture, size int) {
	body, request := text(bodyBytes), dlq.AddRequest{Sink: topic, Key: dlq.Key{Writer: rand.Text()}}
	for from := 0; from < size; from += dlq.MaxBatch {
		request.Key.Seq, request.Records = request.Key.Seq+1, nil
		for i, now := from, time.Now().UTC().Truncate(time.Microsecond); i < min(from+dlq.MaxBatch, size); i++ {
			content := record.Content{Message: nthMessage(i), History: slices.Repeat([]retrier.Attempt{{At: now, Error: fault(i)}}, maxAttempts)}
			if content.Body = body; i == 0 {
				content.Tenant = "cus_rare"
			}
			request.Records = append(request.Records, dlq.Record{At: now, Attempts: maxAttempts, Reason: retrier.Exhausted, Error: fault(i), Data: content.Encode(fault(i))})
		}
		must(f.dlq.Add(f.ctx, request))
	}
	f.analyze()
	against := func(name string, matches func() int) {
		sub(b, name, func(b *testing.B, s *scope) {
			compare(b, load{calls: 1, items: size, op: func(int) { expect("matches", matches(), 1) }}, load{calls: 1, items: size, op: func(int) {
				read := 0
				scan(s, f.dlq, func(dlq.Record) { read++ })
				expect("records scanned", read, size)
			}})
		})
	}
	against("find", func() int { return len(must(f.parsec.Find(f.ctx, nthMessage(0).ID)).Matches) })
	against("tenant", func() int {
		return len(must(f.queue.List(f.ctx, topic, dlq.ListOptions{Filter: dlq.Filter{Tenant: "cus_rare"}})).Items)
	})
}

// keepReceipts compares the default history with none. The goals are ratios of at
// least 0.8 for the outbox, and of about 1 for PublishOrSink.
func keepReceipts(b *testing.B, server backend) {
	against := func(name string, on func(*fixture, *parsec.Parsec) load) {
		sub(b, name, func(b *testing.B, s *scope) {
			with := func(h parsec.History) load {
				f := newFixture(s, server(s), nil)
				return on(f, f.start(s, parsec.Options{Sinks: []sink.Sink{f.counter()}, History: &h}))
			}
			compare(b, with(parsec.History{}), with(parsec.History{Off: true}))
		})
	}
	n := scaled(10_000)
	against("outbox", func(f *fixture, p *parsec.Parsec) load {
		return load{calls: 1, items: n, before: func() {
			must(p.Pause(f.ctx, topic, ""))
			enqueueMany(f.scope, p, n, nthMessage)
		}, op: func(int) {
			must(p.Resume(f.ctx, topic, ""))
			f.await("the backlog", func() bool { return f.sent.Load() >= int64(n) })
			f.awaitEmptyOutbox(f.scope)
		}, after: func() { expect("messages sent", f.sent.Swap(0), n) }}
	})
	against("publish", func(f *fixture, p *parsec.Parsec) load {
		m := sink.Message{Body: text(bodyBytes)}
		return load{calls: n, op: func(int) { must(p.PublishOrSink(f.ctx, topic, m)) }, after: func() { expect("messages sent", f.sent.Swap(0), n) }}
	})
}
