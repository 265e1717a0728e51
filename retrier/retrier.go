// Package retrier wraps any sink in exponential backoff with jitter.
package retrier

import (
	"context"
	"fmt"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// Retrier is a sink that retries another. It is safe for concurrent use.
type Retrier struct {
	sink sink.Sink
	cfg  Config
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
	return &Retrier{sink: s, cfg: cfg.WithDefaults(), fillID: ok && sender.SendsID()}, nil
}

// Name is the wrapped sink's name.
func (r *Retrier) Name() string { return r.sink.Name() }

// Sink returns the wrapped sink.
func (r *Retrier) Sink() sink.Sink { return r.sink }

// Config returns the policy, with its defaults filled in.
func (r *Retrier) Config() Config { return r.cfg }

// Send delivers m, or returns an *Error.
func (r *Retrier) Send(ctx context.Context, m sink.Message) error {
	r.identify(&m)
	if err := Once(ctx, r.sink, &m); err != nil {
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
	if err := Once(ctx, r.sink, &m); err != nil {
		return r.retry(ctx, &m, err)
	}
	return 1, nil
}

func (r *Retrier) identify(m *sink.Message) {
	if r.fillID && m.ID == "" {
		m.ID = sink.NewID()
	}
}

// Once makes a single attempt, and turns a panic into a terminal error. A sink
// that calls runtime.Goexit ends the calling goroutine, as Go allows no other way.
func Once(ctx context.Context, s sink.Sink, m *sink.Message) (err error) {
	returned := false
	defer func() {
		if !returned {
			err = panicError{fmt.Sprint(recover())}
		}
	}()
	if err = s.Send(ctx, *m); err != nil {
		_ = err.Error() // a nil pointer in an error panics here, and not in whoever records it
	}
	returned = true
	return err
}

// retry takes over after a first attempt that failed with err.
func (r *Retrier) retry(ctx context.Context, m *sink.Message, err error) (int, *Error) {
	failure := &Error{}
	for ; err != nil; err = Once(ctx, r.sink, m) {
		//nolint:errorlint // A wrapped refusal is some other sink's, met during a real attempt.
		if refusal, ok := err.(*Refusal); ok {
			failure.Reason, failure.Stop = refusal.Reason, refusal
			return failure.Attempts, failure
		}
		failure.Record(err)
		if failure.Reason = r.wait(ctx, failure.Attempts, err); failure.Reason != "" {
			failure.Stop = ctx.Err()
			return failure.Attempts, failure
		}
	}
	return failure.Attempts + 1, nil
}

// wait sleeps until the attempt after number n is due, or says why there is none.
func (r *Retrier) wait(ctx context.Context, n int, err error) Reason {
	wait, reason := r.cfg.Next(n, err)
	if ctx.Err() != nil && (reason == "" || reason == Exhausted) {
		return Interrupted
	}
	if reason != "" {
		return reason
	}
	if hint, ok := sink.RetryDelay(err); ok {
		if deadline, ok := ctx.Deadline(); ok && hint > time.Until(deadline) {
			return Exhausted
		}
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ""
	case <-ctx.Done():
		return Interrupted
	}
}
