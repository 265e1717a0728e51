// Package witness keeps the fault harness's own account of a run: the messages
// that Parsec accepted, the sends that the receiver saw, and the faults. It
// takes nothing on Parsec's word but the acceptances.
package witness

import (
	"cmp"
	"fmt"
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
	mix   Mix
	began time.Time

	mu      sync.Mutex
	entries []entry
	flows   map[string]*Flow
	faults  []Fault
	// gone has the time at which each discard was confirmed, by item id.
	gone      map[string]time.Time
	corrupted []string
	returned  []string
}

// Flow counts the messages of one workload.
type Flow struct {
	Name     string
	Accepted int
	// Unsent are accepted, and have yet to reach the receiver for a first time.
	Unsent int
}

type entry struct {
	flow     *Flow
	sends    []send
	accepted bool
	// doomed means that a discard was asked for, and may have happened.
	doomed bool
	// lineages are the ids of those that were discarded, or found at the end.
	lineages map[string]bool
}

type send struct {
	at     time.Duration // since the history began
	sender int32
	// taken means that the receiver kept the message, and unanswered that it then hung up.
	taken, unanswered bool
}

// NewHistory returns an empty history, whose messages follow from seed.
func NewHistory(seed uint64, mix Mix) *History {
	return &History{seed: seed, mix: mix, began: time.Now(), flows: map[string]*Flow{}, gone: map[string]time.Time{}}
}

// Issue returns new messages for a workload to offer. Each is offered only once.
func (l *History) Issue(flow string, count int) []sink.Message {
	l.mu.Lock()
	if l.flows[flow] == nil {
		l.flows[flow] = &Flow{Name: flow}
	}
	first := len(l.entries)
	for range count {
		l.entries = append(l.entries, entry{flow: l.flows[flow]})
	}
	l.mu.Unlock()
	messages := make([]sink.Message, count)
	for i := range messages {
		messages[i] = l.message(first + i)
	}
	return messages
}

// number returns the index of a message's entry. An id that was never issued is corruption.
func (l *History) number(id string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(id, "m"))
	if err != nil || n < 0 || n >= len(l.entries) || id != "m"+strconv.Itoa(n) {
		l.corrupted = append(l.corrupted, fmt.Sprintf("no message was issued with the id %.64q", id))
		return 0, false
	}
	return n, true
}

func (l *History) update(id string, change func(n int, e *entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n, ok := l.number(id); ok {
		change(n, &l.entries[n])
	}
}

// Accept records that Parsec, or a source, took responsibility for a message.
func (l *History) Accept(m sink.Message) {
	l.update(m.ID, func(_ int, e *entry) {
		e.accepted = true
		e.flow.Accepted++
		if len(e.sends) == 0 {
			e.flow.Unsent++
		}
	})
}

// Flow returns a workload's counts.
func (l *History) Flow(name string) Flow {
	l.mu.Lock()
	defer l.mu.Unlock()
	return *cmp.Or(l.flows[name], &Flow{Name: name})
}

// Accepted counts the accepted messages of every workload.
func (l *History) Accepted() (total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, flow := range l.flows {
		total += flow.Accepted
	}
	return total
}

// MayBeDiscarded records a discard whose outcome is unknown, or that left part of its lineage.
func (l *History) MayBeDiscarded(item dlq.Item) {
	l.update(item.Message.ID, func(_ int, e *entry) { e.doomed = true })
}

// Discarded records a confirmed discard of an item and, if whole, of its lineage.
func (l *History) Discarded(item dlq.Item, whole bool) {
	l.update(item.Message.ID, func(_ int, e *entry) {
		e.doomed, l.gone[item.ID] = true, time.Now()
		if whole {
			l.gone[lineageOf(item)] = time.Now()
			e.addLineage(item)
		}
	})
}

// Listed checks an item from a read that began at the given time against the discards.
func (l *History) Listed(item dlq.Item, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range []string{item.ID, lineageOf(item)} {
		if at, ok := l.gone[name]; ok && at.Before(began) {
			l.returned = append(l.returned, fmt.Sprintf("%s was discarded, and item %s of message %s is back", name, item.ID, item.Message.ID))
			return
		}
	}
}

// Stored records a whole item that a DLQ or outbox holds at the end of the run.
func (l *History) Stored(item dlq.Item) {
	l.Listed(item, time.Now())
	l.update(item.Message.ID, func(n int, e *entry) {
		if !same(item.Message, l.message(n)) {
			l.corrupted = append(l.corrupted, fmt.Sprintf("item %s differs from message %s", item.ID, item.Message.ID))
		}
		e.addLineage(item)
	})
}

func lineageOf(item dlq.Item) string { return "lineage " + cmp.Or(item.ReplayOf, item.ID) }

func (e *entry) addLineage(item dlq.Item) {
	if e.lineages == nil {
		e.lineages = map[string]bool{}
	}
	e.lineages[lineageOf(item)] = true
}
