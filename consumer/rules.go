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
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const maxErrorText = 1024

var (
	errCrashed = errors.New("a worker died holding this message, and another while running it alone")
	errPanic   = errors.New("panic")
)

// verdict is what becomes of a message after a delivery.
type verdict int

const (
	handled verdict = iota
	discarded
	retry
	spent
	interrupted
)

// work calls the handler for messages from the inbox.
func (r *runner) work(ctx context.Context) {
	finished := false
	defer func() {
		if !finished { // a handler called runtime.Goexit
			r.workers.Go(func() { r.work(ctx) })
		}
	}()
	for d := range r.inbox {
		if left := r.queued.Add(-1); left == 0 || left == defaultBatch {
			r.progress.ring()
		}
		r.deliver(ctx, d)
	}
	finished = true
}

// deliver runs the handler once. A message that it neither routes nor forgets
// stays in hand, and is given back at shutdown.
func (r *runner) deliver(ctx context.Context, d *delivery) {
	defer func() {
		if r.busy.Add(-1) == 0 {
			r.progress.ring()
		}
	}()
	if !d.Recovered {
		if !r.consumer.gate.enter(ctx) {
			return
		}
		defer r.consumer.gate.leave()
	}
	if !r.confirmHold(ctx) {
		return
	}
	if d.taken.Load() {
		r.forget(d)
		return
	}
	outcome, returned := interrupted, false
	defer func() {
		if !returned {
			err := fmt.Errorf("%w: %v", errPanic, recover())
			r.log.Error("the handler panicked", "error", errorText(err, d.metadata()), "stack", string(debug.Stack()))
			outcome = r.outcome(ctx, d, err)
		}
		r.route(d, outcome)
	}()
	d.started = true
	// The error's own methods are the handler's code too, and may panic.
	outcome = r.outcome(ctx, d, r.handler(context.WithValue(ctx, deliveryKey{}, &d.Delivery), d.message()))
	returned = true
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
	return r.judge(d, err)
}

// judge applies the cap and dead-letter rules to a failed delivery, for every form of source.
func (s *Subscription) judge(d *delivery, err error) verdict {
	d.failure = errorText(err, d.metadata())
	s.state.noteError(d.failure)

	hopeless := true
	switch {
	case errors.Is(err, errCrashed):
		d.reason = retrier.Crashed
	case errors.Is(err, errPanic):
		d.reason, hopeless = retrier.Panic, false
	case (*attempt.Policy)(&s.backoff).Terminal(err):
		d.reason = retrier.Terminal
	default:
		d.reason, hopeless = retrier.Exhausted, false
	}
	asked, _ := sink.RetryDelay(err)
	limited := s.maxAttempts > 0 || s.keepsSpent()
	switch {
	case limited && (hopeless || d.Attempt >= s.maxAttempts || asked > s.longestWait()):
		return spent
	case s.claims():
		d.delay = s.minIdle
	case hopeless:
		d.delay = max(s.backoff.Backoff(math.MaxInt), asked)
	default:
		d.delay = max(s.backoff.Backoff(d.Attempt), asked)
	}
	return retry
}

// keepsSpent reports whether a spent message has somewhere to go.
func (s *Subscription) keepsSpent() bool { return s.deadLetter != "" || s.queue != nil }

// longestWait is the longest delay that may be asked for. A relay must not call
// its receiver early, so it gives up on a message instead.
func (s *Subscription) longestWait() time.Duration {
	switch {
	case !s.relay:
		return math.MaxInt64
	case s.claims():
		return s.minIdle
	}
	return s.backoff.MaxRetryAfter
}

// route sends a message down the lane for its verdict.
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
