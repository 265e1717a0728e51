package parsec

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// Status describes the stores, and each sink that is registered or has had a message.
type Status struct {
	// DLQBackend is memory, bolt, redis, postgres, or a custom store's own name.
	DLQBackend  string `json:"dlq_backend"`
	DLQLocation string `json:"dlq_location"`
	// OutboxBackend is empty if there is no outbox.
	OutboxBackend string `json:"outbox_backend"`
	// Capacity and MaxLen bound each sink's queue. Zero is no bound.
	Capacity int64 `json:"capacity"`
	MaxLen   int64 `json:"max_len"`
	// Sinks is sorted by name.
	Sinks    []SinkStatus `json:"sinks"`
	Warnings []string     `json:"warnings"`
}

// Health is what a process has lately seen of a sink.
type Health string

// The states of health.
const (
	HealthOK            Health = "ok"             // the latest attempt was delivered
	HealthFailing       Health = "failing"        // the latest attempt failed, or a breaker is open
	HealthIdle          Health = "idle"           // this process has made no attempt
	HealthNotConfigured Health = "not_configured" // only the store knows the sink
)

// SinkStatus describes one sink.
type SinkStatus struct {
	Name   string `json:"name"`
	Health Health `json:"health"`

	// From the stores, so the same in every process.
	Count   int64     `json:"count"`
	Oldest  time.Time `json:"oldest,omitzero"`
	Trimmed int64     `json:"trimmed"`
	// Hourly counts the items parked in each of the last 24 hours, oldest
	// first. The last is the hour now running.
	Hourly       [24]int64 `json:"hourly"`
	OutboxCount  int64     `json:"outbox_count"`
	OutboxOldest time.Time `json:"outbox_oldest,omitzero"`
	// HeldKeys counts the order keys that wait for a dead letter.
	HeldKeys int64 `json:"held_keys"`
	// Paused is set if an operator has paused the whole sink.
	Paused bool `json:"paused"`
	// A sink with one address counts as one tenant that is down or throttled.
	PausedTenants    int `json:"paused_tenants"`
	DownTenants      int `json:"down_tenants"`
	ThrottledTenants int `json:"throttled_tenants"`

	// Breaker is closed, half_open or open: the worst among the sink's
	// endpoints. It is empty if the sink has none.
	Breaker         string    `json:"breaker,omitempty"`
	OpenEndpoints   int       `json:"open_endpoints"`
	PausedUntil     time.Time `json:"paused_until,omitzero"`
	LastError       string    `json:"last_error,omitempty"`
	LastErrorAt     time.Time `json:"last_error_at,omitzero"`
	LastDeliveredAt time.Time `json:"last_delivered_at,omitzero"`
	Totals          Totals    `json:"totals"`
}

// Totals counts what this process has done for a sink since it started.
type Totals struct {
	dlq.Totals
	// Delivered and FailedAttempts count every call of the sink, replays too.
	Delivered      int64 `json:"delivered"`
	FailedAttempts int64 `json:"failed_attempts"`
	// Enqueued counts the messages that the outbox took, and OutboxOverflowed those it did not.
	Enqueued         int64 `json:"enqueued"`
	OutboxOverflowed int64 `json:"outbox_overflowed"`
	// Latency is the time of all those calls together, and LatencyWithin counts
	// the ones that took no longer than each bound.
	Latency       time.Duration           `json:"-"`
	LatencyWithin map[time.Duration]int64 `json:"-"`
	// DelaySeconds is the time from acceptance, or the send time, to delivery, for
	// all deliveries together. DelayWithin is as LatencyWithin.
	DelaySeconds float64                 `json:"-"`
	DelayWithin  map[time.Duration]int64 `json:"-"`
}

