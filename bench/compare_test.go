package main

import (
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"
)

// rounds is how many turns each side of a comparison gets.
const rounds = 5

// load is one side of a comparison.
type load struct {
	// calls of op are shared among the goroutines in each round, and each call
	// stands for so many items. Zero goroutines or items mean one.
	calls, goroutines, items int
	// op gets a number that is not repeated in a later round.
	op func(i int)
	// before and after run around each round, off the clock.
	before, after func()
	// external work is done by another process, whose allocations cannot be counted.
	external bool
}

// samples gathers the rounds of one load.
type samples struct {
	load
	speeds        []float64
	latencies     []time.Duration
	allocs, bytes uint64
}

func (m *samples) round() {
	if m.before != nil {
		m.before()
	}
	first := len(m.latencies)
	m.latencies = append(m.latencies, make([]time.Duration, m.calls)...)
	before, began := allocations(), time.Now()
	share(m.calls, max(m.goroutines, 1), func(i int) {
		began := time.Now()
		m.op(first + i)
		m.latencies[first+i] = time.Since(began)
	})
	m.speeds = append(m.speeds, float64(m.calls*max(m.items, 1))/time.Since(began).Seconds())
	after := allocations()
	m.allocs, m.bytes = m.allocs+after.Mallocs-before.Mallocs, m.bytes+after.TotalAlloc-before.TotalAlloc
	if m.after != nil {
		m.after()
	}
}

// compare gives the loads turns, and reports the first beside its baseline.
func compare(b *testing.B, measured, baseline load) {
	ours, base := &samples{load: measured}, &samples{load: baseline}
	runtime.GC()
	for range rounds {
		ours.round()
		base.round()
	}
	b.ReportMetric(median(ours.speeds), "items/s")
	b.ReportMetric(median(base.speeds), "base-items/s")
	b.ReportMetric(median(ours.speeds)/median(base.speeds), "ratio")
	if !ours.external {
		items := float64(len(ours.latencies) * max(ours.items, 1))
		b.ReportMetric(float64(ours.allocs)/items, "allocs/item")
		b.ReportMetric(float64(ours.bytes)/items, "allocated-B/item")
	}
	if len(ours.latencies) >= 100 {
		b.ReportMetric(percentile(ours.latencies, 99), "p99-µs")
	}
}

// percentile is in microseconds.
func percentile(latencies []time.Duration, p int) float64 {
	slices.Sort(latencies)
	return float64(latencies[(len(latencies)*p+99)/100-1]) / float64(time.Microsecond)
}

func allocations() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

// heapBytes counts live objects and the garbage not yet freed.
func heapBytes() int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// usage is what one long job cost.
type usage struct {
	took   time.Duration
	allocs uint64
	// peakMiB is the heap's highest point above where it began.
	peakMiB float64
}

func watch(job func()) (u usage) {
	runtime.GC()
	floor := heapBytes()
	var sampler sync.WaitGroup
	done := make(chan struct{})
	sampler.Go(func() {
		for tick, running := time.Tick(2*time.Millisecond), true; running; {
			select {
			case <-tick:
			case <-done:
				running = false
			}
			u.peakMiB = max(u.peakMiB, float64(heapBytes()-floor)/(1<<20))
		}
	})
	defer sampler.Wait()
	defer close(done)
	allocs, began := allocations().Mallocs, time.Now()
	job()
	u.took, u.allocs = time.Since(began), allocations().Mallocs-allocs
	return
}
