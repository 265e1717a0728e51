package consumer

import (
	"cmp"
	"context"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const defaultRelayAttempts = 5

// RelayConfig describes a subscription that hands its messages to a sink. A
// zero field takes its default.
type RelayConfig struct {
	Source Source
	// Sink gets one Send for each delivery, without Parsec's own headers. Of a
	// *retrier.Retrier, the inner sink is called and the policy is the default
	// for Backoff. A message that a Parsec's sink holds back, for a pause or an
	// open breaker, is put off with no delivery counted.
	Sink sink.Sink
	// Queue takes spent messages, under the sink's name, unless DeadLetter or
	// Drop is set. The caller registers the sink with it, and a replay goes
	// straight to that sink.
	Queue *dlq.Queue
	// DeadLetter names a key or channel that takes spent messages instead.
	DeadLetter    string
	RawDeadLetter bool
	// Drop discards spent messages instead.
	Drop bool

	// MaxAttempts defaults to 5, or to enough for every wait of a longer Schedule.
	MaxAttempts int
	// Mode is for streams, and defaults to Claiming, because readers that are
	// not Parsec would see each copy as another message.
	Mode Mode
	// Start is needed for a new group on a stream that already has entries.
	Start Position
	// Backoff is refused in Claiming and Reclaim modes, which retry after
	// MinIdle. In any mode a retry waits as long as the sink asks, and a message
	// is spent if that is longer than MaxRetryAfter.
	Backoff *retrier.Config
	MinIdle time.Duration
	// Concurrency and BatchSize are as on a Subscription. But with no Concurrency,
	// each endpoint of a sink that routes gets one message at a time, beside the
	// others, and those behind a send that has taken a second are put off.
	Concurrency, BatchSize int
}

// Relay subscribes a sink to a source. Mistakes in cfg are reported by Check,
// Start and Run.
func (c *Consumer) Relay(cfg RelayConfig) *Subscription {
	target, policy := cfg.Sink, retrier.Config{}
	if r, ok := target.(*retrier.Retrier); ok {
		target, policy = r.Sink(), r.Config()
	}
	s := c.Handle(cfg.Source, func(ctx context.Context, m sink.Message) error {
		d := as[*delivery](ctx.Value(deliveryKey{}))
		ctx = record.WithTrail(attempt.WithPutOff(ctx), &record.Trail{Accepted: d.added, Attempts: d.Attempt - 1})
		if m = withoutBookkeeping(m); d.endpoint != nil {
			return d.endpoint.send(ctx, target, d, m)
		}
		return target.Send(ctx, m)
	})
	if target == nil {
		s.require(false, "the relay has no sink")
		return s
	}
	s.relay, s.sinkName, s.raw = true, target.Name(), cfg.RawDeadLetter
	if cfg.Source.form == streamForm {
		s.mode = Claiming
	}
	if router, ok := target.(sink.Router); ok && router.Routes() {
		s.router, s.concurrency = router, routingConcurrency
	}
	setUnlessZero(s.Mode, cfg.Mode)
	setUnlessZero(s.StartAt, cfg.Start)
	setUnlessZero(s.MinIdle, cfg.MinIdle)
	setUnlessZero(s.Concurrency, cfg.Concurrency)
	setUnlessZero(s.BatchSize, cfg.BatchSize)
	setUnlessZero(s.DeadLetter, cfg.DeadLetter)
	if cfg.Backoff != nil {
		s.require(!s.claims(), "backoff has no effect in %s mode, which retries after min_idle; remove it, or set mode to copy", s.mode)
		policy = retrier.Config(attempt.Policy(*cfg.Backoff).Or(attempt.Policy(policy)))
	}
	s.MaxAttempts(cmp.Or(cfg.MaxAttempts, max(defaultRelayAttempts, len(policy.Schedule)+1)))
	s.require(!cfg.Drop || cfg.DeadLetter == "", "both drop and the dead-letter name %q are set; choose one", cfg.DeadLetter)
	if !cfg.Drop && cfg.DeadLetter == "" {
		s.require(cfg.Queue != nil, "the relay needs a queue, a dead-letter name or drop for its spent messages")
		s.queue = cfg.Queue
	}
	return s.Backoff(policy)
}

func setUnlessZero[T comparable](set func(T) *Subscription, value T) {
	var zero T
	if value != zero {
		set(value)
	}
}
