package main

import (
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
)

// BenchmarkSteps times by themselves the calls of the store that a bulk replay
// makes, in its batches. A replay scans twice: to count, and to send.
func BenchmarkSteps(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, s *scope, server backend) {
		f, n := newFixture(s, server(s), nil), scaled(50_000)
		f.fill(n)
		took := map[string]time.Duration{}
		step := func(name string, call func()) {
			began := time.Now()
			call()
			took[name] += time.Since(began)
		}
		var ids []dlq.ID
		step("scan", func() { scan(s, f.dlq, func(r dlq.Record) { ids = append(ids, r.ID) }) })
		for len(ids) > 0 {
			batch := ids[:min(len(ids), dlq.MaxBatch/2)]
			step("lease", func() {
				expect("leases", len(must(f.dlq.Lease(s.ctx, dlq.LeaseRequest{Sink: topic, Holder: "steps", TTL: time.Minute, IDs: batch}))), len(batch))
			})
			step("remove", func() { check(f.dlq.Remove(s.ctx, dlq.RemoveRequest{Sink: topic, Lineages: batch})) })
			ids = ids[len(batch):]
		}
		expect("items left", depth(s, f.dlq), 0)
		for name, d := range took {
			b.ReportMetric(d.Seconds()*1e6/float64(n), name+"-µs/item")
		}
	})
}
