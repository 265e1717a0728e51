package parsec

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Options configures New. Only a store is required.
type Options struct {
	// DLQURL names the store for dead letters: "bolt:PATH", "redis://…",
	// "postgres://…" or "memory:". The outbox is kept beside it.
	DLQURL string
	// DLQ is a store that the caller has opened, in place of DLQURL. A built-in
	// one has the outbox beside it. With another, Enqueue needs Outbox or OutboxURL.
	DLQ dlq.Store
	// OutboxURL or Outbox, such as any built-in store, keeps the outbox elsewhere.
	OutboxURL string
	Outbox    outbox.Opener
	// MustExist refuses a DLQURL where there is no store yet.
	MustExist bool

	// Sinks are where messages go, by name.
	Sinks []sink.Sink
	// SinkRetry is every sink's retry policy, and PerSinkRetry overrides its
	// fields by sink name. A sink that is already a Retrier keeps its own.
	SinkRetry    retrier.Config
	PerSinkRetry map[string]retrier.Config
	// OutboxRetry is the policy for enqueued messages. A field left zero comes from
	// the sink's retry policy, if it was set there, and then from the outbox's
	// defaults: waits that double from 1s to 1h, no cap on attempts, and a MaxAge of 72h.
	OutboxRetry retrier.Config
	// PerSink sets limits, a breaker and automatic replay, by sink name.
	PerSink map[string]SinkOptions
	// NoWorkers leaves the outbox and automatic replay to other processes.
	NoWorkers bool

	// MaxBodyBytes is the largest body accepted. Default 16 MiB.
	MaxBodyBytes int
	// LeaseTTL is how long a dead process keeps others from its messages. Default
	// 10s in the outbox, and 30s in the DLQ.
	LeaseTTL time.Duration
	// StoreTimeout bounds each call of a store. Default 10s.
	StoreTimeout time.Duration

	// History bounds the receipts of delivered and cancelled messages.
	History *History

	// OnDeliver is called with the receipt of each delivery, by any route. It runs
	// on the path that delivers, so it should be quick.
	OnDeliver func(outbox.Receipt)
	// OnPark is called with each parked item, masked, once it is stored. It
	// runs on the path that parks, so it should be quick.
	OnPark func(dlq.Item)
	// Audit receives an event for each of an operator's actions.
	// By default they go to Logger.
	Audit func(dlq.AuditEvent)
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// TracerProvider defaults to OpenTelemetry's global one.
	TracerProvider trace.TracerProvider
}

// History bounds the receipts that a store keeps. The oldest go first.
type History struct {
	// Off keeps none.
	Off bool
	// For is how long a receipt is kept. Default 24h.
	For time.Duration
	// Size is about how many bytes they may all take. Default 32 MiB.
	Size int64
}

// SinkOptions says how one sink is sent to.
type SinkOptions struct {
	// Rate is in attempts a second, and Concurrency bounds the attempts in flight.
	// For enqueued messages they hold across all processes, and direct sends draw
	// on them within each. By default they are the sink's own, which most lack.
	Rate        float64
	Concurrency int
	// TenantRate is Rate for each tenant's enqueued messages.
	TenantRate float64
	// OutboxRetry overrides the fields of Options.OutboxRetry.
	OutboxRetry retrier.Config
	// Breaker turns the breaker on for every route; an empty value has the defaults.
	// If it is nil, only enqueued messages have one, and not even they if their
	// attempts are capped or NoBreaker is set.
	Breaker   *Breaker
	NoBreaker bool
	// AutoReplay is off if nil. An empty value has the defaults.
	AutoReplay *AutoReplay
	// UniqueFor is how long after a message is enqueued another with the same
	// tenant and id is dropped. By default none is.
	UniqueFor time.Duration
	// OnDeadLetter says what an order key does when one of its messages is parked. Default Hold.
	OnDeadLetter DeadLetterPolicy
}

// DeadLetterPolicy says what an order key does when one of its messages is parked.
type DeadLetterPolicy string

// The policies.
const (
	Hold     DeadLetterPolicy = "hold"     // the rest wait until the dead letter is replayed or discarded
	Continue DeadLetterPolicy = "continue" // the rest go on without it
)

// Breaker stops the sends to a receiver that keeps failing. While it is open,
// enqueued messages wait in the outbox, and PublishOrSink parks at once.
type Breaker struct {
	// Failures in a row open it. Terminal errors do not count. Default 5.
	Failures int
	// ProbeAfter is the longest that it stays open before it tries one message. Default 30s.
	ProbeAfter time.Duration
}

