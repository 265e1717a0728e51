package consumer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strings"
	"time"
	"unicode"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const maxErrorText = 1024

var errCrashed = errors.New("a worker died holding this message, and another while running it alone")

// verdict is what becomes of a message after a delivery.
type verdict int

const (
	handled verdict = iota
	discarded
	retry
	spent
	interrupted
	// sinkClosed means that a relay's sink takes no message at all for now.
	sinkClosed
)

// handleInbox calls the handler for messages from the inbox.
func (r *runner) handleInbox(ctx context.Context) {
	finished := false
	defer func() {
		if !finished { // a handler called runtime.Goexit
			r.workers.Go(func() { r.handleInbox(ctx) })
		}
	}()
	for d := range r.inbox {
		r.noteLeftInbox()
		r.deliver(ctx, d)
	}
	finished = true
}

func (r *runner) noteLeftInbox() {
	if left := r.queued.Add(-1); left == 0 || left == defaultBatch {
		r.progress.Send()
	}
}

func (r *runner) noteNotBusy() {
	if r.busy.Add(-1) == 0 {
		r.progress.Send()
	}
}

// deliver runs the handler. While a relay's whole sink is closed the message
// waits here, which stops reading and keeps the source's order.
func (r *runner) deliver(ctx context.Context, d *delivery) {
	defer r.noteNotBusy()
	for r.callHandler(ctx, d) == sinkClosed {
		if !work.Sleep(ctx, d.delay) {
			return
		}
	}
}

// callHandler runs the handler once. A message that it neither routes nor
// forgets stays in hand, and is given back at shutdown.
func (r *runner) callHandler(ctx context.Context, d *delivery) (outcome verdict) {
	if !d.alone {
		if !r.consumer.isolation.enter(ctx) {
			return interrupted
		}
		defer r.consumer.isolation.leave()
	}
	if !r.confirmHold(ctx) {
		return interrupted
	}
	if d.taken.Load() {
		r.forget(d)
		return interrupted
	}
	returned := false
	defer func() {
		if !returned {
			err := fmt.Errorf("%w: %v", attempt.ErrPanic, recover())
			r.log.Error("the handler panicked", "error", errorText(err, d.metadata()), "stack", string(debug.Stack()))
			outcome = r.outcome(ctx, d, err)
		}
		r.route(d, outcome)
	}()
	d.started = true
	// The error's own methods are the handler's code too, and may panic.
	outcome = r.outcome(ctx, d, r.handler(context.WithValue(ctx, deliveryKey{}, d), d.message()))
	returned = true
	return outcome
}

func (r *runner) outcome(ctx context.Context, d *delivery, err error) verdict {
	switch {
	case err == nil:
		return handled
	case errors.Is(err, ErrDrop):
		return discarded
	case ctx.Err() != nil:
		return interrupted
	}
	if refusal, refused := errors.AsType[*attempt.Refusal](err); refused && r.relay {
		return r.putOff(d, refusal)
	}
	return r.judge(d, err)
}

// judge records a failed delivery, and asks the retry policy what follows it.
func (s *Subscription) judge(d *delivery, err error) verdict {
	d.failure = errorText(err, d.metadata())
	s.state.noteError(d.failure)

	policy, rules := s.policy()
	failure := attempt.Failure{Err: err, Crashed: errors.Is(err, errCrashed), Charged: d.Attempt - 1}
	if policy.MaxAge > 0 {
		if d.firstFailed.IsZero() {
			d.firstFailed = time.Now()
		}
		failure.Age = time.Since(d.firstFailed)
	}
	v := policy.Judge(rules, failure)
	if d.reason, d.delay = v.Reason, v.Wait; v.Reason != "" {
		return spent
	}
	return retry
}

// policy turns the subscription's settings into a retry policy and its rules.
func (s *Subscription) policy() (attempt.Policy, attempt.Rules) {
	// A relay must not call its receiver early, so it gives up on a message instead.
	p, rules := attempt.Policy(s.backoff), attempt.Rules{RetryPanics: true, ShortenLongWaits: !s.relay}
	switch {
	case s.maxAttempts > 0:
		p.MaxAttempts = s.maxAttempts
	case p.MaxAge > 0:
		p.MaxAttempts = attempt.NoCap
	case s.keepsSpent():
		p.MaxAttempts = len(p.Schedule) + 1
	default:
		p.MaxAttempts, rules.NeverGiveUp = attempt.NoCap, true
	}
	if s.claims() {
		p.Schedule, p.JitterFraction = []time.Duration{s.minIdle}, retrier.NoJitter
	}
	switch {
	case s.claims() && s.relay:
		p.MaxRetryAfter = max(p.MaxRetryAfter, s.minIdle)
	case s.claims():
		p.MaxRetryAfter = s.minIdle
	case !s.relay:
		p.MaxRetryAfter = math.MaxInt64
	}
	return p, rules
}

// keepsSpent reports whether a spent message has somewhere to go.
func (s *Subscription) keepsSpent() bool { return s.deadLetter != "" || s.queue != nil }

// route puts a message in the queue for its verdict.
func (r *runner) route(d *delivery, v verdict) {
	switch {
	case v == handled:
		r.state.handled.Add(1)
		r.acks <- d
	case v == retry:
		r.retries <- d
	case v == spent && r.keepsSpent():
		r.spent <- d
	case v == spent:
		r.log.Warn("dropped a spent message: the subscription has no dead-letter name",
			"message_id", oneLine(d.id), "attempts", d.Attempt, "reason", d.reason, "error", d.failure)
		fallthrough
	case v == discarded:
		r.state.dropped.Add(1)
		r.acks <- d
	}
}

// errorText is err made fit for a header, a log or a status, without m's credentials.
func errorText(err error, m sink.Message) string {
	text, secrets := err.Error(), secret.InMessage(m.Recipient, m.Headers)
	if len(secrets) > 0 {
		text = secret.Scrub(text, secrets)
	}
	return oneLine(text)
}

// oneLine returns the start of text as valid UTF-8 with no control characters.
func oneLine(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "?")
	return strings.Clone(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}
