// Package retrier wraps any sink in exponential backoff with jitter.
package retrier

import (
	"context"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
)

// Retrier is a sink that retries another. It is safe for concurrent use.
type Retrier struct {
	sink   sink.Sink
	policy attempt.Policy
	given  Config
	// fillID is set if the sink shows ids to its receiver. Other sinks are
	// spared the cost of making one.
	fillID bool
}

// New returns a Retrier around s. If s is itself a Retrier, cfg replaces its
// policy, so attempts never multiply.
//
// If s has a method SendsID() bool that returns true, as the webhook and SMTP
// sinks do, a message with no id is given one, the same for all its attempts.
func New(s sink.Sink, cfg Config) (*Retrier, error) {
	if s == nil {
		return nil, errcode.ConfigInvalid.Errorf("retry: the sink is nil")
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if inner, ok := s.(*Retrier); ok {
		s = inner.sink
	}
	sender, ok := s.(interface{ SendsID() bool })
	return &Retrier{sink: s, policy: attempt.Policy(cfg).WithDefaults(), given: cfg, fillID: ok && sender.SendsID()}, nil
}

// Name is the wrapped sink's name.
func (r *Retrier) Name() string { return r.sink.Name() }

// Sink returns the wrapped sink.
func (r *Retrier) Sink() sink.Sink { return r.sink }

// Config returns the policy, with its defaults filled in.
func (r *Retrier) Config() Config { return Config(r.policy) }

// Given returns the policy as New was given it.
func (r *Retrier) Given() Config { return r.given }

// Send delivers m, or returns an *Error.
func (r *Retrier) Send(ctx context.Context, m sink.Message) error {
	r.identify(&m)
	if err := attempt.Once(ctx, r.sink, &m); err != nil {
		if _, failure := r.retry(ctx, &m, err); failure != nil {
			return failure
		}
	}
	return nil
}

// Deliver is Send for a caller that wants the number of attempts. The failure
// is nil if m was delivered.
func (r *Retrier) Deliver(ctx context.Context, m sink.Message) (attempts int, failure *Error) {
	r.identify(&m)
	if err := attempt.Once(ctx, r.sink, &m); err != nil {
		return r.retry(ctx, &m, err)
	}
	return 1, nil
}

func (r *Retrier) identify(m *sink.Message) {
	if r.fillID && m.ID == "" {
		m.ID = sink.NewID()
	}
}

// retry takes over after a first attempt that failed with err.
func (r *Retrier) retry(ctx context.Context, m *sink.Message, err error) (int, *Error) {
	failure, began := &Error{}, time.Now()
	for ; err != nil; err = attempt.Once(ctx, r.sink, m) {
		//nolint:errorlint // A wrapped refusal is some other sink's, met during a real attempt.
		if refusal, ok := err.(*attempt.Refusal); ok {
			failure.Reason, failure.Stop = refusal.Reason, refusal
			return failure.Attempts, failure
		}
		failure.record(err)
		if failure.Reason = r.wait(ctx, attempt.Failure{Err: err, Charged: failure.Attempts - 1, Age: time.Since(began)}); failure.Reason != "" {
			failure.Stop = ctx.Err()
			return failure.Attempts, failure
		}
	}
	return failure.Attempts + 1, nil
}

// wait sleeps until the next attempt is due, or says why there is none.
func (r *Retrier) wait(ctx context.Context, f attempt.Failure) Reason {
	verdict := r.policy.Judge(attempt.Rules{}, f)
	wait, reason := verdict.Wait, verdict.Reason
	if ctx.Err() != nil && (reason == "" || reason == Exhausted) {
		return Interrupted
	}
	if reason != "" {
		return reason
	}
	if hint, ok := sink.RetryDelay(f.Err); ok {
		if deadline, ok := ctx.Deadline(); ok && hint > time.Until(deadline) {
			return Exhausted
		}
	}
	switch {
	case !attempt.SpendWait(ctx, wait):
		return Exhausted
	case !work.Sleep(ctx, wait):
		return Interrupted
	}
	return ""
}
