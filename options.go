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
	"github.com/parsec/parsec/internal/dispatch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Options configures New. Only a store is required.
type Options struct {
	// DLQURL names the store for dead letters: "bolt:PATH", "redis://…",
	// "postgres://…" or "memory:". The outbox is kept beside it.
	DLQURL string
	// DLQ is a store of the caller's own, in place of DLQURL. Enqueue then
	// needs Outbox or OutboxURL.
	DLQ dlq.Store
	// OutboxURL or Outbox is the store for enqueued messages. It cannot be the
	// DLQ's own location, or one that trims.
	OutboxURL string
	Outbox    dlq.Store
	// MustExist refuses a DLQURL where there is no store yet.
	MustExist bool

	// Sinks are where messages go, by name.
	Sinks []sink.Sink
	// SinkRetry is every sink's retry policy, and PerSinkRetry overrides its
	// fields by sink name. A sink that is already a Retrier keeps its own.
	SinkRetry    retrier.Config
	PerSinkRetry map[string]retrier.Config
	// PerSink sets limits, a breaker and automatic replay, by sink name.
	PerSink map[string]SinkOptions
	// NoWorkers leaves the outbox and automatic replay to other processes.
	NoWorkers bool

	// MaxBodyBytes is the largest body accepted. Default 16 MiB.
	MaxBodyBytes int
	// LeaseTTL is how long a dead process keeps others from its messages. Default 30s.
	LeaseTTL time.Duration
	// StoreTimeout bounds each call of a store. Default 10s.
	StoreTimeout time.Duration

	// OnPark is called with each parked item, masked, once it is stored. It
	// runs on the path that parks, so it should be quick.
	OnPark func(dlq.Item)
	// Audit receives an event for each replay, edit, discard, export and
	// import. By default they go to Logger.
	Audit func(dlq.AuditEvent)
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// TracerProvider defaults to OpenTelemetry's global one.
	TracerProvider trace.TracerProvider
}

// SinkOptions protects one sink's receiver. The limits cover first sends,
// retries and replays within one process.
type SinkOptions struct {
	// Rate is in attempts a second. By default there is no limit.
	Rate float64
	// Concurrency bounds the attempts in flight. By default there is no limit,
	// and the outbox sends 64 at a time.
	Concurrency int
	// Breaker and AutoReplay are off if nil. An empty value has the defaults.
	Breaker    *Breaker
	AutoReplay *AutoReplay
}

// Breaker stops the sends to an endpoint that keeps failing. While it is open,
// PublishOrSink parks at once, and enqueued messages wait in the outbox.
type Breaker struct {
	// Failures in a row open it. Terminal errors do not count. Default 5.
	Failures int
	// ProbeAfter is how long it stays open before it tries one message. Default 30s.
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
	case o.OutboxURL != "" && o.OutboxURL == o.DLQURL:
		return invalid("OutboxURL is the DLQ's own location; leave it out to keep the outbox beside the DLQ")
	case slices.Contains(o.Sinks, nil):
		return invalid("Sinks holds a nil sink")
	}
	if err := o.SinkRetry.Validate(); err != nil {
		return fmt.Errorf("SinkRetry: %w", err)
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
	switch {
	case o.Rate < 0 || math.IsNaN(o.Rate) || math.IsInf(o.Rate, 0):
		return invalid("Rate is %v; it must be above zero", o.Rate)
	case o.Concurrency < 0 || o.Concurrency > maxConcurrency:
		return invalid("Concurrency is %d; it must be from 1 to %d", o.Concurrency, maxConcurrency)
	case o.Breaker != nil && o.Breaker.Failures < 0:
		return invalid("Breaker.Failures is %d; it must be at least 1", o.Breaker.Failures)
	case o.Breaker != nil && o.Breaker.ProbeAfter < 0:
		return invalid("Breaker.ProbeAfter is %s; it must be above zero", o.Breaker.ProbeAfter)
	case o.AutoReplay == nil:
		return nil
	case o.AutoReplay.Every < 0:
		return invalid("AutoReplay.Every is %s; it must be above zero", o.AutoReplay.Every)
	}
	if err := o.AutoReplay.schedule().Policy.Validate(); err != nil {
		return fmt.Errorf("AutoReplay.%w", err)
	}
	return nil
}

func (o SinkOptions) limits() dispatch.Limits {
	limits := dispatch.Limits{Rate: o.Rate, Concurrency: o.Concurrency}
	if b := o.Breaker; b != nil {
		limits.BreakerFailures, limits.BreakerProbeAfter = cmp.Or(b.Failures, 5), cmp.Or(b.ProbeAfter, 30*time.Second)
	}
	return limits
}

func (a *AutoReplay) schedule() dispatch.Schedule {
	return dispatch.Schedule{
		Every:  cmp.Or(a.Every, time.Minute),
		Policy: dlq.Recovery{Rate: a.Rate, MaxRounds: a.MaxRounds, MaxAge: a.MaxAge},
	}
}
