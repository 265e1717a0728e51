package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Limits protects one sink's receiver. A zero field means no such limit.
type Limits struct {
	Rate        float64
	Concurrency int
	// BreakerFailures in a row open the breaker of direct sends, for BreakerProbeAfter.
	BreakerFailures   int
	BreakerProbeAfter time.Duration
}

// Guard is a sink that passes each direct attempt on another through its limits,
// pauses and breaker, and records it. It belongs beneath a Retrier. The outbox's
// attempts pass through it too, but heed only its limits.
type Guard struct {
	e         *Engine
	sink      sink.Sink
	name      string
	traits    sink.Traits
	router    sink.Router // nil if the sink has one endpoint
	retry     attempt.Policy
	limits    Limits
	limiter   *rate.Limiter
	slots     chan struct{}
	endpoints *endpoints
	counters  *counters
	// recovered wakes automatic replay when a receiver is up again.
	recovered work.Signal
}

// NewGuard guards s, whose retry policy says which of its errors are terminal.
// Limits that are not set are the sink's own. It carries on the counts of the
// guard that it replaces and, if the limits are the same, their state.
func (e *Engine) NewGuard(s sink.Sink, retry attempt.Policy, limits Limits) *Guard {
	traits := sink.TraitsOf(s)
	limits.Rate, limits.Concurrency = cmp.Or(limits.Rate, traits.Rate), cmp.Or(limits.Concurrency, traits.Concurrency)
	g := &Guard{e: e, sink: s, name: s.Name(), traits: traits, retry: retry, limits: limits, counters: newCounters(), recovered: work.NewSignal()}
	if router, ok := s.(sink.Router); ok && router.Routes() {
		g.router = router
	}
	if old := e.Route(g.name); old != nil {
		if g.counters, g.recovered = old.Guard.counters, old.Guard.recovered; old.Guard.limits == limits {
			g.endpoints, g.limiter, g.slots = old.Guard.endpoints, old.Guard.limiter, old.Guard.slots
			return g
		}
	}
	g.endpoints = newEndpoints(limits, g.recovered, e.Logger.With("sink", g.name))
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
func (g *Guard) Name() string { return g.name }

// Traits are the sink's.
func (g *Guard) Traits() sink.Traits { return g.traits }

// Routes reports whether the sink has many endpoints.
func (g *Guard) Routes() bool { return g.router != nil }

// Endpoint returns the key of m's endpoint.
func (g *Guard) Endpoint(ctx context.Context, m sink.Message) (key string) {
	if g.router == nil {
		return ""
	}
	// If routing panics then so will Send, where that is the message's failure.
	defer func() { _ = recover() }()
	return g.router.Endpoint(ctx, m)
}

// Send makes one attempt. It waits out a pause if the caller can, and returns
// an *attempt.Refusal in place of an attempt that it does not make.
func (g *Guard) Send(ctx context.Context, m sink.Message) error {
	var waited time.Duration // other callers can renew a pause, so it is the sum that is bounded
	return g.send(ctx, &m, func(r *attempt.Refusal) bool {
		deadline, bounded := ctx.Deadline()
		waited += r.Wait
		return r.Reason != attempt.CircuitOpen && waited <= g.retry.MaxRetryAfter &&
			(!bounded || r.Wait < time.Until(deadline)) && attempt.SpendWait(ctx, r.Wait)
	})
}

// Patient returns the guard as a sink that waits for whatever keeps a message
// back, for callers that would count a refusal as an attempt.
func (g *Guard) Patient() sink.Sink {
	return sink.Wrap(g, func(ctx context.Context, m sink.Message) error {
		return g.send(ctx, &m, func(*attempt.Refusal) bool { return !attempt.PutsOff(ctx) })
	})
}

// directSend is one attempt on its way through a Guard.
type directSend struct {
	message *sink.Message
	tenant  string
	// endpoint is valid once routed is set. Routing may call the user's code, so it is put off.
	endpoint string
	routed   bool
	// probe is set if the attempt tests an open breaker, and takes its result.
	probe func(error)
}

func (g *Guard) send(ctx context.Context, m *sink.Message, worthWaiting func(*attempt.Refusal) bool) error {
	for {
		d := directSend{message: m, tenant: g.e.TenantOf(g.name, m)}
		switch refusal := g.admit(ctx, &d); {
		case refusal == nil:
			return g.sendDirect(ctx, &d)
		case refusal.Reason == attempt.Interrupted || !worthWaiting(refusal):
			return refusal
		case !work.Sleep(ctx, refusal.Wait):
			return interrupted("the receiver to take messages again", ctx.Err())
		}
	}
}

// admit waits for the sink's limits, and refuses at once if the message is paused
// or its breaker is open.
func (g *Guard) admit(ctx context.Context, d *directSend) *attempt.Refusal {
	if g.limited() {
		if refusal := g.check(ctx, d, false); refusal != nil {
			return refusal
		}
		if refusal := g.awaitLimits(ctx); refusal != nil {
			return refusal
		}
	}
	refusal := g.check(ctx, d, true)
	if refusal != nil {
		g.freeSlot()
	}
	return refusal
}

func (g *Guard) check(ctx context.Context, d *directSend, enter bool) (refusal *attempt.Refusal) {
	if ofSink, ofTenant := g.e.shared.pausesOf(g.name, d.tenant); ofSink.Paused || ofTenant.Paused {
		return &attempt.Refusal{Reason: attempt.CircuitOpen, Wait: time.Second / 2, Partial: !ofSink.Paused, Err: attempt.ErrPaused}
	}
	if g.endpoints.allWell() {
		return nil
	}
	if d.probe, refusal = g.endpoints.check(g.route(ctx, d), enter); refusal != nil {
		refusal.Partial = g.Routes()
	}
	return refusal
}

func (g *Guard) route(ctx context.Context, d *directSend) string {
	if !d.routed {
		d.endpoint, d.routed = g.Endpoint(ctx, *d.message), true
	}
	return d.endpoint
}

func (g *Guard) limited() bool { return g.slots != nil || g.limiter != nil }

// awaitLimits takes a slot, which freeSlot gives back, and a turn of the rate.
func (g *Guard) awaitLimits(ctx context.Context) *attempt.Refusal {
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

func (g *Guard) freeSlot() {
	if g.slots != nil {
		<-g.slots
	}
}

func interrupted(awaited string, cause error) *attempt.Refusal {
	return &attempt.Refusal{Reason: attempt.Interrupted, Err: fmt.Errorf("not sent: waiting for %s: %w", awaited, cause)}
}

// sendDirect makes an attempt outside the outbox, and leaves its trail and receipt.
func (g *Guard) sendDirect(ctx context.Context, d *directSend) error {
	made, err := g.call(ctx, d, true)
	trail := record.TrailOf(ctx)
	if trail == nil {
		trail = &record.Trail{}
	}
	if trail.Accepted.IsZero() {
		trail.Accepted = made.At.Add(-made.Duration)
	}
	trail.Attempts, trail.History = trail.Attempts+1, record.AddAttempt(trail.History, made)
	if err != nil && !g.retry.Terminal(err) {
		g.tellSender(d, err, made.Error)
	}
	if err == nil {
		receipt := outbox.Receipt{
			Sink: g.name, MessageID: d.message.ID, Tenant: d.tenant, AcceptedAt: trail.Accepted.UTC(), At: made.At,
			Attempts: trail.Attempts, History: trail.History,
		}
		g.counters.delay.add(made.At.Sub(trail.Accepted))
		g.e.keeper.writeBehind(&receipt)
		g.e.announce(&receipt)
	}
	return err
}

// tellSender has enqueued messages heed a pause, or an open breaker, that a failed direct send has met.
func (g *Guard) tellSender(d *directSend, err error, why string) {
	s := g.e.sender(g.name)
	if s == nil || !d.routed {
		return
	}
	if pause, _ := sink.RetryDelay(err); pause > 0 {
		s.pausedByDirectSend(d.tenant, min(pause, maxPause), why)
	}
	if _, refusal := g.endpoints.check(d.endpoint, false); refusal != nil && refusal.Reason == attempt.CircuitOpen {
		s.downByDirectSend(d.tenant, why)
	}
}

// sendEnqueued makes an attempt for the outbox, which has called awaitLimits.
func (g *Guard) sendEnqueued(ctx context.Context, m *sink.Message) (retrier.Attempt, error) {
	// Where tenants share an endpoint's key only because the sink does not route,
	// one tenant's trouble must not stop the others' direct sends.
	return g.call(ctx, &directSend{message: m}, g.router != nil || g.traits.OneAddress || m.Tenant == "")
}

// call calls the sink and counts the attempt. With ofEndpoint, the result also
// goes to the endpoint's pause and breaker.
func (g *Guard) call(ctx context.Context, d *directSend, ofEndpoint bool) (retrier.Attempt, error) {
	defer g.freeSlot()
	var answer sink.Answer
	start, late := time.Now(), ctx.Err() != nil
	err := attempt.Once(sink.WithAnswer(ctx, &answer), g.sink, d.message)
	took := time.Since(start)
	made := retrier.Attempt{At: start.Add(took).UTC(), Duration: took, Status: answer.Status}
	if err != nil {
		made.Error = cmp.Or(record.ErrorText(err.Error(), d.message), "the sink failed with an empty error")
	} else if answer.Text != "" {
		made.Answer = record.Cut(record.ErrorText(answer.Text, d.message), maxAnswerBytes)
	}
	g.counters.attempted(&made)

	health, pause := err, time.Duration(0)
	if err != nil {
		if g.retry.Terminal(err) || late || errors.Is(ctx.Err(), context.Canceled) {
			health = errNoVerdict
		}
		pause, _ = sink.RetryDelay(err)
	}
	hasBreaker := g.limits.BreakerFailures > 0
	if ofEndpoint && (pause > 0 || d.probe != nil || hasBreaker && err != nil || (hasBreaker || d.routed) && !g.endpoints.allWell()) {
		g.endpoints.report(g.route(ctx, d), d.probe, health, pause)
	}
	return made, err
}

const maxAnswerBytes = 256

// refusesAll reports whether the guard is turning every direct send away.
func (g *Guard) refusesAll() bool {
	if ofSink, _ := g.e.shared.pausesOf(g.name, ""); ofSink.Paused {
		return true
	}
	if g.Routes() || g.endpoints.allWell() {
		return false
	}
	_, refusal := g.endpoints.check("", false)
	return refusal != nil
}
