package retrier

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/attempt"
)

// Reason says why the attempts on a message ended.
type Reason = attempt.Reason

// The reasons.
const (
	Exhausted   = attempt.Exhausted   // no attempts were left, or the receiver asked for too long a wait
	Terminal    = attempt.Terminal    // no retry can cure the error
	Interrupted = attempt.Interrupted // the caller gave up, or the process is stopping
	Panic       = attempt.Panic       // the sink panicked
	Crashed     = attempt.Crashed     // the message kept killing the process that sent it
	CircuitOpen = attempt.CircuitOpen // the sink's breaker was open
)

// MaxHistory is the number of attempts that a history keeps: the first and the newest.
const MaxHistory = 32

// Attempt is one call of a sink. In JSON its fields are at, error and, if they
// are set, duration_ms, status and answer.
type Attempt struct {
	At time.Time // when it ended
	// Error is empty if the message was delivered.
	Error    string
	Duration time.Duration
	// Status and Answer are what the receiver said, if the sink recorded it. A
	// failure's answer is part of its Error.
	Status int
	Answer string
}

// MarshalJSON writes the attempt as an item's history has it.
func (a Attempt) MarshalJSON() ([]byte, error) { return json.Marshal(attempt.Result(a).JSON()) }

// UnmarshalJSON reads what MarshalJSON writes.
func (a *Attempt) UnmarshalJSON(data []byte) error {
	var j attempt.JSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	result, err := j.Result()
	*a = Attempt(result)
	return err
}

// Error is how a Retrier gives up.
type Error struct {
	Reason   Reason
	Attempts int
	History  []Attempt
	// Err is the sink's last error, or nil if no attempt was made.
	Err error
	// Stop is what cut the attempts short: the context's error, or the refusal of a
	// breaker, limit or pause.
	Stop error
}

// record counts a failed attempt.
func (e *Error) record(err error) {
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
