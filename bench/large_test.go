package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

const million = 1_000_000

// BenchmarkLarge shows how cost grows with the queue. Its parts share one store
// of a million items, and those that empty it come last.
func BenchmarkLarge(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, s *scope, server backend) {
		size := max(scaled(million), 1000)
		large := newFixture(s, server(s), nil)
		for _, l := range lookups() {
			sub(b, l.name, func(b *testing.B, s *scope) {
				compare(b, l.on(large, size), l.on(newFixture(s, server(s), nil), 1000))
			})
		}
		for _, j := range jobs(server) {
			sub(b, j.name, func(b *testing.B, s *scope) {
				var tenth usage
				within(s.ctx, func(s *scope) { tenth = j.run(s, newFixture(s, server(s), nil), size/10) })
				whole := j.run(s, large, size)
				speed, base := float64(size)/whole.took.Seconds(), float64(size/10)/tenth.took.Seconds()
				b.ReportMetric(speed, "items/s")
				b.ReportMetric(base, "base-items/s")
				b.ReportMetric(speed/base, "ratio")
				b.ReportMetric(whole.took.Seconds(), "s")
				b.ReportMetric(whole.peakMiB, "heap-MiB")
				b.ReportMetric(tenth.peakMiB, "base-heap-MiB")
				b.ReportMetric(float64(whole.allocs)/float64(size), "allocs/item")
			})
		}
	})
}

// lookup is an operation whose cost should not depend on the size of the queue.
type lookup struct {
	name string
	// on fills f with n items.
	on func(f *fixture, n int) load
}

func lookups() []lookup {
	const calls = 60
	return []lookup{
		{"count", func(f *fixture, n int) load {
			f.fill(n)
			return load{calls: 10 * calls, op: func(int) {
				expect("count", must(f.queue.Count(f.ctx, topic, dlq.Filter{})), n)
			}}
		}},
		{"page", func(f *fixture, n int) load {
			f.fill(n)
			return load{calls: calls, op: func(int) {
				page := must(f.queue.List(f.ctx, topic, dlq.ListOptions{Limit: pageSize}))
				expect("items on a page", len(page.Items), pageSize)
			}}
		}},
		{"show", func(f *fixture, n int) load {
			f.fill(n)
			ids := f.sample(rounds * 3 * calls)
			return load{calls: 3 * calls, op: func(i int) {
				expect("bytes of body", len(must(f.queue.Get(f.ctx, ids[i])).Body), bodyBytes)
			}}
		}},
		{"discard", func(f *fixture, n int) load {
			f.fill(n)
			ids := f.sample(rounds * calls)
			return load{calls: calls, op: func(i int) { must(f.queue.Discard(f.ctx, ids[i])) }, after: func() {
				n -= calls
				expect("items left", depth(f.scope, f.dlq), n)
			}}
		}},
	}
}

// job goes through a whole queue. It should take time in proportion, and little memory.
type job struct {
	name string
	// run fills f with n items.
	run func(s *scope, f *fixture, n int) usage
}

func jobs(server backend) []job {
	return []job{
		{"export", func(s *scope, f *fixture, n int) usage {
			f.fill(n)
			var lines lineCounter
			u := watch(func() { must(f.queue.Export(s.ctx, &lines, topic, dlq.Filter{})) })
			expect("lines exported", int(lines), n)
			return u
		}},
		{"import", func(s *scope, f *fixture, n int) usage {
			f.fill(n)
			path := filepath.Join(s.tempDir(), "export.jsonl")
			must(f.queue.Export(s.ctx, own(s, must(os.Create(path))), topic, dlq.Filter{}))
			file, target := own(s, must(os.Open(path))), newFixture(s, server(s), nil)
			u := watch(func() { must(target.queue.Import(s.ctx, file, dlq.CopyOptions{})) })
			expect("items imported", depth(s, target.dlq), n)
			return u
		}},
		{"migrate", func(s *scope, f *fixture, n int) usage {
			f.fill(n)
			target := newFixture(s, server(s), nil)
			u := watch(func() { must(target.parsec.MigrateFrom(s.ctx, f.parsec, dlq.CopyOptions{})) })
			expect("items migrated", depth(s, target.dlq), n)
			return u
		}},
		{"replay", func(s *scope, f *fixture, n int) usage {
			f.fill(n)
			u := watch(func() { must(f.queue.ReplayAll(s.ctx, everything())) })
			expect("items sent", f.sent.Swap(0), n)
			expect("items left", depth(s, f.dlq), 0)
			return u
		}},
		{"backlog", func(s *scope, f *fixture, n int) usage {
			f.fillOutbox(n)
			u := watch(func() {
				f.start(s, parsec.Options{Sinks: []sink.Sink{f.counter()}})
				s.await("the backlog", func() bool { return f.sent.Load() >= int64(n) })
				f.awaitEmptyOutbox(s)
			})
			expect("messages sent", f.sent.Swap(0), n)
			return u
		}},
	}
}
