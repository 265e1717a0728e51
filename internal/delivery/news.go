package delivery

import (
	"context"

	"github.com/parsec/parsec/outbox"
)

// notify tells the senders of new messages.
func (e *Engine) notify(notices []outbox.Notice) {
	for from := 0; from < len(notices); {
		to := from + 1
		for to < len(notices) && notices[to].Sink == notices[from].Sink {
			to++
		}
		if s := e.sender(notices[from].Sink); s != nil {
			s.rowsAdded(notices[from:to])
		}
		from = to
	}
}

func (s *sender) rowsAdded(notices []outbox.Notice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	for _, n := range notices {
		if !s.share.Slices.has(firstSlice(n.Tenant) + n.Part) {
			continue
		}
		t := s.tenant(n.Tenant, now)
		s.noticed(t, n.Part, n.Timed)
		s.review(t, now)
	}
	s.dispatch(now)
}

// noticed has the new rows of a lane read. They come after all that have been.
func (s *sender) noticed(t *tenant, part uint8, timed bool) {
	q := &t.queues[queueIndex(part, false)]
	if q.next == never && !t.reading {
		// Rows that were taken with no read have not moved the cursor, and on
		// Postgres a read walks over those that have since been removed.
		q.after.Seq = max(q.after.Seq, s.noticedUpTo.Load())
	}
	if q.next = 0; timed {
		s.expect(t, part, outbox.Position{Due: 1})
	}
	s.newest = t
}

// pauseChanged takes what the mirror now says of a pause, of one tenant or else of all.
func (s *sender) pauseChanged(tenantName string, oneTenant bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	ofSink, ofTenant := s.e.shared.pausesOf(s.name, tenantName)
	if t := s.tenants[tenantName]; oneTenant && t != nil {
		t.paused = ofTenant.Paused
		s.review(t, now)
	}
	if paused := ofSink.Paused || s.e.shared.suspended() != nil; paused != s.paused {
		s.paused = paused
		for _, t := range s.tenants {
			s.dropReady(t)
			s.review(t, now)
		}
	}
	s.dispatch(now)
}

// reread is a change that was announced in advance. Its maker may die before
// confirming it, so the rows are read again at the given time.
type reread struct {
	at     outbox.Time
	change *change
}

// rowsChanged tells the senders of a change that someone else has made, or is about to make, to some tenants' rows.
func (e *Engine) rowsChanged(c change) {
	if s := e.sender(c.Sink); s != nil {
		s.rowsChanged(c)
	} else if c.Sink == "" && len(c.Tenants) > 0 {
		for s := range e.eachSender {
			s.rowsChanged(c)
		}
	}
}

func (s *sender) rowsChanged(c change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	if c.Coming {
		s.rereads.push(reread{now.Add(2 * s.e.StoreTimeout), &c})
		s.dispatch(now)
		return
	}
	s.changes++
	s.e.changes.Add(1)
	for _, name := range c.Tenants {
		t := s.tenant(name, now)
		for _, j := range t.active {
			j.recalled, j.erased = true, j.erased || c.Erased
			j.cancelled = j.cancelled || c.cancels(j.Seq)
			if j.stage != sending && !j.unheeded {
				j.unheeded = true
				s.unheeded++
			}
		}
		s.readAgain(t, now)
	}
	s.dispatch(now)
}

// dueRereads acts on the announced changes whose time is up, and returns when the next one's is.
func (s *sender) dueRereads(now outbox.Time) outbox.Time {
	for s.rereads.len() > 0 {
		if at := s.rereads.items[0].at; at > now {
			return at
		}
		for _, name := range s.rereads.pop().change.Tenants {
			s.readAgain(s.tenant(name, now), now)
		}
	}
	return never
}

// heeded reports whether the jobs that were parking a message or storing a
// receipt at the last change have all finished.
func (s *sender) heeded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unheeded == 0
}

// readAnew is for a sender that may have missed news.
func (s *sender) readAnew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	s.forgetAllRead(now)
	s.dispatch(now)
}

// forgetAllRead also forgets how high Seqs had got, since a store that has lost rows may use theirs again.
func (s *sender) forgetAllRead(now outbox.Time) {
	s.e.changes.Add(1)
	s.newestHeld = 0
	s.newestPut.Store(0)
	s.noticedUpTo.Store(0)
	for _, t := range s.tenants {
		s.readAgain(t, now)
	}
	s.findLanes(s.share.Slices, 0)
}

// laneSearch goes through a sink's tenants for the lanes of some slices.
type laneSearch struct {
	slices, crashed sliceSet
	from            string
	// round numbers the search, so that a page of an earlier one can be recognised.
	round int
}

// carefulSends is how many of a tenant's sends are recorded in advance after a
// crash. What was in flight is at the front of the queues, so it is among them.
const carefulSends = 8 * maxWindow

func (s *sender) findLanes(slices, crashed sliceSet) {
	s.search = laneSearch{slices: s.search.slices | slices, crashed: s.search.crashed | crashed, round: s.search.round + 1}
	s.wake.Send()
}

// searchLanes takes the next page of the search, and reports whether there is one.
func (s *sender) searchLanes(ctx context.Context) (bool, error) {
	s.mu.Lock()
	search := s.search
	s.mu.Unlock()
	if search.slices == 0 {
		return false, nil
	}
	lanes, more, err := s.e.Lanes(ctx, outbox.LanesRequest{Sink: s.name, From: search.from, Limit: outbox.MaxBatch})
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	for _, lane := range lanes {
		slice := firstSlice(lane.Tenant) + lane.Part
		if !(search.slices & s.share.Slices).has(slice) {
			continue
		}
		t := s.tenant(lane.Tenant, now)
		if s.e.leases.sawPeers.Load() && t.nextDue() == never && len(t.active) == 0 && t.pace.next <= now {
			// Its last holder may have sent a moment ago. With no bound, frequent hand-overs would starve it.
			t.pace.take(now, s.route.TenantRate)
			t.pace.next = min(t.pace.next, now.Add(longestHandOverWait))
		}
		if search.crashed.has(slice) {
			t.careful = int32(max(carefulSends, 8*s.route.Guard.limits.Concurrency))
		}
		if inFuture(lane.Oldest, now) {
			s.rescheduleAll()
		}
		s.expectAll(t, lane.Part)
		s.review(t, now)
	}
	switch {
	case s.search.round != search.round:
	case more:
		s.search.from = lanes[len(lanes)-1].Tenant + "\x00"
	default:
		s.search = laneSearch{round: search.round}
	}
	s.dispatch(now)
	return true, nil
}
