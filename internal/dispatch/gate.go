// Package dispatch decides when a sink may be called: it holds each sink's
// limits and circuit breaker, the outbox's workers, and the schedule of
// automatic replay.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Limits guards one sink. A zero field means no such guard.
type Limits struct {
	Rate        float64
	Concurrency int
	// BreakerFailures in a row open the breaker, for BreakerProbeAfter.
	BreakerFailures   int
	BreakerProbeAfter time.Duration
}

// Gate is a sink that passes every attempt on another through its limits,
// pauses and breaker. It belongs beneath a Retrier.
type Gate struct {
	sink      sink.Sink
	router    sink.Router // nil if the sink has one endpoint
	retry     attempt.Policy
	limits    Limits
	limiter   *rate.Limiter
	slots     chan struct{}
	endpoints *endpoints
	meter     meter
}

// NewGate guards s, whose retry policy says which of its errors are terminal.
func NewGate(s sink.Sink, retry retrier.Config, limits Limits, logger *slog.Logger) *Gate {
	g := &Gate{sink: s, retry: attempt.Policy(retry), limits: limits, endpoints: newEndpoints(limits, logger.With("sink", s.Name()))}
	if router, ok := s.(sink.Router); ok && router.Routes() {
		g.router = router
	}
	if limits.Rate > 0 {
		// A burst of a hundredth of a second makes up for coarse timers.
		g.limiter = rate.NewLimiter(rate.Limit(limits.Rate), 1+int(min(limits.Rate/100, 1e6)))
	}
	if limits.Concurrency > 0 {
		g.slots = make(chan struct{}, limits.Concurrency)
	}
	return g
}

// Name is the sink's name.
func (g *Gate) Name() string { return g.sink.Name() }

// Routes reports whether the sink has many endpoints.
func (g *Gate) Routes() bool { return g.router != nil }

// Endpoint returns the key of m's endpoint.
func (g *Gate) Endpoint(ctx context.Context, m sink.Message) (key string) {
	if g.router == nil {
		return ""
	}
	// If routing panics then so will Send, where that is the message's failure.
	defer func() { _ = recover() }()
	return g.router.Endpoint(ctx, m)
}

// Send makes one attempt. It waits out a pause if the caller can, and returns
// a *attempt.Refusal in place of an attempt that it does not make.
func (g *Gate) Send(ctx context.Context, m sink.Message) error {
	var waited time.Duration // other callers can renew a pause, so it is the sum that is bounded
	return g.send(ctx, &m, func(r *attempt.Refusal) bool {
		deadline, bounded := ctx.Deadline()
		waited += r.Wait
		return r.Reason != retrier.CircuitOpen && waited <= g.retry.MaxRetryAfter && (!bounded || r.Wait < time.Until(deadline))
	})
}

// Patient returns the gate as a sink that also waits for an open breaker, for
// callers that would count a refusal as an attempt.
func (g *Gate) Patient() sink.Sink {
	return sink.Func(g.Name(), func(ctx context.Context, m sink.Message) error {
		return g.send(ctx, &m, func(*attempt.Refusal) bool { return true })
	})
}

func (g *Gate) send(ctx context.Context, m *sink.Message, worthWaiting func(*attempt.Refusal) bool) error {
	for {
		p, refusal := g.admit(ctx, m)
		switch {
		case refusal == nil:
			return g.attempt(ctx, p, m)
		case refusal.Reason == retrier.Interrupted || !worthWaiting(refusal):
			return refusal
		case !work.Sleep(ctx, refusal.Wait):
			return interrupted("the receiver to take messages again", ctx.Err())
		}
	}
}

// pass is leave for one attempt. It ends with attempt or cancel.
type pass struct {
	key     string
	keyed   bool
	verdict func(error) // the breaker's, if it is watching this endpoint
}

// admit waits for the sink's limits, and refuses at once if m's endpoint is
// paused or its breaker is open.
func (g *Gate) admit(ctx context.Context, m *sink.Message) (p pass, refusal *attempt.Refusal) {
	if g.slots != nil || g.limiter != nil {
		if refusal = g.checkEndpoint(ctx, m, &p, false); refusal != nil {
			return p, refusal
		}
		if refusal = g.awaitLimits(ctx); refusal != nil {
			return p, refusal
		}
	}
	if refusal = g.checkEndpoint(ctx, m, &p, true); refusal != nil {
		g.freeSlot()
	}
	return p, refusal
}

func (g *Gate) checkEndpoint(ctx context.Context, m *sink.Message, p *pass, enter bool) (refusal *attempt.Refusal) {
	if g.endpoints.allWell() {
		return nil
	}
	g.route(ctx, m, p)
	if p.verdict, refusal = g.endpoints.check(p.key, enter); refusal != nil {
		refusal.Partial = g.Routes()
	}
	return refusal
}

func (g *Gate) route(ctx context.Context, m *sink.Message, p *pass) {
	if !p.keyed {
		p.key, p.keyed = g.Endpoint(ctx, *m), true
	}
}

func (g *Gate) awaitLimits(ctx context.Context) *attempt.Refusal {
	if g.slots != nil {
		select {
		case g.slots <- struct{}{}:
		case <-ctx.Done():
			return interrupted("the sink's concurrency limit", ctx.Err())
		}
	}
	if g.limiter != nil && g.limiter.Wait(ctx) != nil {
		g.freeSlot()
		// The limiter gives up early if the turn would come after the deadline.
		return interrupted("the sink's rate limit", cmp.Or(ctx.Err(), context.DeadlineExceeded))
	}
	return nil
}

func (g *Gate) freeSlot() {
	if g.slots != nil {
		<-g.slots
	}
}

func interrupted(awaited string, cause error) *attempt.Refusal {
	return &attempt.Refusal{Reason: retrier.Interrupted, Err: fmt.Errorf("not sent: waiting for %s: %w", awaited, cause)}
}

// attempt calls the sink, and tells the breaker and the meter how it went.
func (g *Gate) attempt(ctx context.Context, p pass, m *sink.Message) error {
	defer g.freeSlot()
	start, late := time.Now(), ctx.Err() != nil
	err := attempt.Once(ctx, g.sink, m)
	g.meter.observe(start, m, err)

	verdict := err
	if err != nil && (late || errors.Is(ctx.Err(), context.Canceled) || g.retry.Terminal(err)) {
		verdict = errNoVerdict
	}
	pause, _ := sink.RetryDelay(err)
	if pause > 0 || !g.endpoints.allWell() || p.verdict != nil || err != nil && g.limits.BreakerFailures > 0 {
		g.route(ctx, m, &p)
		g.endpoints.report(p, verdict, pause)
	}
	return err
}

// cancel gives a pass back unused.
func (g *Gate) cancel(p pass) {
	g.freeSlot()
	if p.verdict != nil {
		g.endpoints.report(p, errNoVerdict, 0)
	}
}

// closedFor returns how long the gate expects to refuse every message, or zero.
func (g *Gate) closedFor() time.Duration {
	if g.Routes() || g.endpoints.allWell() {
		return 0
	}
	if _, refusal := g.endpoints.check("", false); refusal != nil {
		return refusal.Wait
	}
	return 0
}
