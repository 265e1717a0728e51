// Package witness keeps the fault harness's own account of a run: the messages
// that Parsec accepted, the sends that the receiver saw, and the faults. It
// takes nothing on Parsec's word but its answers to calls.
package witness

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

// History is the account of one store's messages. It is safe for concurrent use.
type History struct {
	seed  uint64
	lease time.Duration
	began time.Time

	mu      sync.Mutex
	entries []entry
	flows   map[string]*Flow
	faults  []fault
	// gone has the time at which each discard was confirmed, by item id.
	gone map[string]time.Time
	// parked has the first entry of each lineage that was seen, by item id.
	parked map[string]parking
	// found is what could be judged as it happened.
	found Audit
}

// never is the time of what has not happened.
const never time.Duration = math.MaxInt64

// entry is one message. Its times are measured from the start of the history.
type entry struct {
	flow  *Flow
	to    *Address
	sends []send
	// batch is the number of the first message that was issued with it.
	batch            int
	issued, accepted time.Duration
	// released is the start of the first discard that may have removed a whole lineage.
	released time.Duration
	// withdrawn is when a cancel or erase was confirmed.
	withdrawn time.Duration
	// doomed means that a discard, cancel or erase was asked for, and may have happened.
	doomed     bool
	rolledBack bool
	// awaited means that it counts in its flow's Unsent.
	awaited bool
	// lineages are the ids of those that were discarded, or found at the end.
	lineages map[string]bool
	// excuses each name a fault that may have made a migration write it again.
	excuses []string
}

type send struct {
	at     time.Duration
	sender int32
	result result
}

// result is what the receiver did with a send.
type result string

const (
	taken      result = "taken"
	unanswered result = "taken without an answer"
	refused    result = "refused"
	rejected   result = "refused for good"
)

// NewHistory returns an empty history, whose messages follow from seed, of servers with the given lease.
func NewHistory(seed uint64, lease time.Duration) *History {
	return &History{
		seed: seed, lease: lease, began: time.Now(), found: newAudit(),
		flows: map[string]*Flow{}, gone: map[string]time.Time{}, parked: map[string]parking{},
	}
}

func (l *History) now() time.Duration { return time.Since(l.began) }

// Issue returns a new message for each address, for a workload to offer in one call.
func (l *History) Issue(flow string, to []Address) []sink.Message {
	l.mu.Lock()
	f, first, now := l.flows[flow], len(l.entries), l.now()
	for i := range to {
		l.entries = append(l.entries, entry{flow: f, to: &to[i], batch: first, issued: now, accepted: never, released: never, withdrawn: never})
	}
	l.mu.Unlock()
	messages := make([]sink.Message, len(to))
	for i := range messages {
		messages[i] = makeMessage(l.seed, first+i, &f.rules, &to[i])
	}
	return messages
}

