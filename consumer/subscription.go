package consumer

import (
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Mode is how a stream subscription gets its messages and retries them.
type Mode string

// The modes.
const (
	// Copy retries by appending a copy that only this group handles. Readers
	// that are not Parsec see the copies too. It is the default.
	Copy Mode = "copy"
	// Claiming appends nothing: a retry stays pending and returns after
	// MinIdle, whatever delay was asked.
	Claiming Mode = "claiming"
	// Reclaim retries as Claiming does, but reads only the entries that other
	// members of the group have abandoned.
	Reclaim Mode = "reclaim"
)

// Position is where a new consumer group starts.
type Position string

// The positions.
const (
	// FromBeginning reads the entries that the stream already has. It is the default.
	FromBeginning Position = "beginning"
	// FromNew reads only entries that are added later.
	FromNew Position = "new"
)

const (
	defaultMinIdle = 30 * time.Second
	shortestIdle   = 10 * time.Millisecond
	defaultBatch   = 256
	// maxParallel keeps every list of ids within what a script can pass to one command.
	maxParallel = 1000
)

// Subscription is a handler on a source, with its rules. Its methods return it,
// so that they chain, and must be called before the consumer starts.
type Subscription struct {
	consumer *Consumer
	source   Source
	handler  Handler

	maxAttempts int // 0 is no cap
	deadLetter  string
	raw         bool
	queue       *dlq.Queue
	sinkName    string
	relay       bool
	mode        Mode
	start       Position
	concurrency int
	batch       int // 0 adapts to the handler's speed
	backoff     retrier.Config
	minIdle     time.Duration
	// router is set if a relay sends to each of its sink's endpoints separately.
	router sink.Router

	mistakes []error
	state    state
}

func newSubscription(c *Consumer, source Source, h Handler) *Subscription {
	return &Subscription{
		consumer: c, source: source, handler: h,
		concurrency: 1, minIdle: defaultMinIdle, backoff: retrier.Config(attempt.Policy{}.WithDefaults()),
	}
}

// MaxAttempts caps the deliveries of a message, counting the first. When the
// n-th fails, the message goes to the dead-letter name or DLQ; with neither, it
// is dropped and a warning is logged. With no cap and neither, a message is
// retried without end.
func (s *Subscription) MaxAttempts(n int) *Subscription {
	s.require(n >= 1, "MaxAttempts is %d; it must be at least 1", n)
	s.maxAttempts = n
	return s
}

// DeadLetter names the stream, list or channel, of the source's own form, that
// takes spent messages. With no cap it takes a message on its first failure,
// unless the Backoff has a MaxAge or a Schedule.
func (s *Subscription) DeadLetter(name string) *Subscription {
	s.require(name != "", "the dead-letter name is empty")
	s.deadLetter = name
	return s
}

// RawDeadLetter writes only the body to the dead-letter name, for readers that are not Parsec.
func (s *Subscription) RawDeadLetter() *Subscription {
	s.raw = true
	return s
}

// DeadLetterTo parks spent messages in a DLQ under sinkName, and registers a
// [ReturnSink] of that name with the queue, so that a replay comes back to this
// subscription.
func (s *Subscription) DeadLetterTo(queue *dlq.Queue, sinkName string) *Subscription {
	s.queue, s.sinkName = queue, sinkName
	s.require(queue != nil, "the queue of DeadLetterTo is nil")
	if queue != nil {
		err := queue.Register(&returnSink{s.consumer.publisher, s.source, sinkName})
		s.require(err == nil, "DeadLetterTo: %w", err)
	}
	return s
}

// Mode sets a stream subscription's mode.
func (s *Subscription) Mode(m Mode) *Subscription {
	s.require(s.source.form == streamForm, "only a stream has a mode")
	s.require(m == Copy || m == Claiming || m == Reclaim, "the mode is %q; it must be copy, claiming or reclaim", m)
	s.mode = m
	return s
}

// StartAt says where the group starts if start-up has to create it. A group
// that vanishes later is always made again at the beginning.
func (s *Subscription) StartAt(p Position) *Subscription {
	s.require(s.source.form == streamForm, "only a stream has a start position")
	s.require(p == FromBeginning || p == FromNew, "the start is %q; it must be beginning or new", p)
	s.start = p
	return s
}

// Concurrency is how many handler calls may run at once, up to 1000. The
// default, 1, makes first deliveries in the source's order.
func (s *Subscription) Concurrency(n int) *Subscription {
	s.require(n >= 1 && n <= maxParallel, "Concurrency is %d; it must be from 1 to %d", n, maxParallel)
	s.concurrency, s.router = n, nil
	return s
}

// BatchSize is how many messages one read asks for, up to 1000. By default it
// follows the handler's speed, up to 256, so that a slow worker does not hold
// messages that others could handle. A read also stops at about 8 MiB.
func (s *Subscription) BatchSize(n int) *Subscription {
	s.require(n >= 1 && n <= maxParallel, "BatchSize is %d; it must be from 1 to %d", n, maxParallel)
	s.batch = n
	return s
}

// Backoff sets the waits between deliveries, from cfg's Schedule or its
// BaseBackoff and MaxBackoff, with its JitterFraction. Its IsTerminal applies,
// and its MaxAge, which runs from a message's first failure. Its MaxAttempts
// does not: use the method.
func (s *Subscription) Backoff(cfg retrier.Config) *Subscription {
	err := cfg.Validate()
	s.require(err == nil, "%w", err)
	s.backoff = retrier.Config(attempt.Policy(cfg).WithDefaults())
	return s
}

// MinIdle is how long a message must go without a heartbeat before it is taken
// from its worker, and how long a retry waits in Claiming and Reclaim modes.
// The default is 30 seconds. Give all workers on a source the same value.
func (s *Subscription) MinIdle(d time.Duration) *Subscription {
	s.require(d >= shortestIdle, "MinIdle is %s; it must be at least %s", d, shortestIdle)
	s.minIdle = d
	return s
}

// claims reports whether a retry waits for MinIdle instead of the backoff.
func (s *Subscription) claims() bool { return s.mode == Claiming || s.mode == Reclaim }
