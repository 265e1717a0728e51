package main

import (
	"testing"

	"github.com/parsec/parsec/dlq"
)

// BenchmarkSearch compares the work of reading a whole queue with the store's plain scan.
func BenchmarkSearch(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, s *scope, server backend) {
		n, empty := scaled(200_000), server(s)
		f := newFixture(s, empty, nil)
		before := f.bytes()
		against := func(name string, op func()) {
			sub(b, name, func(b *testing.B, s *scope) {
				f.fill(n)
				compare(b, load{calls: 1, items: n, op: func(int) { op() }}, load{calls: 1, items: n, op: func(int) {
					read := 0
					scan(s, f.dlq, func(dlq.Record) { read++ })
					expect("records scanned", read, n)
				}})
				b.ReportMetric(float64(f.bytes()-before)/float64(n), "stored-B/item")
			})
		}
		matches := func(filter dlq.Filter) int {
			return len(must(f.queue.List(s.ctx, topic, dlq.ListOptions{Filter: filter})).Items)
		}
		against("causes", func() {
			var items int64
			causes := must(f.queue.Causes(s.ctx, topic, dlq.Filter{})).Causes
			for _, cause := range causes {
				items += cause.Count
			}
			expect("causes", len(causes), faults)
			expect("items with a cause", items, n)
		})
		against("error", func() { expect("matches", matches(dlq.Filter{Error: "certificate expired"}), 0) })
		against("search", func() { expect("matches", matches(dlq.Filter{Search: "customer 4711"}), 0) })
	})
}

// BenchmarkBulk compares bulk discard and unlimited replay with one id at a time.
func BenchmarkBulk(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, _ *scope, server backend) { bulks(b, server, 10_000, 200) })
}

func bulks(b *testing.B, server backend, many, few int) {
	many, few = scaled(many), scaled(few)
	against := func(name string, sends int, all func(*fixture), one func(f *fixture, id string)) {
		sub(b, name, func(b *testing.B, s *scope) {
			f := newFixture(s, server(s), nil)
			emptied := func(n int) func() {
				return func() {
					expect("items left", depth(s, f.dlq), 0)
					expect("items sent", f.sent.Swap(0), sends*n)
				}
			}
			var ids []string
			compare(b,
				load{calls: 1, items: many, before: func() { f.fill(many) }, op: func(int) { all(f) }, after: emptied(many)},
				load{calls: few, op: func(i int) { one(f, ids[i%few]) }, after: emptied(few), before: func() {
					f.fill(few)
					ids = f.sample(few)
				}})
		})
	}
	against("discard", 0,
		func(f *fixture) { must(f.queue.DiscardAll(f.ctx, dlq.Bulk{Sink: topic, All: true})) },
		func(f *fixture, id string) { must(f.queue.Discard(f.ctx, id)) })
	against("replay", 1,
		func(f *fixture) { must(f.queue.ReplayAll(f.ctx, everything())) },
		func(f *fixture, id string) { must(f.queue.Replay(f.ctx, id)) })
}
