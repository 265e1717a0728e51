package delivery

import (
	"container/heap"
	"time"

	"github.com/parsec/parsec/outbox"
)

const (
	// readAhead is how long before its next send a tenant may have rows in memory.
	readAhead = time.Second
	// feedEvery is how often tenants that found no room in the process look again, and feedAtOnce how many.
	feedEvery  = 20 * time.Millisecond
	feedAtOnce = 256
)

func (s *sender) dispatchNow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch(s.e.Now())
}

// dispatch starts every send that may start, a tenant at a time, and sets the
// timer for when more may. It follows each change of state.
func (s *sender) dispatch(now outbox.Time) {
	if s.ctx != nil && s.ctx.Err() != nil {
		s.wake.Send()
		return
	}
	for len(s.alarms) > 0 && s.alarms[0].alarm <= now {
		t := s.alarms[0]
		heap.Pop(&s.alarms)
		t.alarm = 0
		s.review(t, now)
	}
	s.feedStarved(now)
	next := s.dueRereads(now)
	if s.route.Guard.traits.OneAddress {
		next = min(next, s.reviewWhole(now))
	}
	for s.turns.len() > 0 {
		if at := s.opensAt(now); at > now {
			next = min(next, at)
			break
		}
		t := s.turns.pop()
		t.inTurns = false
		s.takeTurn(t, now)
		s.review(t, now)
	}
	if s.reads.len() > 0 {
		if at := s.readsOpenAt(now); at <= now {
			s.wake.Send()
		} else {
			next = min(next, at)
		}
	}
	if len(s.alarms) > 0 {
		next = min(next, s.alarms[0].alarm)
	}
	if s.starved.len() > 0 {
		next = min(next, s.feedAt)
	}
	if next < s.timerAt {
		s.timerAt = next
		// The store's clock may step, so a long wait is made in parts.
		s.timer.Reset(min(next, now.Add(time.Minute)).Sub(now))
	}
}

// opensAt returns when the sink as a whole allows another send. It is never if
// that waits for something other than time.
func (s *sender) opensAt(now outbox.Time) outbox.Time {
	limits := &s.route.Guard.limits
	if s.ctx == nil || s.paused || !s.e.leases.mayStart() ||
		limits.Concurrency > 0 && s.sending >= s.share.Slots || limits.Rate > 0 && s.share.Rate == 0 {
		return never
	}
	return max(s.pace.next, s.wholeOpensAt(now))
}

// wholeOpensAt is opensAt for the receiver of a sink with one address.
func (s *sender) wholeOpensAt(now outbox.Time) outbox.Time {
	switch {
	case !s.route.Guard.traits.OneAddress:
		return 0
	case s.whole.down():
		return s.probeAt(&s.whole, now)
	}
	return s.whole.opensAt()
}

// reviewWhole keeps nothing in memory for a sink whose one receiver is down, and
// returns when it needs another look.
func (s *sender) reviewWhole(now outbox.Time) outbox.Time {
	if s.whole.down() && s.probeAt(&s.whole, now) > now || s.whole.opensAt() > now.Add(readAhead) {
		for range s.turns.len() {
			t := s.turns.pop()
			t.inTurns = false
			s.dropReady(t)
			s.review(t, now)
		}
	}
	if len(s.tenants) == 0 || s.paused {
		return never
	}
	return s.planExpiry(&s.whole, nil, now)
}

// takeTurn starts one of a tenant's sends, if it still may.
func (s *sender) takeTurn(t *tenant, now outbox.Time) {
	r := s.receiverOf(t)
	switch {
	case t.ready.len() == 0 || t.paused || s.tenantOpensAt(t, now) > now:
	case r.down() && !t.ready.items[0].probe:
		s.dropReady(t) // it was read before the receiver went down
	case !r.down() && t.sending >= t.window:
	case s.route.Guard.limits.Concurrency == 0 && s.e.sends.room(int64(t.sending), t.sick) == 0:
		s.starve(t, now)
	default:
		s.start(t, r, now)
	}
}

