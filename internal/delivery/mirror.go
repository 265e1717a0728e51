package delivery

import (
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/parsec/parsec/outbox"
)

// mirror is this process's copy of the outbox's entries.
type mirror struct {
	mu         sync.RWMutex
	versions   map[string]entryVersion
	processes  map[string]process
	sinks      map[string]*sinkEntries
	history    *History
	suspension *Suspension
}

type entryVersion struct {
	version int64
	// lapses is zero for an entry that lasts. The store drops it no later, unless its clock is set back.
	lapses time.Time
}

type sinkEntries struct {
	leases       sinkLeases
	settings     sinkSettings
	pause        Pause
	tenantPauses map[string]Pause
	troubles     map[string]Trouble
}

// apply takes an entry that was read at the given time, which was now on the
// store's clock. One with no Version is gone.
func (m *mirror) apply(entry outbox.Entry, read time.Time, now outbox.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name, tenant, hasTenant := strings.Cut(entry.Name[1:], "\x00")
	switch entry.Name[0] {
	case processEntry:
		applyTo(m.processes, name, entry.Value)
		if lease := m.processes[name].Lease; lease > 0 {
			entry.TTL = min(entry.TTL, lease)
		}
	case leaseEntry:
		m.sinkForWriting(name).leases, _ = decodeEntry[sinkLeases](entry.Value)
	case settingsEntry:
		m.sinkForWriting(name).settings, _ = decodeEntry[sinkSettings](entry.Value)
	case troubleEntry:
		troubles := m.sinkForWriting(name).troubles
		applyTo(troubles, tenant, entry.Value)
		if t := troubles[tenant]; inFuture(t.At, now) {
			t.setBack(t.At.Sub(now))
			troubles[tenant] = t
		}
	case pauseEntry:
		if hasTenant {
			applyTo(m.sinkForWriting(name).tenantPauses, tenant, entry.Value)
		} else {
			m.sinkForWriting(name).pause, _ = decodeEntry[Pause](entry.Value)
		}
	case historyEntry:
		m.history = optional[History](entry.Value)
	case suspensionEntry:
		m.suspension = optional[Suspension](entry.Value)
	}
	switch {
	case entry.Version == 0:
		delete(m.versions, entry.Name)
	case entry.TTL == 0:
		m.versions[entry.Name] = entryVersion{version: entry.Version}
	default:
		m.versions[entry.Name] = entryVersion{entry.Version, read.Add(entry.TTL)}
	}
}

func applyTo[T entryValue](values map[string]T, key string, data []byte) {
	if value, ok := decodeEntry[T](data); ok {
		values[key] = value
	} else {
		delete(values, key)
	}
}

func optional[T entryValue](data []byte) *T {
	if value, ok := decodeEntry[T](data); ok {
		return &value
	}
	return nil
}

func (m *mirror) sinkForWriting(name string) *sinkEntries {
	if m.sinks[name] == nil {
		m.sinks[name] = &sinkEntries{tenantPauses: map[string]Pause{}, troubles: map[string]Trouble{}}
	}
	return m.sinks[name]
}

// sink is for a caller that holds the lock.
func (m *mirror) sink(name string) sinkEntries {
	if s := m.sinks[name]; s != nil {
		return *s
	}
	return sinkEntries{}
}

func (m *mirror) version(name string) entryVersion {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.versions[name]
}

// names returns the entries that match.
func (m *mirror) names(match func(name string, v entryVersion) bool) (names []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for name, v := range m.versions {
		if match(name, v) {
			names = append(names, name)
		}
	}
	return names
}

func (v entryVersion) lapsedBy(t time.Time) bool { return !v.lapses.IsZero() && v.lapses.Before(t) }

// liveProcesses returns the processes that send. The values must not be changed.
func (m *mirror) liveProcesses() map[string]process {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.processes)
}

func (m *mirror) lapsedProcesses(by time.Time) (names []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for id := range m.processes {
		if m.versions[string(processEntry)+id].lapsedBy(by) {
			names = append(names, entryName(processEntry, id))
		}
	}
	return names
}

func (m *mirror) process(id string) (p process, alive bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	p, alive = m.processes[id]
	return p, alive
}

func (m *mirror) alive(id string) bool {
	_, alive := m.process(id)
	return alive
}

// leasesOf returns a sink's leases, which must not be changed, and their version.
func (m *mirror) leasesOf(sinkName string) (sinkLeases, int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.sink(sinkName).leases, m.versions[entryName(leaseEntry, sinkName)].version
}

func (m *mirror) settingsOf(sinkName string) sinkSettings {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.sink(sinkName).settings
}

// pausesOf returns the pause or resume of a sink, and that of one of its tenants.
func (m *mirror) pausesOf(sinkName, tenant string) (ofSink, ofTenant Pause) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	s := m.sink(sinkName)
	return s.pause, s.tenantPauses[tenant]
}

func (m *mirror) troubleOf(sinkName, tenant string) (Trouble, int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.sink(sinkName).troubles[tenant], m.versions[entryName(troubleEntry, sinkName, tenant)].version
}

func (m *mirror) storedHistory() *History {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.history
}

func (m *mirror) suspended() *Suspension {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.suspension
}
