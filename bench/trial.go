package main

import (
	"bytes"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/google/pprof/profile"
)

const (
	// writers is the number of goroutines in the rows that have many.
	writers  = 64
	pageSize = 100
	// listed is how many dead letters there are when pages are read.
	listed = 2000
	// group is the consumer group on a stream.
	group = "billing"
	// deadLetters is the stream that takes failed messages.
	deadLetters = topic + ".dead"
)

// trial is one run of one side of a row, on an empty place.
type trial struct {
	*scope
	place
	// work is how many operations to do, and want how many the check must find.
	// They differ only in the test that shows that each check can fail.
	work, want int
	handlers   int
	profiler   *profiler

	took time.Duration
}

// timed is the part of a trial that counts.
func (t *trial) timed(f func()) {
	runtime.GC()
	if t.profiler != nil {
		defer t.profiler.record()()
	}
	began := time.Now()
	f()
	t.took = time.Since(began)
}

// warmUp is how many operations come before the clock starts.
func (t *trial) warmUp() int { return t.want/8 + 1 }

// writes times put, after a warm-up, and checks with count what it stored.
func (t *trial) writes(goroutines int, put func(body []byte), count func() int) {
	bodies := numbered(t.work)
	op := func(i int) { put(bodies[i]) }
	share(t.warmUp(), goroutines, op)
	t.timed(func() { share(t.work, goroutines, op) })
	expect("messages stored", count()-t.warmUp(), t.want)
}

// deliveries times put from many goroutines until a running worker has handled
// every message at d. After the clock stops, settle waits for the bookkeeping.
func (t *trial) deliveries(d *desk, put func(body []byte), settle func()) {
	bodies := numbered(t.work)
	deliver := func(handled *tally) {
		share(len(handled.seen), writers, func(i int) { put(bodies[i]) })
		handled.wait(t.ctx)
	}
	deliver(d.admit(t.warmUp(), nil))
	settle()
	t.analyze()
	handled := d.admit(t.work, nil)
	t.timed(func() { deliver(handled) })
	settle()
	handled.verify(t.want)
}

// pages times page, which reports the length of each body that it read.
func (t *trial) pages(page func(each func(size int))) {
	t.analyze()
	whole := 0
	read := func(n int) {
		whole = 0
		for range n {
			page(func(size int) {
				if size >= bodyBytes {
					whole++
				}
			})
		}
	}
	read(t.warmUp())
	t.timed(func() { read(t.work) })
	expect("items listed with their bodies", whole, t.want*pageSize)
}

func median[T float64 | time.Duration](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// profiler joins the CPU profiles of many timed parts into one.
type profiler struct{ parts []*profile.Profile }

func (p *profiler) record() (stop func()) {
	var part bytes.Buffer
	check(pprof.StartCPUProfile(&part))
	return func() {
		pprof.StopCPUProfile()
		p.parts = append(p.parts, must(profile.Parse(&part)))
	}
}

func (p *profiler) save(path string) {
	var merged bytes.Buffer
	check(must(profile.Merge(p.parts)).Write(&merged))
	check(os.WriteFile(path, merged.Bytes(), 0o644))
}
