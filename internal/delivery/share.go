package delivery

import (
	"math"
	"slices"
	"time"

	"github.com/parsec/parsec/outbox"
)

// share is a sender's part of its sink.
type share struct {
	lease
	// handed has the rows that their slices' last holder is still sending, and
	// passedOver those of them that a read has met.
	handed     map[int64]bool
	passedOver map[int64]outbox.Row
	// starts and peak measure the use of the sink's limits since measured.
	starts, peak int
	measured     outbox.Time
}

// sharesChange reports whether the sender may have more to say in the sink's leases.
func (s *sender) sharesChange() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	limits := s.route.Guard.limits
	return len(s.share.Handed) > 0 || (limits.Rate > 0 || limits.Concurrency > 0) && s.e.leases.hasPeers
}

// adopt makes a lease the sender's own at once, and returns what it has to say of its sending.
func (s *sender) adopt(l lease, handed map[int64]bool, measure bool) usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, before := s.e.Now(), s.share.Slices
	if measure && s.e.leases.hasPeers {
		s.measureNeeds(now)
	}
	if l.Rate > s.share.Rate {
		s.pace.hasten(now, l.Rate)
	}
	l.usage = s.share.usage
	s.share.lease, s.share.handed = l, handed
	s.slices.Store(uint64(l.Slices))
	if before != l.Slices {
		s.changes++
		s.e.changes.Add(1)
	}
	if before&^l.Slices != 0 {
		for _, t := range s.tenants {
			s.forgetUnowned(t)
			s.review(t, now)
		}
	}
	if gained := l.Slices &^ before; gained != 0 {
		s.findLanes(gained, l.Crashed&gained)
		if inFuture(s.setBackFrom, now) {
			s.rescheduleAll()
		}
	}
	for seq, row := range s.share.passedOver {
		if !handed[seq] {
			delete(s.share.passedOver, seq)
			s.readAgain(s.tenant(row.Tenant, now), now)
		}
	}
	s.share.Handed = nil
	for seq, j := range s.inHand {
		if !s.owns(j.tenant, j.Part) {
			s.share.Handed = append(s.share.Handed, seq)
		}
	}
	slices.Sort(s.share.Handed)
	s.dispatch(now)
	s.share.inFlight = s.sending
	return s.share.usage
}

// measureNeeds asks for all there is of a limit that has held the sender back,
// and otherwise for a little more than it used.
func (s *sender) measureNeeds(now outbox.Time) {
	limits, sh := s.route.Guard.limits, &s.share
	if limits.Rate > 0 {
		step := limits.Rate / 50 // which keeps small changes out of the store
		used := float64(sh.starts) / max(now.Sub(sh.measured), time.Millisecond).Seconds()
		sh.NeedsRate = step * math.Ceil(1.25*used/step+0.5)
		if s.turns.len() > 0 && s.pace.next > now || sh.starts > 1 && used >= 0.9*sh.Rate {
			sh.NeedsRate = limits.Rate
		}
	}
	if limits.Concurrency > 0 {
		if sh.NeedsSlots = float64(sh.peak); sh.peak >= sh.Slots && s.turns.len() > 0 {
			sh.NeedsSlots = float64(limits.Concurrency)
		}
	}
	sh.starts, sh.peak, sh.measured = 0, s.sending, now
}

func (s *sender) owns(t *tenant, part uint8) bool { return s.share.Slices.has(t.firstSlice + part) }

// forgetUnowned lets go of what a tenant has in slices that are now another process's.
func (s *sender) forgetUnowned(t *tenant) {
	s.dropReady(t)
	t.outdated = t.reading // the slices may be back before the read is
	for _, j := range t.active {
		j.recalled = j.recalled || !s.owns(t, j.Part)
	}
	for i := range t.queues {
		if !s.owns(t, partOf(i)) {
			t.queues[i] = queue{next: never}
		}
	}
}

// appendSending adds the rows whose sends began at least so long ago.
func (s *sender) appendSending(rows []int64, atLeast time.Duration) []int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sending == 0 {
		return rows
	}
	before := s.e.Now().Add(-atLeast)
	for seq, j := range s.inHand {
		if j.stage == sending && j.began <= before {
			rows = append(rows, seq)
		}
	}
	return rows
}
