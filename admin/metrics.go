package admin

import (
	"maps"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/parsec/parsec"
)

// metrics serves a registry of its own, so that it never clashes with the application's.
func metrics(status statusFunc) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{status}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 16})
}

// collector turns a status into metrics, so they cost nothing between scrapes.
type collector struct{ status statusFunc }

// Describe says nothing, which lets the set of metrics vary.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	s := c.status(0)
	out := samples{ch: ch}
	storeUp := s.StoreError == ""
	out.gauge("store_up", "Whether the store answered this scrape.", bit(storeUp))
	if storeUp {
		out.gauge("store_warnings", "Warnings in status.", float64(len(s.Warnings)))
		out.gauge("dlq_capacity", "Items at which a sink's queue refuses more; 0 is no bound.", float64(s.Capacity))
		out.gauge("dlq_max_len", "Items past which a sink's queue is trimmed; 0 is no bound.", float64(s.MaxLen))
	}
	for i := range s.Sinks {
		sink := &s.Sinks[i]
		if storeUp { // or a depth of zero would say that all is well
			out.with("sink", sink.Name).stored(sink)
		}
		out.with("sink", sink.Name).local(sink)
	}
	for _, r := range s.Reporters {
		out := out.with("reporter", r.Name)
		out.gauge("reporter_healthy", "Whether a health reporter is healthy.", bit(r.Healthy))
		for name, value := range r.Gauges {
			out.with("name", name).gauge("reporter_value", "A health reporter's gauges.", float64(value))
		}
		for name, value := range r.Counters {
			out.with("name", name).counter("reporter_events_total", "A health reporter's counters.", value)
		}
	}
}

// stored writes what the stores say of a sink.
func (out samples) stored(s *parsec.SinkStatus) {
	out.gauge("dlq_depth", "Items in the dead-letter queue.", float64(s.Count))
	out.gauge("dlq_oldest_age_seconds", "Age of the oldest dead letter; 0 if there is none.", age(s.Oldest))
	out.counter("dlq_trimmed_total", "Dead letters deleted by max_len.", s.Trimmed)
	out.gauge("outbox_depth", "Messages in the outbox.", float64(s.OutboxCount))
	out.gauge("outbox_oldest_age_seconds", "Age of the oldest message in the outbox; 0 if there is none.", age(s.OutboxOldest))
	out.gauge("outbox_held_keys", "Order keys that wait for a dead letter.", float64(s.HeldKeys))
	out.gauge("outbox_paused", "Whether an operator has paused the whole sink.", bit(s.Paused))
	for state, tenants := range map[string]int{"down": s.DownTenants, "throttled": s.ThrottledTenants, "paused": s.PausedTenants} {
		out.with("state", state).gauge("tenants", "Tenants that are down, throttled or paused.", float64(tenants))
	}
}

// local writes what this process has done for a sink.
func (out samples) local(s *parsec.SinkStatus) {
	t := &s.Totals
	const attempts, replays = "Calls of the sink, replays too.", "Replays that ended."
	out.with("outcome", "delivered").counter("attempts_total", attempts, t.Delivered)
	out.with("outcome", "failed").counter("attempts_total", attempts, t.FailedAttempts)
	out.with("outcome", "delivered").counter("replays_total", replays, t.ReplayDelivered)
	out.with("outcome", "failed").counter("replays_total", replays, t.ReplayFailed)
	out.counter("dlq_parked_total", "Messages parked in the dead-letter queue.", t.Parked)
	out.counter("dlq_overflow_total", "Messages that the dead-letter queue could not take.", t.Overflowed)
	out.counter("dlq_discarded_total", "Entries discarded by operators.", t.Discarded)
	out.counter("outbox_enqueued_total", "Messages that the outbox took.", t.Enqueued)
	out.counter("outbox_overflow_total", "Messages that the outbox could not take.", t.OutboxOverflowed)

	out.histogram("attempt_duration_seconds", "Time of one call of the sink.", t.Delivered+t.FailedAttempts, t.Latency.Seconds(), t.LatencyWithin)
	out.histogram("delivery_delay_seconds", "Time from acceptance, or the send time, to delivery.", t.Delivered, t.DelaySeconds, t.DelayWithin)

	out.gauge("sink_paused", "Whether a Retry-After is holding sends back.", bit(time.Until(s.PausedUntil) > 0))
	if s.Breaker != "" {
		for _, state := range [...]string{"closed", "half_open", "open"} {
			out.with("state", state).gauge("breaker_state", "1 for the state of the sink's worst breaker.", bit(s.Breaker == state))
		}
		out.gauge("breaker_open_endpoints", "Endpoints whose breaker is open.", float64(s.OpenEndpoints))
	}
}

// samples writes metrics that share some labels.
type samples struct {
	ch     chan<- prometheus.Metric
	labels prometheus.Labels
}

func (out samples) with(name, value string) samples {
	labels := prometheus.Labels{name: value}
	maps.Copy(labels, out.labels)
	return samples{out.ch, labels}
}

func (out samples) desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("parsec_"+name, help, nil, out.labels)
}

func (out samples) gauge(name, help string, value float64) {
	out.send(prometheus.NewConstMetric(out.desc(name, help), prometheus.GaugeValue, value))
}

func (out samples) counter(name, help string, value int64) {
	out.send(prometheus.NewConstMetric(out.desc(name, help), prometheus.CounterValue, float64(value)))
}

func (out samples) histogram(name, help string, count int64, seconds float64, within map[time.Duration]int64) {
	buckets := map[float64]uint64{}
	for bound, n := range within {
		buckets[bound.Seconds()] = uint64(n)
		count = max(count, n) // they are not read at one instant
	}
	if len(buckets) > 0 {
		out.send(prometheus.NewConstHistogram(out.desc(name, help), uint64(count), seconds, buckets))
	}
}

func (out samples) send(m prometheus.Metric, err error) {
	if err != nil { // a label that is not UTF-8
		m = prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
	out.ch <- m
}

func bit(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func age(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(time.Since(t).Seconds(), 0)
}
