package witness

import (
	"fmt"
	"slices"
	"time"
)

const (
	// skew is how far a process lets its clock differ from the store's.
	skew = 50 * time.Millisecond
	// promptWithin is how many leases a message that is due may wait, not counting the time of faults.
	promptWithin = 5
	// answerWithin is the same for a call, which may wait out the store's timeout several times.
	answerWithin = 10
)

// due returns a message's send time, or when it was issued.
func (l *History) due(e *entry) time.Duration {
	if e.to.SendAt.IsZero() {
		return e.issued
	}
	return e.to.SendAt.Sub(l.began)
}

// checkTimes judges when a message was first sent.
func (l *History) checkTimes(a *Audit, n int) {
	e := &l.entries[n]
	if len(e.sends) == 0 {
		return
	}
	sent, due := e.sends[0].at, l.due(e)
	if sent < due-skew {
		a.add(Early, l.story(n))
	} else if due > e.accepted {
		a.Seen[SeenScheduled]++
	}
	if waited := (span{max(due, e.accepted), sent}); e.flow.rules.Prompt && !isSick(e.to.Tenant) && sent > waited.from {
		if calm := sent - waited.from - l.disturbed(waited); calm > promptWithin*l.lease {
			a.add(Late, fmt.Sprintf("for %s: %s", calm.Round(time.Millisecond), l.story(n)))
		}
	}
}

// Called records a call that offered messages, and has just returned.
func (l *History) Called(flow string, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if call := (span{began.Sub(l.began), l.now()}); call.to-call.from > answerWithin*l.lease {
		l.flows[flow].longCalls = append(l.flows[flow].longCalls, call)
	}
}

func (l *History) checkCalls(a *Audit) {
	for _, flow := range l.flows {
		for _, call := range flow.longCalls {
			if call.to-call.from-l.disturbed(call) > answerWithin*l.lease {
				a.add(Late, fmt.Sprintf("a call of %s lasted from %s to %s", flow.Name, l.clock(call.from), l.clock(call.to)))
			}
		}
	}
}

// checkWithdrawal allows a message that was cancelled or erased only the sends that may have begun by then.
func (l *History) checkWithdrawal(a *Audit, n int) {
	e := &l.entries[n]
	if e.rolledBack {
		if a.Seen[SeenRolledBack]++; len(e.sends)+len(e.lineages) > 0 {
			a.add(Unrecalled, "rolled back: "+l.story(n))
		}
	}
	if e.withdrawn == never || e.accepted == never {
		return
	}
	if seen := e.flow.rules.Withdrawal; seen != "" && e.first(taken) == never {
		a.Seen[seen]++
	}
	var senders []int32
	replayed := max(len(e.lineages), 1) * e.flow.rules.Attempts // a replay that had begun finishes its round
	for i, s := range e.sends {
		if s.at <= e.withdrawn {
			continue
		}
		if replayed > 0 && e.mayBeReplay(i) && slices.ContainsFunc(e.flow.replays, func(call span) bool { return call.has(e.withdrawn) && call.has(s.at) }) {
			replayed--
			continue
		}
		begun := l.due(e)-skew <= e.withdrawn && !slices.Contains(senders, s.sender) && (s.at <= e.withdrawn+l.lease || l.nearFault(s))
		if senders = append(senders, s.sender); !begun {
			a.add(Unrecalled, l.story(n))
			return
		}
	}
}
