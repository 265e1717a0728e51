package witness

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Fault is a span of time in which Parsec may fail to record the result of a
// send, or may lose its claim on a message to another process.
type Fault struct {
	Name string
	// Sender is the one process that it strikes, or 0 for all.
	Sender int
	// It strikes at Start, and exposes the sends from From to To.
	Start, From, To time.Time
	// A fault of the store can keep the spent messages of the workload HeldUp
	// waiting in the outbox, if they are refused between From and HeldUntil.
	HeldUp    string
	HeldUntil time.Time
}

// Record adds a fault that can excuse repeats.
func (l *History) Record(f Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = append(l.faults, f)
}

// Faults returns what was recorded.
func (l *History) Faults() []Fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.faults)
}

// Audit is the verdict on a history. Each list has a line for each finding.
type Audit struct {
	// Messages were accepted. Each is under the first of Delivered, Discarded,
	// Stored and Lost that is true of it.
	Messages, Delivered, Discarded, Stored int
	Lost                                   []string
	Corrupted                              []string
	// Returned were seen after their discard.
	Returned []string

	// Repeated counts the copies of messages beyond the first: deliveries,
	// and lineages that were discarded or are still stored.
	Repeated int
	// Causes counts the repeats by the fault that they were traced to.
	Causes   map[string]int
	Untraced []string
	// Strict counts the messages for which any repeat would have been untraced.
	Strict int
}

// LostAnswer is the cause of a repeat that follows a send which the receiver kept and did not answer.
const LostAnswer = "receiver lost its answer"

// longestWait is how long a few faults in a row can keep a spent message in the outbox.
const longestWait = 20 * time.Second

// Audit judges the run. Stored must have been called for all that the stores hold.
//
// Each copy of a message beyond the first needs a send of its own, of that
// message, which a fault exposed: a fault of that send's process or of the
// store, close to the send, and not later than the last copy. A refused send
// whose parking was held up is exposed until the message is next sent, for at
// most longestWait, and accounts for a second copy if two faults strike by then.
func (l *History) Audit() Audit {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := Audit{Corrupted: slices.Clone(l.corrupted), Returned: slices.Clone(l.returned), Causes: map[string]int{}}
	for n := range l.entries {
		e := &l.entries[n]
		deliveries, last := 0, time.Duration(0)
		for _, s := range e.sends {
			if s.taken {
				deliveries, last = deliveries+1, s.at
			}
		}
		if len(e.lineages) > 0 {
			last = time.Since(l.began)
		}
		causes := l.exposures(e, l.began.Add(last))
		repeats := max(deliveries+len(e.lineages)-1, 0)
		a.Repeated += repeats
		for _, cause := range causes[:min(repeats, len(causes))] {
			a.Causes[cause]++
		}
		if repeats > len(causes) {
			a.Untraced = append(a.Untraced, l.story(n))
		}
		if !e.accepted {
			continue
		}
		a.Messages++
		if len(causes) == 0 {
			a.Strict++
		}
		switch {
		case deliveries > 0:
			a.Delivered++
		case e.doomed:
			a.Discarded++
		case len(e.lineages) > 0:
			a.Stored++
		default:
			a.Lost = append(a.Lost, l.story(n))
		}
	}
	return a
}

// exposures names the faults that exposed the sends of e before the given time.
func (l *History) exposures(e *entry, before time.Time) (causes []string) {
	for i, s := range e.sends {
		if s.taken && s.unanswered {
			causes = append(causes, LostAnswer)
			continue
		}
		at := l.began.Add(s.at)
		if !s.taken && l.heldUp(e.flow.Name, at) {
			until := at.Add(longestWait)
			if i+1 < len(e.sends) && e.sends[i+1].at < s.at+longestWait {
				until = l.began.Add(e.sends[i+1].at)
			}
			most := len(causes) + 2
			for _, f := range l.faults {
				if len(causes) < most && !f.From.After(until) && !at.After(f.To) && !f.Start.After(before) {
					causes = append(causes, f.Name)
				}
			}
			continue
		}
		var nearest *Fault
		for i := range l.faults {
			f := &l.faults[i]
			exposed := (f.Sender == 0 || f.Sender == int(s.sender)) && !at.Before(f.From) && !at.After(f.To) && !f.Start.After(before)
			if exposed && (nearest == nil || at.Sub(f.Start).Abs() < at.Sub(nearest.Start).Abs()) {
				nearest = f
			}
		}
		if nearest != nil {
			causes = append(causes, nearest.Name)
		}
	}
	return causes
}

func (l *History) heldUp(flow string, at time.Time) bool {
	return slices.ContainsFunc(l.faults, func(f Fault) bool { return f.HeldUp == flow && !at.Before(f.From) && !at.After(f.HeldUntil) })
}

// story tells what happened to a message, with times to look up in the logs.
func (l *History) story(n int) string {
	e, m := &l.entries[n], l.message(n)
	var text strings.Builder
	fmt.Fprintf(&text, "%s (%s, %s, %d lineages)", m.ID, e.flow.Name, m.Subject, len(e.lineages))
	for _, s := range e.sends[:min(len(e.sends), 8)] {
		verb := "refused"
		if s.taken {
			verb = "taken"
		}
		fmt.Fprintf(&text, "; %s from process %d at %s", verb, s.sender, l.began.Add(s.at).Format("15:04:05.000"))
	}
	return text.String()
}

// Failures has a line for each check that failed, with its first findings.
func (a Audit) Failures() (lines []string) {
	for _, check := range []struct {
		what     string
		findings []string
	}{{"lost", a.Lost}, {"corrupted", a.Corrupted}, {"back after a discard", a.Returned}, {"repeated with no fault to blame", a.Untraced}} {
		if n := len(check.findings); n > 0 {
			lines = append(lines, fmt.Sprintf("%d %s:\n\t%s", n, check.what, strings.Join(check.findings[:min(n, 8)], "\n\t")))
		}
	}
	return lines
}
