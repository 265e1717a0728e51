package dispatch

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
)

var latencyBounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// meter counts a sink's attempts.
type meter struct {
	delivered, failed atomic.Int64
	nanoseconds       atomic.Int64
	buckets           [len(latencyBounds) + 1]atomic.Int64
	lastDelivered     atomic.Int64 // Unix nanoseconds
	failing           atomic.Bool
	lastFailure       atomic.Pointer[failure]
}

type failure struct {
	at   time.Time
	text string
}

func (m *meter) observe(start time.Time, msg *sink.Message, err error) {
	took := time.Since(start)
	bucket, _ := slices.BinarySearch(latencyBounds[:], took)
	m.buckets[bucket].Add(1)
	m.nanoseconds.Add(int64(took))
	m.failing.Store(err != nil)
	if err == nil {
		m.delivered.Add(1)
		m.lastDelivered.Store(start.Add(took).UnixNano())
		return
	}
	m.failed.Add(1)
	m.lastFailure.Store(&failure{start.Add(took), secret.Scrub(err.Error(), secret.InMessage(msg.Recipient, msg.Headers))})
}

// Snapshot is what this process has seen of a sink.
type Snapshot struct {
	Delivered, Failed int64
	// Failing is set if the latest attempt failed.
	Failing                      bool
	LastDeliveredAt, LastErrorAt time.Time
	LastError                    string
	// Latency is the sum over all attempts, and Within counts those that took
	// no longer than each bound.
	Latency time.Duration
	Within  map[time.Duration]int64
	// Breaker is empty if the sink has none.
	Breaker       string
	OpenEndpoints int
	PausedUntil   time.Time
}

// Snapshot describes the sink now.
func (g *Gate) Snapshot() Snapshot {
	m := &g.meter
	s := Snapshot{Latency: time.Duration(m.nanoseconds.Load()), Within: map[time.Duration]int64{}, Failing: m.failing.Load()}
	var within int64
	for i, bound := range latencyBounds {
		within += m.buckets[i].Load()
		s.Within[bound] = within
	}
	s.Delivered, s.Failed = m.delivered.Load(), m.failed.Load()
	if at := m.lastDelivered.Load(); at != 0 {
		s.LastDeliveredAt = time.Unix(0, at).UTC()
	}
	if f := m.lastFailure.Load(); f != nil {
		s.LastErrorAt, s.LastError = f.at.UTC(), strings.ToValidUTF8(f.text[:min(len(f.text), 512)], "\uFFFD")
	}
	g.endpoints.describe(&s)
	return s
}
