package sink

import (
	"errors"
	"time"
)

// Terminal marks err as one that no retry can cure. Terminal(nil) is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminalError{err}
}

// IsTerminal reports whether err, or an error it wraps, was marked by Terminal.
func IsTerminal(err error) bool {
	_, ok := errors.AsType[terminalError](err)
	return ok
}

// RetryAfter marks err as the receiver's request to slow down: it is retried no
// sooner than after d, which is zero if the receiver named no wait. The outbox
// charges such a message no attempt. RetryAfter(nil, d) is nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return retryAfterError{err, max(d, 0)}
}

// RetryDelay returns the wait that RetryAfter put on err, if any.
func RetryDelay(err error) (time.Duration, bool) {
	mark, ok := errors.AsType[retryAfterError](err)
	return mark.delay, ok
}

type terminalError struct{ error }

func (e terminalError) Unwrap() error { return e.error }

type retryAfterError struct {
	error
	delay time.Duration
}

func (e retryAfterError) Unwrap() error { return e.error }
