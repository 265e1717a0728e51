package witness

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

// probeEvery is the least time between a breaker's probes.
const probeEvery = 100 * time.Millisecond

// checkAttempts cuts a message's sends into rounds, each of which ends at the cap or
// with a final answer. Every round after the first needs a reason of its own.
func (l *History) checkAttempts(a *Audit, n int) {
	e := &l.entries[n]
	rules := &e.flow.rules
	if len(e.sends) < 2 || rules.Attempts == 0 {
		return
	}
	// Each round that a stage does again hands the next stage another copy.
	spare, copies, rounds := -1, 1, 1+l.roundsLost(e)
	for range 1 + rules.Stages {
		copies *= rounds
		spare += copies
	}
	// A replay takes each lineage once.
	deliveries, _ := e.deliveries()
	lineages, used := max(deliveries+len(e.lineages), 1), map[span]int{}
	takeReplay := func(at time.Duration) bool {
		i := slices.IndexFunc(e.flow.replays, func(call span) bool { return call.has(at) && used[call] < lineages })
		if i >= 0 {
			used[e.flow.replays[i]]++
		}
		return i >= 0
	}
	left, probes := rules.Attempts, 0
	for i, s := range e.sends {
		if left == 0 {
			switch before := e.sends[i-1].result; {
			case before == taken: // a repeat, which has its own check
			case takeReplay(s.at):
			case rules.Probed && before != rejected && probes <= 1+int((s.at-e.sends[0].at)/probeEvery):
				probes++
			case spare > 0:
				spare--
			default:
				a.add(Overtried, fmt.Sprintf("send %d, at %s, of %s", i+1, l.clock(s.at), l.story(n)))
				return
			}
			left = rules.Attempts
		}
		if left--; s.result == taken || s.result == rejected {
			left = 0
		}
	}
}

// roundsLost counts the rounds that faults may have made a message do again: one for each
// fault that met it or, if that left the store no room to record them, for each send.
func (l *History) roundsLost(e *entry) (rounds int) {
	for i := range l.faults {
		f, met := &l.faults[i], 0
		for _, s := range e.sends {
			if f.reaches(s) || f.mayHoldUp(e, s) {
				met++
			}
		}
		if !f.Full {
			met = min(met, 1)
		}
		rounds += met
	}
	return rounds
}

// parking is what the first entry of a lineage said of a message, and when it was first seen.
type parking struct {
	message  int
	reason   dlq.Reason
	attempts int
	seen     time.Duration
}

// crashesToPark is how many deaths the outbox must have recorded to give a message up.
const crashesToPark = 4

func (l *History) faultsIn(during span) (n int) {
	for i := range l.faults {
		if during.overlap(l.faults[i].lasted) >= 0 {
			n++
		}
	}
	return n
}

// checkParkings holds each dead letter's reason against what the receiver saw.
func (l *History) checkParkings(a *Audit) {
	for _, id := range slices.Sorted(maps.Keys(l.parked)) {
		p := l.parked[id]
		e := &l.entries[p.message]
		rules := &e.flow.rules
		if rules.Route == Migration {
			continue
		}
		a.Seen[SeenParked]++
		struck := l.disturbed(span{e.issued, p.seen}) > 0
		// A source counts a delivery as it is read, even if a fault then keeps it from being sent.
		miscounted := struck && rules.Route == Relay
		var sound bool
		switch p.reason {
		case retrier.Terminal:
			sound = e.first(rejected) <= p.seen && (miscounted || p.attempts <= rules.Attempts)
		case retrier.Exhausted:
			sound = miscounted || rules.Attempts > 0 && p.attempts == rules.Attempts && len(e.sends) >= p.attempts && e.sends[p.attempts-1].at <= p.seen
		case retrier.Interrupted:
			sound = struck
		case retrier.Crashed:
			sound = struck && (rules.Route != Outbox || l.faultsIn(span{e.issued, p.seen}) >= crashesToPark)
		}
		if !sound {
			a.add(Misjudged, fmt.Sprintf("parked by %s as %s after %d attempts: %s", l.clock(p.seen), p.reason, p.attempts, l.story(p.message)))
		}
	}
}
