package witness

import (
	"cmp"
	"time"
)

// Route is the way that a workload's messages take through Parsec.
type Route int

// The routes.
const (
	Direct    Route = iota // PublishOrSink
	Outbox                 // Enqueue, or a transaction
	Relay                  // a consumer's source
	Migration              // from one store to another, and never sent
)

// Rules are what a workload's settings promise. A limit that is zero is none.
type Rules struct {
	Route Route
	Mix   Mix
	// Attempts is the cap on a round of attempts, and Stages how many further
	// rounds a message has before it is parked.
	Attempts, Stages int
	// Probed means that a breaker's probes and automatic replay send a failed message again.
	Probed bool
	// InFlight is the most sends of one tenant whose results a process has yet to store.
	InFlight int
	// Rate and TenantRate are sends a second and Concurrency sends at once, by all processes together.
	Rate, TenantRate float64
	Concurrency      int
	// Slow is how long the receiver takes to answer.
	Slow time.Duration
	// Prompt means that nothing but a fault holds up a healthy tenant's message that is due.
	Prompt bool
	// Withdrawal is the case that a message meets if an operator takes it back in time.
	Withdrawal Case
	// TextOnly keeps a message's recipient to what JSON can hold.
	TextOnly bool
}

// Flow counts the messages of one workload.
type Flow struct {
	Name     string
	Accepted int
	// Unsent are accepted, and should reach the receiver soon for a first time.
	Unsent int

	rules Rules
	// replays are the operators' bulk replays, in the order of their ends.
	replays []span
	// longCalls offered messages, and only a fault can explain how long they took.
	longCalls []span
}

// span is a stretch of time, measured from the start of the history.
type span struct{ from, to time.Duration }

func (s span) has(at time.Duration) bool { return s.from <= at && at <= s.to }

// overlap is negative if the spans do not meet.
func (s span) overlap(other span) time.Duration { return min(s.to, other.to) - max(s.from, other.from) }

// Define adds a workload, before its first message is issued.
func (l *History) Define(name string, rules Rules) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flows[name] = &Flow{Name: name, rules: rules}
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

// Replayed records a bulk replay that has just returned. After an error the server may not yet have stopped.
func (l *History) Replayed(flow string, began time.Time, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	call := span{began.Sub(l.began), l.now()}
	if err != nil {
		call.to += l.lease
	}
	l.flows[flow].replays = append(l.flows[flow].replays, call)
}
