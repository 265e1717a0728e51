package delivery

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

func changeWrite(c change) outbox.Write {
	return volatile(set(entryName(changeEntry, rand.Text()), c, removalTTL))
}

// Change is Settle for anyone but a sink's sender. It tells every process to read
// the rows' tenants again. With erased, the tenants' sends in flight leave no receipt.
//
// A process may still send what it had read until Heeded has returned.
func (e *Engine) Change(ctx context.Context, req outbox.SettleRequest, erased bool) ([]outbox.ChangeResult, error) {
	if len(req.Changes) == 0 {
		return nil, nil
	}
	c := change{Sink: req.Sink, Erased: erased, Coming: true}
	for i := range req.Changes {
		c.Tenants = append(c.Tenants, req.Changes[i].Row.Tenant)
	}
	c.Tenants = slices.Compact(slices.Sorted(slices.Values(c.Tenants)))
	if _, err := e.shared.write(ctx, changeWrite(c)); err != nil {
		return nil, err
	}
	if req.Receipts != nil {
		req.Keep = e.keeper.added(len(req.Receipts.Keys) + len(req.Receipts.Data))
	}
	results, err := e.Settle(ctx, req)
	for i, r := range results {
		if made := &req.Changes[i]; r.Found && made.Action == outbox.Remove && made.Row.Rank != outbox.Hold && !erased {
			c.Cancelled = append(c.Cancelled, made.Row.Seq)
		}
	}
	slices.Sort(c.Cancelled)
	c.Coming = false
	_, failure := e.shared.write(context.WithoutCancel(ctx), changeWrite(c))
	return results, cmp.Or(err, failure)
}

// Erasing tells every process that a tenant is being erased from some sinks, or else from all.
// A process that has stalled may hold a message whose row another has since removed.
func (e *Engine) Erasing(ctx context.Context, sinks []string, tenant string) error {
	if len(sinks) == 0 {
		sinks = []string{""}
	}
	for _, name := range sinks {
		if _, err := e.shared.write(ctx, changeWrite(change{Sink: name, Tenants: []string{tenant}, Erased: true})); err != nil {
			return err
		}
	}
	return nil
}

// Heeded returns once every process has acted on the changes and pauses made so
// far, or has had to stop starting sends for want of news.
func (e *Engine) Heeded(ctx context.Context) error {
	version, err := e.shared.write(ctx, changeWrite(change{}))
	for began, pause := time.Now(), time.Millisecond; err == nil && time.Since(began) <= maxSilence; pause = min(2*pause, busyPoll) {
		behind := false
		for _, p := range e.shared.liveProcesses() {
			behind = behind || p.Heeded < version
		}
		if !behind {
			break
		}
		work.Sleep(ctx, pause)
		err = e.shared.refresh(ctx)
	}
	return err
}

// Refresh reads the latest pauses, troubles and sends in flight of all processes.
func (e *Engine) Refresh(ctx context.Context) error { return e.shared.refresh(ctx) }

// defaultMaxAge is taken for a sink whose settings no process has stored.
const defaultMaxAge = 72 * time.Hour

// SetPaused pauses or resumes a sink or, unless tenant is nil, one of its tenants.
// It reports whether that changed anything.
func (e *Engine) SetPaused(ctx context.Context, sinkName string, tenant *string, paused bool) (changed bool, _ error) {
	if err := e.shared.refresh(ctx); err != nil {
		return false, err
	}
	name := entryName(pauseEntry, sinkName)
	current, _ := e.shared.pausesOf(sinkName, "")
	if tenant != nil {
		name = entryName(pauseEntry, sinkName, *tenant)
		_, current = e.shared.pausesOf(sinkName, *tenant)
	}
	if current.Paused == paused {
		return false, nil
	}
	w := set(name, Pause{Paused: paused, At: e.Now()}, 0)
	if !paused {
		// The resume is kept only for as long as some message's age can run from it.
		waiting, _, err := e.Scan(ctx, outbox.ScanRequest{Sink: sinkName, Tenant: tenant, Limit: 1})
		if err != nil {
			return false, err
		}
		if w.TTL = removalTTL + cmp.Or(e.settings(sinkName).MaxAge, defaultMaxAge); len(waiting) == 0 {
			w = removal(name)
		}
	}
	_, err := e.shared.write(ctx, w)
	return err == nil, err
}