// update changes a message's entry. An id that was never issued is corruption.
func (l *History) update(id string, change func(n int, e *entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, err := strconv.Atoi(strings.TrimPrefix(id, "m"))
	if err != nil || n < 0 || n >= len(l.entries) || id != "m"+strconv.Itoa(n) {
		l.found.add(Corrupted, fmt.Sprintf("no message was issued with the id %.64q", id))
		return
	}
	change(n, &l.entries[n])
}

// Accept records that Parsec, or a source, took responsibility for a message.
func (l *History) Accept(m sink.Message) {
	l.update(m.ID, func(_ int, e *entry) { l.accept(e) })
}

func (l *History) accept(e *entry) {
	if e.accepted != never {
		return
	}
	e.accepted = l.now()
	e.flow.Accepted++
	if e.awaited = len(e.sends) == 0 && !isSick(e.to.Tenant); e.awaited {
		e.flow.Unsent++
	}
}

func (e *entry) stopAwaiting() {
	if e.awaited {
		e.awaited = false
		e.flow.Unsent--
	}
}

// AcceptOnce is Accept on a sink with unique ids, where a message is offered several times in turn.
func (l *History) AcceptOnce(m sink.Message, outcome dlq.Outcome, firstOffer bool) {
	l.update(m.ID, func(n int, e *entry) {
		switch duplicate := outcome == dlq.Duplicate; {
		case duplicate && firstOffer:
			l.found.add(NotUnique, "called a duplicate at its first offer: "+l.story(n))
		case !duplicate && e.accepted != never:
			l.found.add(NotUnique, "stored a second time: "+l.story(n))
		case duplicate:
			l.found.Seen[SeenDuplicate]++
		}
		l.accept(e)
	})
}

// RolledBack records that a message's transaction did not commit.
func (l *History) RolledBack(id string) {
	l.update(id, func(_ int, e *entry) { e.rolledBack = true })
}

// Withdrawn records a cancel or erase that has just returned. Unless it is confirmed, it may or may not have happened.
func (l *History) Withdrawn(m sink.Message, confirmed bool) {
	l.update(m.ID, func(_ int, e *entry) {
		if e.doomed = true; confirmed {
			e.withdrawn = min(e.withdrawn, l.now())
		}
		e.stopAwaiting()
	})
}

// MayBeDiscarded records a discard, begun at the given time, whose outcome is unknown.
func (l *History) MayBeDiscarded(item dlq.Item, began time.Time) {
	l.update(item.Message.ID, func(_ int, e *entry) { e.doomed, e.released = true, min(e.released, began.Sub(l.began)) })
}

// Discarded records a confirmed discard of an item and, if whole, of its lineage.
func (l *History) Discarded(item dlq.Item, began time.Time, whole bool) {
	l.update(item.Message.ID, func(_ int, e *entry) {
		e.doomed, l.gone[item.ID] = true, time.Now()
		if whole {
			e.released, l.gone[lineageOf(item)] = min(e.released, began.Sub(l.began)), time.Now()
			e.addLineage(item)
		}
	})
}

// Listed records an item from a read that began at the given time.
func (l *History) Listed(item dlq.Item, began time.Time) {
	if item.Damaged {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.found.add(Corrupted, fmt.Sprintf("item %s of %s was listed as damaged at %s", item.ID, item.Sink, l.clock(l.now())))
		return
	}
	l.update(item.Message.ID, func(n int, e *entry) {
		if _, seen := l.parked[item.ID]; !seen && item.ReplayOf == "" && item.State == "" {
			l.parked[item.ID] = parking{n, item.Reason, item.Attempts, l.now()}
		}
		if e.withdrawn < began.Sub(l.began) && e.accepted != never {
			l.found.add(Returned, fmt.Sprintf("item %s is of a message that was withdrawn: %s", item.ID, l.story(n)))
		}
		for _, name := range []string{item.ID, lineageOf(item)} {
			if at, ok := l.gone[name]; ok && at.Before(began) {
				l.found.add(Returned, fmt.Sprintf("%s was discarded, and item %s of message %s is back", name, item.ID, item.Message.ID))
				return
			}
		}
	})
}

// Stored records a whole item that a DLQ or outbox holds at the end of the run.
func (l *History) Stored(item dlq.Item) {
	l.Listed(item, time.Now())
	l.update(item.Message.ID, func(n int, e *entry) {
		if !same(item.Message, l.message(n)) {
			l.found.add(Corrupted, fmt.Sprintf("item %s differs from message %s", item.ID, item.Message.ID))
		}
		e.addLineage(item)
	})
}

// Excuse allows a migration one further copy of a message, for the named fault.
func (l *History) Excuse(id, cause string) {
	l.update(id, func(_ int, e *entry) { e.excuses = append(e.excuses, cause) })
}

func lineageOf(item dlq.Item) string { return "lineage " + cmp.Or(item.ReplayOf, item.ID) }

func (e *entry) addLineage(item dlq.Item) {
	if e.lineages == nil {
		e.lineages = map[string]bool{}
	}
	e.lineages[lineageOf(item)] = true
}

// deliveries counts the sends that the receiver kept, and returns the time of the last.
func (e *entry) deliveries() (n int, last time.Duration) {
	for _, s := range e.sends {
		if s.result == taken || s.result == unanswered {
			n, last = n+1, s.at
		}
	}
	return n, last
}

// first returns the time of the first send that had the given result.
func (e *entry) first(r result) time.Duration {
	for _, s := range e.sends {
		if s.result == r {
			return s.at
		}
	}
	return never
}