// Status reads no items, so it is cheap whatever the queues hold. If a store
// does not answer, the error comes with what this process knows by itself.
func (p *Parsec) Status(ctx context.Context) (Status, error) {
	parked, err := p.dlq.Stats(ctx)
	var queued outbox.Stats
	if p.stores.outbox != nil && err == nil {
		queued, err = p.outboxStats(ctx)
	}
	status := Status{
		DLQBackend: parked.Backend, DLQLocation: parked.Location, OutboxBackend: queued.Backend,
		Capacity: parked.Retention.Capacity, MaxLen: parked.Retention.MaxLen,
		Sinks: []SinkStatus{}, Warnings: append([]string{}, parked.Warnings...),
	}
	for _, warning := range slices.Concat(queued.Warnings, p.mover.Warnings()) {
		if !slices.Contains(parked.Warnings, warning) {
			status.Warnings = append(status.Warnings, "outbox: "+warning)
		}
	}

	sinks := map[string]*SinkStatus{}
	find := func(name string) *SinkStatus {
		if sinks[name] == nil {
			sinks[name] = p.localStatus(name)
		}
		return sinks[name]
	}
	for _, name := range p.dlq.Sinks() {
		find(name).Health = cmp.Or(find(name).Health, HealthIdle)
	}
	hour := time.Now().Unix() / 3600
	for _, stats := range parked.Sinks {
		s := find(stats.Name)
		s.Count, s.Oldest, s.Trimmed = stats.Count, stats.Oldest, stats.Trimmed
		for i := range s.Hourly {
			s.Hourly[i] = stats.Hourly[hour-int64(len(s.Hourly)-1-i)]
		}
	}
	for _, stats := range queued.Sinks {
		s := find(stats.Name)
		s.OutboxCount, s.OutboxOldest, s.HeldKeys = stats.Count, stats.Oldest.Time(), stats.Holds
	}
	for _, name := range p.engine.PausedSinks() {
		find(name)
	}
	if p.engine.Suspended() != nil {
		status.Warnings = append(status.Warnings, delivery.SuspendedWarning)
	}
	for _, name := range slices.Sorted(maps.Keys(sinks)) {
		status.Warnings = append(status.Warnings, p.addSharedState(sinks[name])...)
		sinks[name].Health = cmp.Or(sinks[name].Health, HealthNotConfigured)
		status.Sinks = append(status.Sinks, *sinks[name])
	}
	return status, err
}

// outboxStats describes the outbox as it is now. One that has yet to be set up is a warning, since the DLQ still works.
func (p *Parsec) outboxStats(ctx context.Context) (stats outbox.Stats, err error) {
	if err = p.engine.Refresh(ctx); err == nil {
		// Messages that stay where their transactions left them are only counted late.
		_ = p.engine.MoveArrivals(ctx)
		stats, err = p.engine.Stat(ctx)
	}
	if errcode.Of(err) == errcode.ConfigInvalid {
		return outbox.Stats{Warnings: []string{err.Error()}}, nil
	}
	return stats, err
}

// addSharedState fills in what the processes share about a sink, and returns its warnings.
func (p *Parsec) addSharedState(s *SinkStatus) (warnings []string) {
	state := p.engine.State(s.Name)
	s.Paused, s.PausedTenants = state.Paused, len(state.PausedTenants)
	for _, trouble := range state.Troubles {
		if trouble.Down {
			s.DownTenants++
		} else {
			s.ThrottledTenants++
		}
	}
	if s.OutboxCount > 0 && p.routes.Load().byName[s.Name] == nil && !state.Served {
		warnings = append(warnings, fmt.Sprintf("outbox: %d messages wait for sink %q, which no running process serves", s.OutboxCount, s.Name))
	}
	if s.HeldKeys > 0 {
		warnings = append(warnings, fmt.Sprintf("outbox: sink %q has held keys (%d), whose messages wait until their dead letters are replayed or discarded", s.Name, s.HeldKeys))
	}
	if s.Paused {
		warnings = append(warnings, fmt.Sprintf("sink %q is paused; parsec resume sends its messages again", s.Name))
	}
	return warnings
}

// localStatus is what this process has seen of a sink.
func (p *Parsec) localStatus(name string) *SinkStatus {
	s := &SinkStatus{Name: name, Totals: Totals{Totals: p.dlq.Totals(name)}}
	r := p.routes.Load().byName[name]
	if r == nil {
		return s
	}
	seen := r.Guard.Snapshot()
	s.Breaker, s.OpenEndpoints, s.PausedUntil = seen.Breaker, seen.OpenEndpoints, seen.PausedUntil
	s.LastError, s.LastErrorAt, s.LastDeliveredAt = seen.LastError, seen.LastErrorAt, seen.LastDeliveredAt
	s.Totals.Delivered, s.Totals.FailedAttempts = seen.Delivered, seen.Failed
	s.Totals.Enqueued, s.Totals.OutboxOverflowed = seen.Enqueued, seen.Overflowed
	s.Totals.Latency, s.Totals.LatencyWithin = time.Duration(seen.Latency.Seconds*float64(time.Second)), seen.Latency.Within
	s.Totals.DelaySeconds, s.Totals.DelayWithin = seen.Delay.Seconds, seen.Delay.Within
	if seen.Failing || seen.OpenEndpoints > 0 {
		s.Health = HealthFailing
	} else if seen.Delivered > 0 {
		s.Health = HealthOK
	}
	return s
}
