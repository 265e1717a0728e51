package dlq

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
)

// Totals counts what one Queue has done for a sink since it was made.
type Totals struct {
	Parked          int64 `json:"parked"`
	Overflowed      int64 `json:"overflowed"` // messages that the store could not take
	ReplayDelivered int64 `json:"replay_delivered"`
	ReplayFailed    int64 `json:"replay_failed"`
	Discarded       int64 `json:"discarded"`
}

type counters struct {
	parked, overflowed, delivered, failed, discarded atomic.Int64
}

// Totals returns this process's counts for a sink.
func (q *Queue) Totals(sinkName string) Totals {
	state := q.knownState(sinkName)
	if state == nil {
		return Totals{}
	}
	c := &state.totals
	return Totals{c.parked.Load(), c.overflowed.Load(), c.delivered.Load(), c.failed.Load(), c.discarded.Load()}
}

// Stats describes the store and every sink that has had an item, and warns of
// queues that are 80% full. It reads no items.
func (q *Queue) Stats(ctx context.Context) (Stats, error) {
	stats, err := q.stat(ctx, "")
	for _, s := range stats.Sinks {
		if capacity := stats.Retention.Capacity; capacity > 0 && float64(s.Count) >= 0.8*float64(capacity) {
			stats.Warnings = append(stats.Warnings,
				fmt.Sprintf("sink %q holds %d items, and refuses more at its capacity of %d", s.Name, s.Count, capacity))
		}
	}
	return stats, err
}

// checkKnown refuses a sink that is neither registered nor in the store, so
// that a mistyped name is not taken for an empty queue.
func (q *Queue) checkKnown(ctx context.Context, name string) error {
	if q.registered(name) != nil {
		return nil
	}
	names, err := q.storedSinks(ctx)
	if err != nil || slices.Contains(names, name) {
		return err
	}
	names = slices.Compact(slices.Sorted(slices.Values(append(names, q.Sinks()...))))
	return errcode.NoSink.Errorf("no sink named %q is configured, and the store has never held one (%s)", name, choices(names))
}

func (q *Queue) storedSinks(ctx context.Context) ([]string, error) {
	stats, err := q.stat(ctx, "")
	names := make([]string, len(stats.Sinks))
	for i, s := range stats.Sinks {
		names[i] = s.Name
	}
	return names, err
}

// sinksNamed returns the one known sink of that name or, given "", all in the store.
func (q *Queue) sinksNamed(ctx context.Context, name string) ([]string, error) {
	if name == "" {
		return q.storedSinks(ctx)
	}
	if err := sinkname.Check(name); err != nil {
		return nil, err
	}
	return []string{name}, q.checkKnown(ctx, name)
}

func choices(names []string) string {
	const most = 10
	switch {
	case len(names) == 0:
		return "there are no sinks"
	case len(names) > most:
		return fmt.Sprintf("sinks: %s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return "sinks: " + strings.Join(names, ", ")
}
