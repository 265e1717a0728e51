package retrier

import (
	"cmp"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// NoJitter, as Config.JitterFraction, makes every wait exact.
const NoJitter = -1

// Config is a retry policy. A zero field takes its default.
type Config struct {
	// MaxAttempts counts the first call, so 1 turns retries off. Default 5.
	MaxAttempts int
	// BaseBackoff is the first wait. Each later one doubles. Default 1s.
	BaseBackoff time.Duration
	// MaxBackoff caps a wait, before jitter. Default 30s.
	MaxBackoff time.Duration
	// JitterFraction spreads each wait by up to this share either way. It is
	// at most 1, or NoJitter. Default 0.2.
	JitterFraction float64
	// MaxRetryAfter is the longest sink.RetryAfter hint that is waited for. A
	// longer one ends the attempts. Default 5m.
	MaxRetryAfter time.Duration
	// IsTerminal names errors, besides the marked ones, that are not retried.
	IsTerminal func(error) bool
}

// Or returns c with its zero fields taken from other.
func (c Config) Or(other Config) Config {
	c.MaxAttempts = cmp.Or(c.MaxAttempts, other.MaxAttempts)
	c.BaseBackoff = cmp.Or(c.BaseBackoff, other.BaseBackoff)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, other.MaxBackoff)
	c.JitterFraction = cmp.Or(c.JitterFraction, other.JitterFraction)
	c.MaxRetryAfter = cmp.Or(c.MaxRetryAfter, other.MaxRetryAfter)
	if c.IsTerminal == nil {
		c.IsTerminal = other.IsTerminal
	}
	return c
}

// WithDefaults returns c with every zero field set to its default.
func (c Config) WithDefaults() Config {
	return c.Or(Config{
		MaxAttempts:    5,
		BaseBackoff:    time.Second,
		MaxBackoff:     30 * time.Second,
		JitterFraction: 0.2,
		MaxRetryAfter:  5 * time.Minute,
	})
}

// Validate names the first field whose value is not allowed.
func (c Config) Validate() error {
	invalid := errcode.ConfigInvalid.Errorf
	switch {
	case c.MaxAttempts < 0:
		return invalid("retry: MaxAttempts is %d; it must be at least 1", c.MaxAttempts)
	case c.BaseBackoff < 0:
		return invalid("retry: BaseBackoff is %s; it must be above zero", c.BaseBackoff)
	case c.MaxBackoff < 0:
		return invalid("retry: MaxBackoff is %s; it must be above zero", c.MaxBackoff)
	case c.MaxRetryAfter < 0:
		return invalid("retry: MaxRetryAfter is %s; it must be above zero", c.MaxRetryAfter)
	case c.JitterFraction != NoJitter && (math.IsNaN(c.JitterFraction) || c.JitterFraction < 0 || c.JitterFraction > 1):
		return invalid("retry: JitterFraction is %v; it must be from 0 to 1, or NoJitter", c.JitterFraction)
	}
	return nil
}

// Backoff draws the wait that follows the given number of failed attempts:
// min(BaseBackoff × 2^(failed−1), MaxBackoff), with jitter.
func (c Config) Backoff(failed int) time.Duration {
	c = c.WithDefaults()
	// Jitter can double a wait, which must still fit in a Duration.
	limit := min(c.MaxBackoff, math.MaxInt64/4)
	schedule := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(c.BaseBackoff, limit)), // the library does not cap the first
		backoff.WithMaxInterval(limit),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(max(c.JitterFraction, 0)),
		backoff.WithMaxElapsedTime(0),
	)
	// 63 doublings take any interval to the cap.
	for range min(failed-1, 63) {
		schedule.NextBackOff()
	}
	return max(schedule.NextBackOff(), 1)
}

// Next decides what follows when attempt number n fails with err: a wait
// before the next attempt, or the reason why there is none.
func (c Config) Next(n int, err error) (time.Duration, Reason) {
	c = c.WithDefaults()
	hint, _ := sink.RetryDelay(err)
	switch {
	case isPanic(err):
		return 0, Panic
	case c.Terminal(err):
		return 0, Terminal
	case n >= c.MaxAttempts, hint > c.MaxRetryAfter:
		return 0, Exhausted
	}
	return max(c.Backoff(n), hint), ""
}

// Terminal reports whether this policy never retries err.
func (c Config) Terminal(err error) bool {
	return sink.IsTerminal(err) || isPermanent(err) || isPanic(err) || c.IsTerminal != nil && c.IsTerminal(err)
}