// resumedAt returns when a tenant or its sink was last paused or resumed.
func (e *Engine) resumedAt(sinkName, tenant string) outbox.Time {
	ofSink, ofTenant := e.shared.pausesOf(sinkName, tenant)
	return max(ofSink.At, ofTenant.At)
}

// Suspend stops every process's sending until it is called with nil.
func (e *Engine) Suspend(ctx context.Context, s *Suspension) error {
	w := removal(entryName(suspensionEntry))
	if s != nil {
		w = set(entryName(suspensionEntry), *s, 0)
	}
	_, err := e.shared.write(ctx, w)
	return err
}

// Uniques is Store.Uniques, repeated within the time limit.
func (e *Engine) Uniques(ctx context.Context, req outbox.UniquesRequest) (page []outbox.Unique, next string, err error) {
	err = e.store.write(ctx, "copying unique ids", func(ctx context.Context) (err error) {
		page, next, err = e.Outbox.Uniques(ctx, req)
		return err
	})
	return page, next, err
}

// Suspended returns the suspension that was in force at the last news, or nil.
func (e *Engine) Suspended() *Suspension { return e.shared.suspended() }

// SinkState is what the processes share about a sink, as of the last news.
type SinkState struct {
	Paused        bool
	PausedTenants map[string]bool
	// Troubles has the receivers that are down or throttled, by tenant. One that
	// is Whole is under the empty tenant.
	Troubles map[string]Trouble
	// Served is set if some live process sends the sink's messages.
	Served bool
}

// Trouble returns the state of a tenant's receiver, which is zero if it is well.
func (s *SinkState) Trouble(tenant string) Trouble {
	if whole := s.Troubles[""]; whole.Whole {
		return whole
	}
	return s.Troubles[tenant]
}

// State describes a sink. Its cost grows with the tenants that are paused or in trouble.
func (e *Engine) State(sinkName string) SinkState {
	m, now, wall := &e.shared.mirror, e.Now(), time.Now()
	m.mu.RLock()
	defer m.mu.RUnlock()
	entries := m.sink(sinkName)
	state := SinkState{Paused: entries.pause.Paused, PausedTenants: map[string]bool{}, Troubles: map[string]Trouble{}}
	for tenant, pause := range entries.tenantPauses {
		if pause.Paused {
			state.PausedTenants[tenant] = true
		}
	}
	for tenant, t := range entries.troubles {
		if (t.Down || t.Throttled(now)) && !m.versions[entryName(troubleEntry, sinkName, tenant)].lapsedBy(wall) {
			state.Troubles[tenant] = t
		}
	}
	for _, p := range m.processes {
		_, serves := p.Sinks[sinkName]
		state.Served = state.Served || serves
	}
	return state
}

// PausedSinks returns the sinks that are paused, or have a tenant that is, sorted.
func (e *Engine) PausedSinks() (names []string) {
	m := &e.shared.mirror
	m.mu.RLock()
	defer m.mu.RUnlock()
	for name, entries := range m.sinks {
		paused := entries.pause.Paused
		for _, pause := range entries.tenantPauses {
			paused = paused || pause.Paused
		}
		if paused {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Sending returns the rows that are being sent: all of this process's, and those
// of others that have taken more than a moment.
func (e *Engine) Sending() map[int64]bool {
	var rows []int64
	for id, p := range e.shared.liveProcesses() {
		if id != e.leases.id {
			rows = append(rows, p.Sending...)
		}
	}
	for s := range e.eachSender {
		rows = s.appendSending(rows, 0)
	}
	sending := make(map[int64]bool, len(rows))
	for _, seq := range rows {
		sending[seq] = true
	}
	return sending
}

// SuspendedWarning is the warning in a status while sending is suspended. It concerns every sink.
const SuspendedWarning = "outbox: nothing is sent until a restore or migration has ended; if it was cut short, run it again"
