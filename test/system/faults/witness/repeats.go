package witness

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

// LostAnswer is the cause of a repeat that follows a send which the receiver kept and did not answer.
const LostAnswer = "receiver lost its answer"

// window is the sends of one process to one tenant of a workload, which share a limit on sends in flight.
type window struct {
	flow   *Flow
	tenant string
	sender int32
}

func (e *entry) windowOf(s send) window { return window{e.flow, e.to.Tenant, s.sender} }

// mayBeReplay reports whether the message may have been parked before its i-th send.
func (e *entry) mayBeReplay(i int) bool {
	limit := e.flow.rules.Attempts
	return limit > 0 && i >= limit || e.first(rejected) < e.sends[i].at
}

// mayBeParked reports whether the i-th send may have been the last of its round, and failed.
func (e *entry) mayBeParked(i int) bool {
	did := e.sends[i].result
	return did == rejected || did != taken && i+1 >= e.flow.rules.Attempts
}

// budget is the repeats that one fault may cause in one window. Replays and
// parkings do not count against a window, and are stored a batch at a time.
type budget struct {
	fault *fault
	window
	batched bool
}

func (b budget) limit() int {
	switch {
	case b.fault.Forgets && b.flow.rules.Route == Relay:
		return math.MaxInt
	case b.batched:
		return dlq.MaxBatch
	}
	return b.flow.rules.InFlight
}

// atRisk reports whether the fault struck the place where the sends' results go.
func (b budget) atRisk() bool {
	switch route := b.flow.rules.Route; {
	case route == Relay:
		return b.batched || !b.fault.SparesSources
	case route == Direct && !b.batched:
		return b.fault.Sender != 0 // nothing is stored, so only the end of its process can cut the answer off
	}
	return !b.fault.SparesStore
}

// exposure is one copy that a send can account for, charged to any one of its budgets.
type exposure []budget

// tracer holds what tracing needs to know across messages.
type tracer struct {
	*History
	// starts has the times of each window's sends, in order.
	starts map[window][]time.Duration
}

// checkRepeats finds a cause for each copy of a message beyond the first.
func (l *History) checkRepeats(a *Audit) {
	type claim struct {
		message, repeats, choices int
		exposures                 []exposure
	}
	var claims []claim
	t, exposed := l.newTracer(), map[budget]int{}
	for n := range l.entries {
		e := &l.entries[n]
		deliveries, lastCopy := e.deliveries()
		if len(e.lineages) > 0 {
			lastCopy = never
		}
		c := claim{message: n, repeats: max(deliveries+len(e.lineages)-1, 0), exposures: t.exposures(e, lastCopy)}
		certain := slices.Clip(e.excuses)
		for _, s := range e.sends {
			if s.result == unanswered {
				certain = append(certain, LostAnswer)
			}
		}
		// The figures count what a repeat could have been traced to, had there been one.
		possible := t.exposures(e, never)
		for _, x := range possible {
			exposed[x[0]]++
		}
		if a.Allowance += len(certain); e.accepted != never && len(certain)+len(possible) == 0 {
			a.Strict++
		}
		a.Repeated += c.repeats
		for _, cause := range certain[:min(c.repeats, len(certain))] {
			a.Causes[cause]++
		}
		if c.repeats -= len(certain); c.repeats > 0 {
			if e.repeatsItself() {
				c.exposures = nil
			}
			for _, x := range c.exposures {
				c.choices += len(x)
			}
			claims = append(claims, c)
		}
	}
	for b, n := range exposed {
		a.Allowance += min(n, b.limit())
	}

	// Those with the least choice go first, so that others do not use up their budgets.
	slices.SortStableFunc(claims, func(a, b claim) int { return a.choices - b.choices })
	spent := map[budget]int{}
	for _, c := range claims {
		for _, x := range c.exposures {
			if i := slices.IndexFunc(x, func(b budget) bool { return spent[b] < b.limit() }); i >= 0 && c.repeats > 0 {
				spent[x[i]]++
				a.Causes[x[i].fault.Name]++
				c.repeats--
			}
		}
		switch {
		case c.repeats > 0 && len(c.exposures) == 0:
			a.add(Untraced, l.story(c.message))
		case c.repeats > 0:
			a.add(Untraced, "more than the sends in flight at "+c.exposures[0][0].fault.Name+" can explain: "+l.story(c.message))
		}
	}
}

func (l *History) newTracer() tracer {
	t := tracer{l, map[window][]time.Duration{}}
	for n := range l.entries {
		e := &l.entries[n]
		for i, s := range e.sends {
			if w := e.windowOf(s); !e.mayBeReplay(i) {
				t.starts[w] = append(t.starts[w], s.at)
			}
		}
	}
	for _, starts := range t.starts {
		slices.Sort(starts)
	}
	return t
}

// storedBy returns a time by which a send's result had been stored: its process has
// since begun a whole window of others, and has had as long as a stall takes to be noticed.
func (t tracer) storedBy(e *entry, s send) time.Duration {
	starts := t.starts[e.windowOf(s)]
	place, _ := slices.BinarySearch(starts, s.at)
	if next := place + e.flow.rules.InFlight; next < len(starts) {
		return max(starts[next], s.at+e.flow.rules.Slow+t.lease/4)
	}
	return never
}

// repeatsItself reports whether one process made all of an enqueued message's deliveries.
// It keeps their results until it can store them, so no fault explains that.
func (e *entry) repeatsItself() bool {
	for i, s := range e.sends {
		if s.sender != e.sends[0].sender || s.result != taken || e.mayBeReplay(i) {
			return false
		}
	}
	return e.flow.rules.Route == Outbox && len(e.lineages) == 0
}

// exposures returns the sends of e that were in flight at a fault which began
// by the given time. The nearest fault comes first in each.
func (t tracer) exposures(e *entry, before time.Duration) (found []exposure) {
	for i, s := range e.sends {
		var x exposure
		wait, held := t.heldUp(e, i)
		for k := range t.faults {
			f := &t.faults[k]
			if f.lasted.from > before || !f.reaches(s) && (!held || wait.overlap(f.exposes) < 0) {
				continue
			}
			b := budget{f, e.windowOf(s), held || e.mayBeParked(i) || e.mayBeReplay(i)}
			if b.atRisk() && (b.batched || b.limit() == math.MaxInt || f.lasted.from <= t.storedBy(e, s)) {
				x = append(x, b)
			}
		}
		slices.SortFunc(x, func(a, b budget) int {
			return cmp.Compare((s.at - a.fault.lasted.from).Abs(), (s.at - b.fault.lasted.from).Abs())
		})
		switch {
		case held && len(x) > 1: // each of two faults can have it parked again
			found = append(found, x[:1], x[1:])
		case len(x) > 0 && s.result != unanswered:
			found = append(found, x)
		}
	}
	return found
}
