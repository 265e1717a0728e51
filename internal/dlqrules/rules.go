// Package dlqrules holds the bookkeeping rules of the stores that run inside one
// process: how ids are numbered, how a lease changes hands, and which hours are
// counted. It keeps no data of its own.
package dlqrules

import (
	"maps"
	"math"
	"time"
)

// ID has the shape of dlq.ID, and converts to and from it.
type ID struct{ MS, N int64 }

// idsPerMS is the width of the range of N that each sink owns.
const idsPerMS = 1_000_000

// Next returns the id that follows last in the sink with the given number. The
// number is part of the id, so a store needs no index from ids to sinks.
func Next(last ID, sink, unixMS int64) ID {
	if unixMS <= last.MS && !last.isZero() && (last.N+1)%idsPerMS != 0 {
		return ID{last.MS, last.N + 1}
	}
	return ID{max(unixMS, last.MS+1), sink * idsPerMS}
}

// Sink returns the number of the sink for which Next made id.
func (id ID) Sink() int64 { return id.N / idsPerMS }

func (id ID) isZero() bool { return id == ID{} }

// Lease is the state of a lineage that has been leased at least once. Times are
// readings of the store's own clock, which never steps back.
type Lease struct {
	// Holder is empty once the lineage is released.
	Holder string
	// Until is when the lease runs out.
	Until time.Duration
}

// Take gives holder the lease, or renews it. It changes nothing and returns
// false if another's lease is still running.
func (l *Lease) Take(holder string, now, ttl time.Duration) bool {
	if l.Holder != "" && l.Holder != holder && l.Until > now {
		return false
	}
	l.Holder, l.Until = holder, after(now, ttl)
	return true
}

// HeldBy reports whether the lease is holder's, run out or not.
func (l *Lease) HeldBy(holder string) bool { return holder != "" && l.Holder == holder }

// Settle releases the lease, or renews it for d.
func (l *Lease) Settle(release bool, now, d time.Duration) {
	if l.Until = after(now, d); release {
		*l = Lease{}
	}
}

// after adds without overflow, so that the longest duration means "for ever".
func after(now, d time.Duration) time.Duration {
	return now + min(max(d, 0), math.MaxInt64-now)
}

// Hourly counts records by hour since 1970.
type Hourly map[int64]int64

// hoursKept reaches both ways from the present, because a writer's clock may be ahead.
const hoursKept = 25

// Count adds a record of the given time, unless it is far from now.
func (h Hourly) Count(at, now time.Time) {
	present := now.Unix() / 3600
	far := func(hour, _ int64) bool { return hour < present-hoursKept || hour > present+hoursKept }
	hour := at.Unix() / 3600
	if far(hour, 0) {
		return
	}
	if h[hour]++; h[hour] == 1 {
		maps.DeleteFunc(h, far)
	}
}