// tenantOpensAt returns when a tenant's own rate and receiver allow another send.
func (s *sender) tenantOpensAt(t *tenant, now outbox.Time) outbox.Time {
	switch r := s.receiverOf(t); {
	case r == &s.whole:
		return t.pace.next
	case r.down():
		return max(t.pace.next, s.probeAt(r, now))
	default:
		return max(t.pace.next, r.opensAt())
	}
}

// review puts a tenant where it belongs: in line for a turn or a read, asleep, or out of memory.
func (s *sender) review(t *tenant, now outbox.Time) {
	due := t.nextDue()
	if t.sending > 0 && !t.sick {
		if slowAt := t.progressed.Add(slowAfter); now < slowAt {
			s.setAlarm(t, slowAt)
		} else {
			s.setSick(t, true)
			s.dropReady(t)
			due = t.nextDue()
		}
	}
	if t.paused {
		s.dropReady(t)
		if due = t.nextDue(); due != never {
			return
		}
	}
	if t.ready.len() == 0 && due > now {
		if due != never {
			s.setAlarm(t, due)
		} else if len(t.active) == 0 {
			s.forgetIdle(t, now)
		}
		return
	}
	r := s.receiverOf(t)
	if r != &s.whole && !s.paused {
		s.setAlarm(t, s.planExpiry(r, t, now))
	}
	at := s.tenantOpensAt(t, now)
	if at > now {
		s.setAlarm(t, at)
	}
	if at > now.Add(readAhead) || at > now && r.down() {
		s.dropReady(t)
		return
	}
	if t.ready.len() > 0 && at <= now && (t.sending < t.window || r.down()) && !t.inTurns && !t.starved {
		t.inTurns = true
		s.turns.push(t)
	}
	if t.sending >= t.window {
		s.hurry()
	}
	if due > now {
		s.setAlarm(t, due)
	} else if !t.inReads && !t.reading && !t.starved && s.wantsRows(t, now) {
		t.inReads = true
		s.reads.push(t)
	}
}

func (s *sender) forgetIdle(t *tenant, now outbox.Time) {
	at := max(t.progressed.Add(idleAfter), t.pace.next, t.receiver.opensAt())
	if t.inTurns || t.inReads || t.inStarved || t.reading || t.receiver.publishing || t.receiver.expiry.running() {
		at = max(at, now.Add(idleAfter))
	}
	if at > now {
		s.setAlarm(t, at)
		return
	}
	if t.alarm != 0 {
		heap.Remove(&s.alarms, int(t.alarmIndex))
		t.alarm = 0
	}
	if s.newest == t {
		s.newest = nil
	}
	delete(s.tenants, t.name)
}

// setAlarm has a tenant reviewed at the given time, if not sooner.
func (s *sender) setAlarm(t *tenant, at outbox.Time) {
	switch {
	case at == never:
	case t.alarm == 0:
		t.alarm = at
		heap.Push(&s.alarms, t)
	case at < t.alarm:
		t.alarm = at
		heap.Fix(&s.alarms, int(t.alarmIndex))
	}
}

// starve has a tenant wait until the process has room for it.
func (s *sender) starve(t *tenant, now outbox.Time) {
	if s.starved.len() == 0 {
		s.feedAt = now.Add(feedEvery)
	}
	if t.starved = true; !t.inStarved {
		t.inStarved = true
		s.starved.push(t)
	}
}

func (s *sender) feedStarved(now outbox.Time) {
	if s.starved.len() == 0 || now < s.feedAt {
		return
	}
	s.feedAt = now.Add(feedEvery)
	for range min(s.starved.len(), feedAtOnce) {
		t := s.starved.pop()
		t.inStarved, t.starved = false, false
		s.review(t, now)
	}
}
