package retrier

import (
	"math"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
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
	// MaxAge ends the attempts on a message that still fails this long after the
	// first. By default there is no limit.
	MaxAge time.Duration
	// Schedule lists the waits, in place of doubling; its last one repeats. With
	// it, MaxAttempts defaults to enough for every wait.
	Schedule []time.Duration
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
	case c.MaxAge < 0:
		return invalid("retry: MaxAge is %s; it must be above zero", c.MaxAge)
	case len(c.Schedule) > 0 && slices.Min(c.Schedule) <= 0:
		return invalid("retry: Schedule has the wait %s; each must be above zero", slices.Min(c.Schedule))
	case c.JitterFraction != NoJitter && (math.IsNaN(c.JitterFraction) || c.JitterFraction < 0 || c.JitterFraction > 1):
		return invalid("retry: JitterFraction is %v; it must be from 0 to 1, or NoJitter", c.JitterFraction)
	}
	return nil
}

// Backoff draws the wait that follows the given number of failed attempts.
func (c Config) Backoff(failed int) time.Duration {
	policy := attempt.Policy(c).WithDefaults()
	return policy.Backoff(failed)
}