// AutoReplay drains a sink's dead letters once its receiver is back. A round
// runs at start-up, on schedule, and when the breaker closes.
type AutoReplay struct {
	// Every is the time between rounds. Default 60s.
	Every time.Duration
	// Rate is in messages a second, or dlq.Unlimited. Default 50.
	Rate float64
	// MaxRounds is how often a message is tried before it is left to an operator. Default 100.
	MaxRounds int
	// MaxAge is how long after its first failure a message is tried. Default 72h.
	MaxAge time.Duration
}

const maxConcurrency = 100_000

// validate checks all that can be checked before a store is opened.
func (o *Options) validate() error {
	invalid := errcode.ConfigInvalid.Errorf
	switch {
	case o.DLQ == nil && o.DLQURL == "":
		return invalid("no store is set: give Options.DLQ, or Options.DLQURL as %s", storeChoices)
	case o.DLQ != nil && o.DLQURL != "":
		return invalid("both DLQ and DLQURL are set; keep one")
	case o.Outbox != nil && o.OutboxURL != "":
		return invalid("both Outbox and OutboxURL are set; keep one")
	case o.History != nil && (o.History.For < 0 || o.History.Size < 0):
		return invalid("History.For is %s and History.Size is %d; neither may be negative", o.History.For, o.History.Size)
	case slices.Contains(o.Sinks, nil):
		return invalid("Sinks holds a nil sink")
	}
	if err := o.SinkRetry.Validate(); err != nil {
		return fmt.Errorf("SinkRetry: %w", err)
	}
	if err := o.OutboxRetry.Validate(); err != nil {
		return fmt.Errorf("OutboxRetry: %w", err)
	}
	names := map[string]bool{}
	for _, s := range o.Sinks {
		name := s.Name()
		if err := sinkname.Check(name); err != nil {
			return invalid("%v", err)
		}
		if names[name] {
			return invalid("two sinks are named %q", name)
		}
		names[name] = true
		if err := cmp.Or(o.PerSinkRetry[name].Validate(), o.PerSink[name].validate()); err != nil {
			return fmt.Errorf("sink %q: %w", name, err)
		}
	}
	for _, name := range slices.AppendSeq(slices.Sorted(maps.Keys(o.PerSinkRetry)), maps.Keys(o.PerSink)) {
		if !names[name] {
			return invalid("PerSinkRetry or PerSink names %q, which is not in Sinks", name)
		}
	}
	return nil
}

func (o SinkOptions) validate() error {
	invalid := errcode.ConfigInvalid.Errorf
	badRate := func(rate float64) bool { return rate < 0 || math.IsNaN(rate) || math.IsInf(rate, 0) }
	if err := o.OutboxRetry.Validate(); err != nil {
		return fmt.Errorf("OutboxRetry: %w", err)
	}
	switch {
	case badRate(o.Rate):
		return invalid("Rate is %v; it must be above zero", o.Rate)
	case badRate(o.TenantRate):
		return invalid("TenantRate is %v; it must be above zero", o.TenantRate)
	case o.Concurrency < 0 || o.Concurrency > maxConcurrency:
		return invalid("Concurrency is %d; it must be from 1 to %d", o.Concurrency, maxConcurrency)
	case o.UniqueFor < 0 || o.UniqueFor > maxDelay:
		return invalid("UniqueFor is %s; it must be above zero, and at most ten years", o.UniqueFor)
	case o.OnDeadLetter != "" && o.OnDeadLetter != Hold && o.OnDeadLetter != Continue:
		return invalid("OnDeadLetter is %.40q; it must be %q or %q", o.OnDeadLetter, Hold, Continue)
	case o.Breaker != nil && o.NoBreaker:
		return invalid("both Breaker and NoBreaker are set; keep one")
	case o.Breaker != nil && o.Breaker.Failures < 0:
		return invalid("Breaker.Failures is %d; it must be at least 1", o.Breaker.Failures)
	case o.Breaker != nil && o.Breaker.ProbeAfter < 0:
		return invalid("Breaker.ProbeAfter is %s; it must be above zero", o.Breaker.ProbeAfter)
	case o.AutoReplay == nil:
		return nil
	case o.AutoReplay.Every < 0:
		return invalid("AutoReplay.Every is %s; it must be above zero", o.AutoReplay.Every)
	}
	if err := o.AutoReplay.policy().Validate(); err != nil {
		return fmt.Errorf("AutoReplay.%w", err)
	}
	return nil
}
