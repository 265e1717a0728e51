package delivery

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
)

// counters counts what this process has done for a sink.
type counters struct {
	delivered, failed, enqueued, overflowed atomic.Int64
	// latency is that of attempts, and delay runs from acceptance to delivery.
	latency, delay histogram
	lastDelivered  atomic.Int64 // Unix nanoseconds
	failing        atomic.Bool
	lastFailure    atomic.Pointer[retrier.Attempt]
}

func newCounters() *counters {
	const ms, s = time.Millisecond, time.Second
	return &counters{
		latency: newHistogram(ms, 5*ms, 10*ms, 25*ms, 50*ms, 100*ms, 250*ms, 500*ms, s, 2500*ms, 5*s, 10*s, 30*s),
		delay: newHistogram(10*ms, 50*ms, 100*ms, 250*ms, s, 5*s, 30*s, time.Minute, 5*time.Minute, 30*time.Minute,
			time.Hour, 6*time.Hour, 24*time.Hour, 72*time.Hour),
	}
}

func (c *counters) attempted(made *retrier.Attempt) {
	c.latency.add(made.Duration)
	c.failing.Store(made.Error != "")
	if made.Error == "" {
		c.delivered.Add(1)
		c.lastDelivered.Store(made.At.UnixNano())
		return
	}
	c.failed.Add(1)
	c.lastFailure.Store(&retrier.Attempt{At: made.At, Error: record.Cut(made.Error, maxTroubleText)})
}

// CountEnqueued counts messages that the outbox took, and ones that it did not.
func (g *Guard) CountEnqueued(taken, refused int) {
	g.counters.enqueued.Add(int64(taken))
	g.counters.overflowed.Add(int64(refused))
}

type histogram struct {
	bounds []time.Duration
	// counts has the sum in microseconds last, after a bucket for each bound and one for the rest.
	counts []atomic.Int64
}

func newHistogram(bounds ...time.Duration) histogram {
	return histogram{bounds, make([]atomic.Int64, len(bounds)+2)}
}

func (h histogram) add(d time.Duration) {
	bucket, _ := slices.BinarySearch(h.bounds, d)
	h.counts[bucket].Add(1)
	h.counts[len(h.counts)-1].Add(max(d.Microseconds(), 0))
}

// Distribution is a histogram of times.
type Distribution struct {
	Count int64
	// Seconds is the sum of them all, and Within counts those no longer than each bound.
	Seconds float64
	Within  map[time.Duration]int64
}

func (h histogram) read() Distribution {
	d := Distribution{Within: map[time.Duration]int64{}, Seconds: float64(h.counts[len(h.counts)-1].Load()) / 1e6}
	for i, bound := range h.bounds {
		d.Count += h.counts[i].Load()
		d.Within[bound] = d.Count
	}
	d.Count += h.counts[len(h.bounds)].Load()
	return d
}

// Snapshot is what this process has seen of a sink.
type Snapshot struct {
	Delivered, Failed, Enqueued, Overflowed int64
	// Failing is set if the latest attempt failed.
	Failing                      bool
	LastDeliveredAt, LastErrorAt time.Time
	LastError                    string
	Latency, Delay               Distribution
	// Breaker is empty if the sink has none.
	Breaker       string
	OpenEndpoints int
	PausedUntil   time.Time
}

// Snapshot describes the sink now.
func (g *Guard) Snapshot() Snapshot {
	c := g.counters
	s := Snapshot{Latency: c.latency.read(), Delay: c.delay.read(), Failing: c.failing.Load()}
	s.Delivered, s.Failed, s.Enqueued, s.Overflowed = c.delivered.Load(), c.failed.Load(), c.enqueued.Load(), c.overflowed.Load()
	if at := c.lastDelivered.Load(); at != 0 {
		s.LastDeliveredAt = time.Unix(0, at).UTC()
	}
	if f := c.lastFailure.Load(); f != nil {
		s.LastErrorAt, s.LastError = f.At, f.Error
	}
	g.endpoints.describe(&s)
	return s
}
