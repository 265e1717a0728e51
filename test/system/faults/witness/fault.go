package witness

import (
	"slices"
	"time"
)

// Fault is a span of time in which Parsec may fail to record the result of a
// send, or may lose its claim on a message to another process.
type Fault struct {
	Name string
	// Sender is the one process that it strikes, or 0 for all.
	Sender int
	// It strikes at Start, and can expose the sends from From to To.
	Start, From, To time.Time
	// A fault of the store can keep spent messages waiting in the outbox, if they are refused between From and HeldUntil.
	HeldUntil time.Time
	// Forgets means that the sources may lose acknowledgements that they had confirmed.
	Forgets bool
	// Full means that the store has no room to record an attempt.
	Full bool
	// A fault of one server may leave the store alone, or the consumers' sources.
	SparesStore, SparesSources bool
}

// Stall is the name of a fault that nobody planned. It delays the receiver too.
const Stall = "the machine stalled"

// fault is a Fault in the history's own time.
type fault struct {
	Fault
	// lasted ends when it was recorded.
	lasted, exposes, holdsUp span
}

// Record adds a fault that has just been undone.
func (l *History) Record(f Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	from := f.From.Sub(l.began)
	l.faults = append(l.faults, fault{f, span{f.Start.Sub(l.began), l.now()}, span{from, f.To.Sub(l.began)}, span{from, f.HeldUntil.Sub(l.began)}})
}

// StoreFault names a fault of the store, or of the machine, that was in effect between two times. It is empty if there was none.
func (l *History) StoreFault(from, to time.Time) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.faults {
		if f.Sender == 0 && !f.SparesStore && !f.Start.After(to) && !f.To.Before(from) {
			return f.Name
		}
	}
	return ""
}

// reaches reports whether a send was by a process that the fault struck, and close to it.
func (f *fault) reaches(s send) bool {
	return (f.Sender == 0 || f.Sender == int(s.sender)) && f.exposes.has(s.at)
}

func (l *History) nearFault(s send) bool {
	return slices.ContainsFunc(l.faults, func(f fault) bool { return f.reaches(s) })
}

// disturbed returns how much of a span was taken up by faults, with a lease after each for the takeover.
func (l *History) disturbed(during span) (total time.Duration) {
	// Faults are recorded as they end. Going back from the last, no moment is counted twice.
	for i := range slices.Backward(l.faults) {
		lasted := l.faults[i].lasted
		total += max(during.overlap(span{lasted.from, lasted.to + l.lease}), 0)
		during.to = min(during.to, lasted.from)
	}
	return total
}

// longestWait is how long a few faults in a row can keep a spent message in the outbox.
const longestWait = 20 * time.Second

func (f *fault) mayHoldUp(e *entry, s send) bool {
	return e.flow.rules.Route == Outbox && s.result != taken && !f.SparesStore && f.holdsUp.has(s.at)
}

// heldUp returns how long the i-th send of a message may have waited in the outbox to be parked, if at all.
func (l *History) heldUp(e *entry, i int) (wait span, held bool) {
	s := e.sends[i]
	if !slices.ContainsFunc(l.faults, func(f fault) bool { return f.mayHoldUp(e, s) }) {
		return wait, false
	}
	wait = span{s.at, s.at + longestWait}
	if i+1 < len(e.sends) {
		wait.to = min(wait.to, e.sends[i+1].at)
	}
	return wait, true
}
