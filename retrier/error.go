package retrier

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Reason says why the attempts on a message ended.
type Reason string

// The reasons.
const (
	Exhausted   Reason = "exhausted"    // no attempts were left, or the receiver asked for too long a wait
	Terminal    Reason = "terminal"     // no retry can cure the error
	Interrupted Reason = "interrupted"  // the caller gave up, or the process is stopping
	Panic       Reason = "panic"        // the sink panicked
	Crashed     Reason = "crashed"      // the message kept killing the process that sent it
	CircuitOpen Reason = "circuit_open" // the sink's breaker was open
)

// MaxHistory is the number of attempts that a history keeps: the first and the newest.
const MaxHistory = 32

// Attempt is one failed call of a sink.
type Attempt struct {
	At    time.Time `json:"at"` // when it failed
	Error string    `json:"error"`
}

// Error is how a Retrier gives up.
type Error struct {
	Reason   Reason
	Attempts int
	History  []Attempt
	// Err is the sink's last error, or nil if no attempt was made.
	Err error
	// Stop is what cut the attempts short: the context's error, or a *Refusal.
	Stop error
}

// Record counts a failed attempt.
func (e *Error) Record(err error) {
	e.Attempts++
	e.Err = err
	if len(e.History) >= MaxHistory {
		e.History = slices.Delete(e.History, 1, 2)
	}
	e.History = append(e.History, Attempt{At: time.Now(), Error: err.Error()})
}

// Cause is the sink's last error or, if it was never called, what stopped that.
func (e *Error) Cause() error {
	if e.Err != nil {
		return e.Err
	}
	return e.Stop
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s after attempt %d: %v", e.Reason, e.Attempts, e.Cause())
	if e.Err != nil && e.Stop != nil {
		text += fmt.Sprintf(" (%v)", e.Stop)
	}
	return text
}

// Unwrap returns Err and Stop.
func (e *Error) Unwrap() []error {
	return slices.DeleteFunc([]error{e.Err, e.Stop}, func(err error) bool { return err == nil })
}

// Refusal is returned, unwrapped, by a guard in front of a sink, such as a
// circuit breaker, that did not let a message through. It ends the attempts
// and does not count as one.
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

type panicError struct{ text string }

func (e panicError) Error() string { return "panic: " + e.text }

func isPanic(err error) bool {
	_, ok := errors.AsType[panicError](err)
	return ok
}

func isPermanent(err error) bool {
	_, ok := errors.AsType[*backoff.PermanentError](err)
	return ok
}
