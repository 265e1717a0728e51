package attempt

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/parsec/parsec/sink"
)

// Policy has the fields of retrier.Config, so that each converts to the other.
type Policy struct {
	MaxAttempts    int
	BaseBackoff    time.Duration
	MaxBackoff     time.Duration
	JitterFraction float64
	MaxRetryAfter  time.Duration
	IsTerminal     func(error) bool
	MaxAge         time.Duration
	Schedule       []time.Duration
}

// NoCap, as MaxAttempts, never ends the attempts.
const NoCap = math.MaxInt

// Or returns p with its zero fields taken from other. A policy that sets its
// own doubling does not take the other's Schedule.
func (p Policy) Or(other Policy) Policy {
	if len(p.Schedule) == 0 && p.BaseBackoff == 0 && p.MaxBackoff == 0 {
		p.Schedule = other.Schedule
	}
	p.MaxAttempts = cmp.Or(p.MaxAttempts, other.MaxAttempts)
	p.BaseBackoff = cmp.Or(p.BaseBackoff, other.BaseBackoff)
	p.MaxBackoff = cmp.Or(p.MaxBackoff, other.MaxBackoff)
	p.JitterFraction = cmp.Or(p.JitterFraction, other.JitterFraction)
	p.MaxRetryAfter = cmp.Or(p.MaxRetryAfter, other.MaxRetryAfter)
	p.MaxAge = cmp.Or(p.MaxAge, other.MaxAge)
	if p.IsTerminal == nil {
		p.IsTerminal = other.IsTerminal
	}
	return p
}

// WithDefaults fills in p for a caller who waits for the outcome.
func (p Policy) WithDefaults() Policy {
	return p.Or(Policy{
		MaxAttempts:    max(5, len(p.Schedule)+1),
		BaseBackoff:    time.Second,
		MaxBackoff:     30 * time.Second,
		JitterFraction: 0.2,
		MaxRetryAfter:  5 * time.Minute,
	})
}

// WithOutboxDefaults fills in p for enqueued messages.
func (p Policy) WithOutboxDefaults() Policy {
	return p.Or(Policy{
		MaxAttempts:    NoCap,
		BaseBackoff:    time.Second,
		MaxBackoff:     time.Hour,
		JitterFraction: 0.2,
		MaxRetryAfter:  time.Hour,
		MaxAge:         72 * time.Hour,
	})
}

// Backoff draws the wait that follows the given number of failed attempts: that
// entry of Schedule, or else min(BaseBackoff × 2^(failed−1), MaxBackoff), with
// jitter. The policy has its defaults.
func (p *Policy) Backoff(failed int) time.Duration {
	first, limit := p.BaseBackoff, p.MaxBackoff
	if len(p.Schedule) > 0 {
		first = p.Schedule[min(max(failed, 1), len(p.Schedule))-1]
		limit = first
	}
	// Jitter can double a wait, which must still fit in a Duration.
	limit = min(limit, math.MaxInt64/4)
	schedule := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(first, limit)), // the library does not cap the first
		backoff.WithMaxInterval(limit),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(max(p.JitterFraction, 0)),
		backoff.WithMaxElapsedTime(0),
	)
	// 63 doublings take any interval to the cap.
	for range min(failed-1, 63) {
		schedule.NextBackOff()
	}
	return max(schedule.NextBackOff(), 1)
}

// Terminal reports whether err is a fault of the message itself, which says
// nothing of the receiver's health.
func (p *Policy) Terminal(err error) bool {
	_, permanent := errors.AsType[*backoff.PermanentError](err)
	return permanent || sink.IsTerminal(err) || errors.Is(err, ErrPanic) || p.IsTerminal != nil && p.IsTerminal(err)
}
