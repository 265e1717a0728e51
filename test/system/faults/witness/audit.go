package witness

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Check names what is wrong with the messages that fail it.
type Check string

// The checks.
const (
	Lost       Check = "lost"
	Corrupted  Check = "corrupted"
	Returned   Check = "back after their removal"
	Untraced   Check = "repeated with no fault to blame"
	Misjudged  Check = "with the wrong outcome"
	Overtried  Check = "attempted too often"
	OutOfOrder Check = "out of order"
	NotUnique  Check = "with a wrong answer on their unique id"
	Early      Check = "sent before their time"
	Late       Check = "held up with no fault to blame"
	Unrecalled Check = "sent after a cancel, erase or rollback"
	OverLimit  Check = "sent over a shared limit"
)

// Checks lists them all.
func Checks() []Check {
	return []Check{Lost, Corrupted, Returned, Untraced, Misjudged, Overtried, OutOfOrder, NotUnique, Early, Late, Unrecalled, OverLimit}
}

// Case is a situation that puts a check to the test. A run that never met it has not shown that promise.
type Case string

// The cases.
const (
	SeenParked      Case = "parked, and the reason checked"
	SeenBehind      Case = "waited for the one ahead in its key"
	SeenHeld        Case = "held behind a dead letter"
	SeenDuplicate   Case = "refused as a duplicate"
	SeenScheduled   Case = "waited for its send time"
	SeenCancelled   Case = "cancelled while it waited"
	SeenErased      Case = "erased while it waited"
	SeenRolledBack  Case = "rolled back"
	SeenRate        Case = "waited for a rate"
	SeenTenantRate  Case = "waited for a tenant's rate"
	SeenConcurrency Case = "took the last place of a concurrency"
	SeenRecovered   Case = "delivered once its tenant recovered"
)

// Cases lists them all.
func Cases() []Case {
	return []Case{
		SeenParked, SeenBehind, SeenHeld, SeenDuplicate, SeenScheduled, SeenCancelled, SeenErased, SeenRolledBack,
		SeenRate, SeenTenantRate, SeenConcurrency, SeenRecovered,
	}
}

// Audit is the verdict on a history.
type Audit struct {
	// Messages were accepted. Each is under the first of Delivered, Removed and Stored that is true of it, or is lost.
	Messages, Delivered, Removed, Stored int
	// Findings has a line for each time that a check failed.
	Findings map[Check][]string
	Seen     map[Case]int

	// Repeated counts the copies of messages beyond the first: deliveries,
	// and lineages that were discarded or are still stored.
	Repeated int
	// Causes counts the repeats by the fault that they were traced to.
	Causes map[string]int
	// Strict counts the messages for which any repeat would have been untraced.
	Strict int
	// Allowance is the most repeats that could have been traced.
	Allowance int
}

func newAudit() Audit {
	return Audit{Findings: map[Check][]string{}, Seen: map[Case]int{}, Causes: map[string]int{}}
}

func (a *Audit) add(c Check, finding string) { a.Findings[c] = append(a.Findings[c], finding) }

// Audit judges the run. Every message that can be delivered must have had the
// chance, and Stored must have been called for all that the stores hold.
func (l *History) Audit() Audit {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := newAudit()
	maps.Copy(a.Seen, l.found.Seen)
	for check, findings := range l.found.Findings {
		a.Findings[check] = slices.Clone(findings)
	}
	for n := range l.entries {
		l.checkOutcome(&a, n)
		l.checkAttempts(&a, n)
		l.checkWithdrawal(&a, n)
		l.checkTimes(&a, n)
	}
	l.checkCalls(&a)
	l.checkParkings(&a)
	l.checkRepeats(&a)
	l.checkOrder(&a)
	l.checkLimits(&a)
	return a
}

func (l *History) checkOutcome(a *Audit, n int) {
	e := &l.entries[n]
	if e.accepted == never {
		return
	}
	a.Messages++
	switch deliveries, _ := e.deliveries(); {
	case deliveries > 0:
		if a.Delivered++; isSick(e.to.Tenant) {
			a.Seen[SeenRecovered]++
		}
	case e.doomed:
		a.Removed++
	case len(e.lineages) > 0:
		if a.Stored++; e.flow.rules.Route != Migration && Fate(l.message(n).Subject).Deliverable() {
			a.add(Misjudged, "stored, though the receiver would take it: "+l.story(n))
		}
	default:
		a.add(Lost, l.story(n))
	}
}

// clock gives a time as the servers' logs have it.
func (l *History) clock(at time.Duration) string { return l.began.Add(at).Format("15:04:05.000") }

// story tells what happened to a message.
func (l *History) story(n int) string {
	e, m := &l.entries[n], l.message(n)
	var text strings.Builder
	fmt.Fprintf(&text, "%s (%s, %d lineages, %d sends); issued at %s",
		m.ID, strings.Join(strings.Fields(e.flow.Name+" "+m.Tenant+" "+m.OrderKey+" "+m.Subject), ", "), len(e.lineages), len(e.sends), l.clock(e.issued))
	if e.accepted != never {
		fmt.Fprintf(&text, "; accepted at %s", l.clock(e.accepted))
	}
	if !e.to.SendAt.IsZero() {
		fmt.Fprintf(&text, "; due at %s", l.clock(e.to.SendAt.Sub(l.began)))
	}
	if e.withdrawn != never {
		fmt.Fprintf(&text, "; withdrawn at %s", l.clock(e.withdrawn))
	}
	for _, s := range e.sends[:min(len(e.sends), 8)] {
		fmt.Fprintf(&text, "; %s from process %d at %s", s.result, s.sender, l.clock(s.at))
	}
	return text.String()
}

// Failures has a line for each check that failed, with its first findings.
func (a Audit) Failures() (lines []string) {
	for _, check := range Checks() {
		if findings := a.Findings[check]; len(findings) > 0 {
			lines = append(lines, fmt.Sprintf("%d %s:\n\t%s", len(findings), check, strings.Join(findings[:min(len(findings), 8)], "\n\t")))
		}
	}
	return lines
}
