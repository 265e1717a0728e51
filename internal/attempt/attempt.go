// Package attempt makes one attempt on a message, and decides what a failed one
// means. The retrier, the outbox and the consumer all ask it; where their rules
// differ, they say so in Rules.
package attempt

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// Reason says why the attempts on a message ended. Package retrier describes each.
type Reason string

// The reasons.
const (
	Exhausted   Reason = "exhausted"
	Terminal    Reason = "terminal"
	Interrupted Reason = "interrupted"
	Panic       Reason = "panic"
	Crashed     Reason = "crashed"
	CircuitOpen Reason = "circuit_open"
)

// ParseReason reads a reason, in any letter case.
func ParseReason(text string) (Reason, error) {
	reason := Reason(strings.ToLower(strings.TrimSpace(text)))
	switch reason {
	case Exhausted, Terminal, Interrupted, Panic, Crashed, CircuitOpen:
		return reason, nil
	}
	return "", errcode.InvalidArgument.Errorf(
		"%.64q is not a reason; use exhausted, terminal, interrupted, panic, crashed or circuit_open", text)
}

// ErrPanic is wrapped by the error of an attempt that panicked.
var ErrPanic = errors.New("panic")

// ErrPaused is the Err of the Refusal of a message that an operator has paused.
var ErrPaused = errors.New("not sent: an operator has paused the sink or the tenant; see parsec resume")

// Once makes a single attempt, and turns a panic into an error. A sink that
// calls runtime.Goexit ends the calling goroutine, as Go allows no other way.
func Once(ctx context.Context, s sink.Sink, m *sink.Message) (err error) {
	returned := false
	defer func() {
		if !returned {
			err = fmt.Errorf("%w: %v", ErrPanic, recover())
		}
	}()
	if err = s.Send(ctx, *m); err != nil {
		_ = err.Error() // a nil pointer in an error panics here, and not in whoever records it
	}
	returned = true
	return err
}

// Refusal is returned, unwrapped, by a guard in front of a sink, such as a
// circuit breaker, that did not let a message through. It is not an attempt.
type Refusal struct {
	Reason Reason
	// Wait is how long the guard expects to go on refusing.
	Wait time.Duration
	// Partial is set if the guard may still admit the sink's other messages.
	Partial bool
	Err     error
}

func (r *Refusal) Error() string { return r.Err.Error() }

// Unwrap returns Err.
func (r *Refusal) Unwrap() error { return r.Err }
