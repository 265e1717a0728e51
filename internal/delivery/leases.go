package delivery

import (
	"context"
	"crypto/rand"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/outbox"
)

const (
	// maxSilence is how long a process goes on starting sends without news from the
	// store. So it is the longest that a pause or a cancellation can go unheeded.
	maxSilence = 5 * time.Second
	// reportEvery is how often a process says what it is sending, and how much of a limit it needs.
	reportEvery = 500 * time.Millisecond
	// maxSendingShown keeps a heartbeat small.
	maxSendingShown = 10_000
)

// leases keeps this process's heartbeat, and its share of each sink. Only the
// goroutine that talks to Store.Sync uses it, but for id and the atomic fields.
type leases struct {
	e  *Engine
	id string
	// mayStartUntil is in nanoseconds since the clock started.
	mayStartUntil atomic.Int64
	routesChanged atomic.Bool
	// sawPeers is set once another process has been alive beside this one.
	sawPeers atomic.Bool

	// changed is set when the mirror has news of processes or leases.
	changed, hasPeers bool
	heartbeat         process
	// outdated is set when the stored heartbeat says less than this one.
	outdated, renewing bool
	renewed, reported  time.Time
	// toHeed is the version of a change that the senders are still acting on.
	toHeed int64
	// published has the settings entries that this process has written.
	published map[string]bool
}

func newLeases(e *Engine) *leases {
	return &leases{e: e, id: rand.Text()[:12], changed: true, published: map[string]bool{}}
}

// mayStart reports whether the process is sure enough of its leases to start a send.
func (l *leases) mayStart() bool { return !l.passed(l.mayStartUntil.Load()) }

// passed reports whether the time has come that mayStartUntil once held.
func (l *leases) passed(until int64) bool { return int64(time.Since(l.e.clock.start)) >= until }

func (l *leases) heed(version int64) { l.toHeed = max(l.toHeed, version) }

// renew queues the heartbeat if it is due.
func (l *leases) renew() {
	if l.routesChanged.Swap(false) {
		l.outdated, l.changed = true, true
		clear(l.published)
	}
	if l.e.NoWorkers || l.renewing || !l.outdated && time.Since(l.renewed) < l.e.LeaseTTL/4 {
		return
	}
	l.heartbeat.Lease, l.heartbeat.Sinks = l.e.LeaseTTL, map[string]sharing{}
	for name, route := range *l.e.routes.Load() {
		l.heartbeat.Sinks[name] = route.sharing()
	}
	began := time.Now()
	l.renewing, l.outdated = true, false
	l.e.shared.submit(volatile(set(entryName(processEntry, l.id), l.heartbeat, l.e.LeaseTTL)), func(_ int64, err error) {
		if l.renewing = false; err == nil {
			l.renewed = began
		} else {
			l.outdated = true
		}
	})
}

// review follows each exchange with the store, which began at the given time.
func (l *leases) review(began time.Time) {
	if l.e.NoWorkers {
		return
	}
	measure := began.Sub(l.reported) >= reportEvery
	if measure {
		l.reported = began
		l.noteSending()
	}
	if l.changed || measure {
		processes := l.e.shared.liveProcesses()
		if l.hasPeers = len(processes) > 1; l.hasPeers {
			l.sawPeers.Store(true)
		}
		if _, known := processes[l.id]; !known {
			l.outdated = true
		}
		for s := range l.e.eachSender {
			if l.changed || s.sharesChange() {
				l.rebalance(s, processes, measure)
			}
		}
	}
	if l.changed {
		l.publishSettings()
	}
	l.changed = false
	l.acknowledge()

	stalled := !l.mayStart()
	l.mayStartUntil.Store(int64(min(began.Add(maxSilence).Sub(l.e.clock.start), l.renewed.Add(l.e.LeaseTTL).Sub(l.e.clock.start))))
	if stalled {
		for s := range l.e.eachSender {
			s.dispatchNow()
		}
	}
	if l.outdated {
		l.e.shared.wake.Send()
	}
}

func (l *leases) noteSending() {
	var sending []int64
	for s := range l.e.eachSender {
		sending = s.appendSending(sending, reportEvery/2)
	}
	slices.Sort(sending)
	if sending = sending[:min(len(sending), maxSendingShown)]; !slices.Equal(sending, l.heartbeat.Sending) {
		l.heartbeat.Sending, l.outdated = sending, true
	}
}

// acknowledge tells the maker of a change once no sender can undo it.
func (l *leases) acknowledge() {
	if l.toHeed == l.heartbeat.Heeded {
		return
	}
	for s := range l.e.eachSender {
		if !s.heeded() {
			return
		}
	}
	l.heartbeat.Heeded, l.outdated = l.toHeed, true
}

// rebalance moves this process's part of a sink's leases towards its fair share.
func (l *leases) rebalance(s *sender, processes map[string]process, measure bool) {
	name := s.name
	stored, version := l.e.shared.leasesOf(name)
	next := stored.without(func(id string) bool { _, alive := processes[id]; return !alive && id != l.id })
	route := l.e.Route(name)
	want := next.target(l.id, name, route, processes)
	held := next.Holders[l.id]
	use := s.adopt(held.within(want), next.handedOver(l.id), measure)
	next.claim(l.id, want, use, route)
	if !reflect.DeepEqual(next, stored.without(func(string) bool { return false })) && !s.writingLeases {
		s.writingLeases = true
		l.e.shared.submit(next.write(name, version), func(int64, error) { s.writingLeases, l.changed = false, true })
	}
}

// publishSettings stores what processes without this one's config need to know.
// It writes each once, so that processes which disagree do not take turns for ever.
func (l *leases) publishSettings() {
	publish := func(w outbox.Write, same bool) {
		if (!same || l.e.shared.version(w.Name).version == 0) && !l.published[w.Name] {
			l.published[w.Name] = true
			l.e.shared.submit(w, func(_ int64, err error) {
				if err != nil {
					delete(l.published, w.Name)
					l.changed = true
				}
			})
		}
	}
	routes := *l.e.routes.Load()
	for name, route := range routes {
		publish(set(entryName(settingsEntry, name), route.settings(), 0), l.e.shared.settingsOf(name) == route.settings())
	}
	if len(routes) > 0 || l.e.History != nil {
		stored, own := l.e.shared.storedHistory(), l.e.HistorySettings()
		publish(set(entryName(historyEntry), own, 0), stored != nil && *stored == own)
	}
}

// leave gives up the process's leases, so that others need not wait for them
// and do not mistake its exit for a crash. Those that a send is still using run out by themselves.
func (l *leases) leave(ctx context.Context) {
	if l.renewed.IsZero() {
		return
	}
	s := l.e.shared
	for ctx.Err() == nil {
		var writes []queuedWrite
		busy := false
		for sender := range l.e.eachSender {
			stored, version := s.leasesOf(sender.name)
			if _, holds := stored.Holders[l.id]; holds && !sender.stopped.Load() {
				busy = true
			} else if holds && len(writes) < outbox.MaxBatch-1 {
				next := sinkLeases{Holders: maps.Clone(stored.Holders), Crashed: stored.Crashed}
				delete(next.Holders, l.id)
				writes = append(writes, queuedWrite{Write: next.write(sender.name, version)})
			}
		}
		done := len(writes) == 0
		if done && busy {
			return
		} else if done {
			writes = append(writes, queuedWrite{Write: volatile(removal(entryName(processEntry, l.id)))})
		}
		written, _, err := s.exchange(ctx, writes)
		if err != nil || done {
			return
		}
		s.forgetRefused(writes, written)
	}
}
