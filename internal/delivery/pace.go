package delivery

import (
	"math"
	"time"

	"github.com/parsec/parsec/outbox"
)

// pace spaces sends evenly.
type pace struct{ next outbox.Time }

// paceSlack is how late a send may be without delaying those after it, which makes up for coarse timers.
const paceSlack = 20 * time.Millisecond

// longestHandOverWait bounds how long a tenant's rate delays its first send from another process.
const longestHandOverWait = time.Minute

// take counts a send at a rate, which is no limit if it is zero.
func (p *pace) take(now outbox.Time, rate float64) {
	if rate <= 0 {
		p.next = 0
		return
	}
	if now.Sub(p.next) > paceSlack {
		p.next = now
	}
	p.next = min(p.next+outbox.Time(min(math.Ceil(1e6/rate), 1<<53)), 1<<53)
}

// giveBack undoes the turn that left the pace as it was then, unless another has been taken since.
func (p *pace) giveBack(then pace, now outbox.Time) {
	if *p == then {
		p.next = min(p.next, now)
	}
}

// hasten brings the next send forward to suit a higher rate.
func (p *pace) hasten(now outbox.Time, rate float64) {
	fresh := pace{next: now}
	fresh.take(now, rate)
	p.next = min(p.next, fresh.next)
}

// slowdown finds the rate that a receiver will take, from when it throttles.
//
// After the first throttling it starts low and speeds up with each delivery.
// After a later one it drops a little below the rate that was too much, creeps
// back up to it, and only then speeds up again, as TCP's CUBIC does. Each
// throttling may cost a pause, so most of the time is spent just under the limit.
type slowdown struct {
	pace
	// rate is the limit while searching, and ceiling the rate that was last too much.
	rate, ceiling float64
	// since is when sending went on after the last throttling, and creep how long it takes to reach the ceiling.
	since outbox.Time
	creep time.Duration
	// gap is the recent mean time between sends, in seconds.
	gap       float64
	lastStart outbox.Time
	delivered int
}

const (
	// A search starts at searchFrom sends a second. Each delivery adds a share of the rate, up to searchStep.
	searchFrom   = 5.0
	searchGrowth = 0.08
	searchStep   = 2.0
	slowestRate  = 0.2
	// drop is how far below the ceiling it goes on from.
	drop = 0.08
	// forgetAfter is in units of creep. By then the limit is eighty times the ceiling.
	forgetAfter = 11
)

// limit returns the rate to send at, or zero once the receiver's throttling is forgotten.
func (s *slowdown) limit(now outbox.Time) float64 {
	x := max(now.Sub(s.since).Seconds(), 0) / s.creep.Seconds()
	switch {
	case x > forgetAfter:
		return 0
	case s.ceiling == 0:
		return s.rate
	}
	return s.ceiling * (1 + drop*(x-1)*(x-1)*(x-1))
}

func (s *slowdown) started(now outbox.Time) {
	limit := s.limit(now)
	if least := 1 / max(limit, slowestRate); s.lastStart > s.since {
		// A long gap means that there was nothing to send, not that the receiver is slow.
		s.gap += (min(now.Sub(s.lastStart).Seconds(), 4*least) - s.gap) / 4
	} else {
		s.gap = least
	}
	s.lastStart = now + 1
	s.take(now, limit)
}

func (s *slowdown) succeeded() {
	s.delivered++
	s.rate += min(s.rate*searchGrowth, searchStep)
}

// throttled returns the slowdown that follows s, which may be nil, when the
// receiver asks for a pause, having taken so many messages in the last second.
func (s *slowdown) throttled(now outbox.Time, pause time.Duration, lastSecond int) *slowdown {
	next := &slowdown{rate: max(searchFrom, float64(lastSecond)/2), since: now.Add(pause), creep: 4*time.Second + 10*min(pause, time.Minute)}
	if s == nil || s.limit(now) == 0 {
		return next
	}
	next.ceiling = min(s.limit(now), 1.1/max(s.gap, 1e-7))
	switch {
	case s.delivered == 0 && s.ceiling == 0:
		next.ceiling, next.rate = 0, max(s.rate/2, slowestRate)
		return next
	case s.delivered == 0:
		next.ceiling = s.ceiling // it refuses whatever the rate, which says nothing of its limit
	case s.delivered == 1 && s.ceiling != 0:
		next.ceiling *= 0.8 // the last guess was far over
	case s.ceiling != 0 && now.Sub(s.since) < s.creep/8:
		next.ceiling *= 0.9 // the last guess was well over
	}
	next.ceiling = max(next.ceiling, slowestRate)
	next.creep = max(next.creep, time.Duration(20*float64(time.Second)/next.ceiling)) // long enough for twenty sends
	return next
}
