package attempt

import (
	"errors"
	"math"
	"time"

	"github.com/parsec/parsec/sink"
)

// Rules are where the routes of a message differ. The zero value is the retrier's.
type Rules struct {
	// RetryPanics treats a panic as any other failure, as the consumer does.
	RetryPanics bool
	// FreeThrottling charges no attempt when the receiver asks to slow down, as
	// the outbox does.
	FreeThrottling bool
	// ShortenLongWaits takes a wait over MaxRetryAfter as MaxRetryAfter, in
	// place of giving up.
	ShortenLongWaits bool
	// NeverGiveUp is for a message that has nowhere else to go. After a failure
	// that would end its attempts, it waits the longest backoff.
	NeverGiveUp bool
}

// Failure is a failed attempt.
type Failure struct {
	Err error
	// Crashed is set if a CrashRule found that the message kills its process.
	Crashed bool
	// Charged is the number of attempts charged before this one.
	Charged int
	// Uncharged is the number of earlier sends that were not charged. They
	// lengthen the wait all the same.
	Uncharged int
	// Age is how long the message has been tried for.
	Age time.Duration
}

// Verdict is what follows a failed attempt.
type Verdict struct {
	// Reason says why no attempt follows. It is empty if one does.
	Reason Reason
	// Wait is the time until the next attempt.
	Wait time.Duration
	// Throttled is set if the receiver asked to slow down, and Pause is how long
	// it asked to be left alone, if it said.
	Throttled bool
	Pause     time.Duration
	// Free is set if the attempt is not charged to the message.
	Free bool
}

// Judge decides what a failed attempt means. The policy has its defaults.
func (p *Policy) Judge(rules Rules, f Failure) Verdict {
	v := p.judge(rules, f)
	if v.Reason != "" && rules.NeverGiveUp {
		asked, _ := sink.RetryDelay(f.Err)
		v.Reason, v.Wait = "", max(p.Backoff(math.MaxInt), min(asked, p.MaxRetryAfter))
	}
	return v
}

func (p *Policy) judge(rules Rules, f Failure) (v Verdict) {
	spent := Exhausted
	switch panicked := errors.Is(f.Err, ErrPanic); {
	case f.Crashed:
		return Verdict{Reason: Crashed}
	case panicked && !rules.RetryPanics:
		return Verdict{Reason: Panic}
	case panicked:
		spent = Panic
	case p.Terminal(f.Err):
		return Verdict{Reason: Terminal}
	}
	asked, throttled := sink.RetryDelay(f.Err)
	v.Throttled, v.Pause, v.Free = throttled, min(asked, p.MaxRetryAfter), throttled && rules.FreeThrottling
	switch {
	case !v.Free && f.Charged+1 >= p.MaxAttempts,
		asked > p.MaxRetryAfter && !rules.ShortenLongWaits,
		p.MaxAge > 0 && f.Age >= p.MaxAge:
		v.Reason = spent
		return v
	}
	v.Wait = p.Backoff(f.Charged + f.Uncharged + 1)
	if p.MaxAge > 0 {
		v.Wait = min(v.Wait, p.MaxAge-f.Age) // the last attempt is made as the time runs out
	}
	v.Wait = max(v.Wait, v.Pause)
	return v
}

// CrashRule finds a message that kills its process. A message that was in the
// hands of dead processes is sent alone, so that a further death is its own.
type CrashRule struct {
	// AloneAfter is the number of deaths in a row from which it is sent alone,
	// and GiveUpAfter the number at which it is parked as Crashed.
	AloneAfter, GiveUpAfter int
}

// Judge says what to do with a message after that many deaths in a row.
func (r CrashRule) Judge(deaths int) (alone, crashed bool) {
	return deaths >= r.AloneAfter && deaths < r.GiveUpAfter, deaths >= r.GiveUpAfter
}
