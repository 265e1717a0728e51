package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

func ofTenants(prefix string, n int) func(int) sink.Message {
	return func(i int) sink.Message { return sink.Message{Tenant: fmt.Sprint(prefix, i%n)} }
}

// BenchmarkSickTenants has 50 of 1,000 tenants hang and 50 throttle, just after
// they were fast, and then gives them a million messages.
func BenchmarkSickTenants(b *testing.B) {
	on(b, durableStores(), func(b *testing.B, s *scope, server backend) {
		st := newSite(s, server)
		p := st.worker()
		reportP99(b, "none-sick", st.flow(p, 900, lasting(4*time.Second)))
		enqueueMany(s, p, 10_000, ofTenants("sick", 100))
		st.awaitEmptyOutbox(s)
		st.set(func(ctx context.Context, m sink.Message) error {
			if m.Tenant[len(m.Tenant)-1]%2 == 0 {
				return sink.RetryAfter(errRefused, time.Second)
			}
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			<-ctx.Done()
			return ctx.Err()
		})
		enqueueMany(s, p, 10_000, ofTenants("sick", 100))
		reportP99(b, "just-sick", st.flow(p, 900, lasting(4*time.Second)))
		enqueueMany(s, p, scaled(million), ofTenants("sick", 100))
		reportP99(b, "backlog", st.flow(p, 900, lasting(8*time.Second)))
		expect("parked", depth(s, st.dlq), 0)
	})
}

// BenchmarkFlood has one healthy tenant enqueue a million messages at once.
func BenchmarkFlood(b *testing.B) {
	on(b, durableStores(), func(b *testing.B, s *scope, server backend) {
		st := newSite(s, server)
		p := st.worker()
		reportP99(b, "quiet", st.flow(p, 900, lasting(4*time.Second)))
		reportP99(b, "flood", st.flow(p, 900, func() { enqueueMany(s, p, scaled(million), ofTenants("flood", 1)) }))
	})
}

// BenchmarkDownTenant measures the processor time, of Parsec and its server
// together, while a million messages wait for a tenant that is down.
func BenchmarkDownTenant(b *testing.B) {
	on(b, durableStores(), func(b *testing.B, s *scope, server backend) {
		st := newSite(s, server)
		st.set(func(context.Context, sink.Message) error { return errRefused })
		enqueueMany(s, st.worker(), scaled(million), ofTenants("down", 1))
		st.at.analyze()
		runtime.GC()
		lasting(8 * time.Second)()
		used, began := processorTime(s.ctx), time.Now()
		lasting(15 * time.Second)()
		b.ReportMetric(100*(processorTime(s.ctx)-used).Seconds()/time.Since(began).Seconds(), "%-of-a-core")
		expect("waiting", st.waiting(s), scaled(million))
	})
}

// BenchmarkManyTenants delivers a backlog that is spread over 100,000 tenants, and one of a single tenant.
func BenchmarkManyTenants(b *testing.B) {
	on(b, durableStores(), func(b *testing.B, s *scope, server backend) {
		n, speeds := scaled(300_000), map[int]float64{}
		for _, tenants := range []int{1, n / 3} {
			within(s.ctx, func(s *scope) {
				st := newSite(s, server)
				enqueueMany(s, st.process(parsec.SinkOptions{}, false), n, ofTenants("t", tenants))
				b.ReportMetric(watch(func() { speeds[tenants] = st.drain(n) }).peakMiB, "heap-MiB")
			})
		}
		reportRatio(b, speeds[n/3], speeds[1])
	})
}

func reportRatio(b *testing.B, speed, base float64) {
	b.ReportMetric(speed, "items/s")
	b.ReportMetric(base, "base-items/s")
	b.ReportMetric(speed/base, "ratio")
}

// BenchmarkReceivers sends to receivers that take only so much, or refuse some
// messages, and shares a rate among processes. Its parts wait more than they
// work, so they run side by side.
func BenchmarkReceivers(b *testing.B) {
	on(b, durableStores(), func(b *testing.B, s *scope, server backend) {
		used := func(st *site, perSecond float64, admit func() bool) float64 {
			st.set(func(context.Context, sink.Message) error {
				if admit() {
					return nil
				}
				return sink.RetryAfter(errRefused, time.Second)
			})
			n, began := scaled(int(30*perSecond)), time.Now()
			enqueueMany(s, st.worker(), n, ofTenants("t", 1))
			for st.delivered.Load() < int64(n) && s.ctx.Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
			expect("parked", depth(s, st.dlq), 0)
			return float64(n) / perSecond / time.Since(began).Seconds()
		}
		parts := map[string]func(*site) float64{
			"used-of-10/s": func(st *site) float64 { return used(st, 10, rate.NewLimiter(10, 2).Allow) },
			"used-of-3-at-once": func(st *site) float64 {
				var inFlight atomic.Int64
				return used(st, 30, func() bool {
					defer inFlight.Add(-1)
					admitted := inFlight.Add(1) <= 3
					if admitted {
						time.Sleep(100 * time.Millisecond)
					}
					return admitted
				})
			},
			"worst-wait-beside-poison-ms": func(st *site) float64 {
				st.set(func(context.Context, sink.Message) error { return errRefused })
				p := st.worker()
				return slices.Max(st.flow(p, 1, func() {
					lasting(time.Second)()
					enqueueMany(s, p, 20, ofTenants("healthy", 1))
					lasting(20 * time.Second)()
				})).Seconds() * 1000
			},
			"sends/s-at-rate-100": func(st *site) float64 {
				for range 3 {
					enqueueMany(s, st.process(parsec.SinkOptions{Rate: 100}, true), 1000, ofTenants("t", 1))
				}
				before, began := st.delivered.Load(), time.Now()
				lasting(20 * time.Second)()
				return float64(st.delivered.Load()-before) / time.Since(began).Seconds()
			},
		}
		var names []string
		var runs []func() float64
		for name, part := range parts {
			own := &scope{ctx: s.ctx} // scopes are not for concurrent use
			st := newSite(own, server)
			s.Cleanup(own.end)
			names, runs = append(names, name), append(runs, func() float64 { return part(st) })
		}
		values := make([]float64, len(runs))
		share(len(runs), len(runs), func(i int) { values[i] = runs[i]() })
		for i, name := range names {
			b.ReportMetric(values[i], name)
		}
	})
}
