package delivery

import (
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
)

// maxPause bounds how long one Retry-After stops the sends to an endpoint.
const maxPause = 5 * time.Minute

var (
	errPaused      = errors.New("not sent: the receiver asked for a pause with Retry-After")
	errCircuitOpen = errors.New("not sent: the circuit breaker is open")
	// errNoVerdict stands for a result that says nothing of the endpoint's health.
	errNoVerdict = errors.New("no verdict")
)

// endpoints keeps a pause and a breaker for each endpoint of a sink that is in
// trouble. A healthy endpoint has no entry, so sending to it takes no lock.
type endpoints struct {
	limits Limits
	logger *slog.Logger
	count  atomic.Int64
	// recovered wakes automatic replay when a receiver is up again.
	recovered work.Signal

	mu       sync.Mutex
	troubled map[string]*endpoint
	sweepAt  int
}

type endpoint struct {
	breaker     *gobreaker.TwoStepCircuitBreaker[struct{}] // nil if the sink has none
	openedAt    time.Time
	probing     bool
	pausedUntil time.Time
	touched     time.Time
}

func newEndpoints(limits Limits, recovered work.Signal, logger *slog.Logger) *endpoints {
	return &endpoints{limits: limits, logger: logger, troubled: map[string]*endpoint{}, recovered: recovered}
}

func (es *endpoints) allWell() bool { return es.count.Load() == 0 }

// check refuses an endpoint that is paused or whose breaker is open. With
// enter, the attempt may become the breaker's probe, whose result must be reported.
func (es *endpoints) check(key string, enter bool) (verdict func(error), _ *attempt.Refusal) {
	es.mu.Lock()
	defer es.mu.Unlock()
	e := es.troubled[key]
	if e == nil {
		return nil, nil
	}
	state, pause := e.state(), time.Until(e.pausedUntil)
	switch {
	case state == gobreaker.StateOpen:
		wait := max(time.Until(e.openedAt.Add(es.limits.BreakerProbeAfter)), pause, time.Millisecond)
		return nil, &attempt.Refusal{Reason: retrier.CircuitOpen, Wait: wait, Err: errCircuitOpen}
	case e.probing:
		return nil, &attempt.Refusal{Reason: retrier.CircuitOpen, Wait: min(time.Second, es.limits.BreakerProbeAfter), Err: errCircuitOpen}
	case pause > 0:
		return nil, &attempt.Refusal{Reason: retrier.Exhausted, Wait: pause, Err: errPaused}
	case enter && state == gobreaker.StateHalfOpen:
		verdict, _ = e.breaker.Allow() // there is room, since nobody is probing
		e.probing = verdict != nil
	}
	return verdict, nil
}

// report takes the result of an attempt, and the pause that it asked for.
func (es *endpoints) report(key string, probe func(error), verdict error, pause time.Duration) {
	es.mu.Lock()
	defer es.mu.Unlock()
	defer func() { es.count.Store(int64(len(es.troubled))) }()
	now := time.Now()
	e := es.troubled[key]
	if e == nil {
		if pause == 0 && (verdict == nil || errors.Is(verdict, errNoVerdict) || es.limits.BreakerFailures == 0) {
			return
		}
		e = es.add(key, now)
	}
	e.touched = now
	if until := now.Add(min(pause, maxPause)); until.After(e.pausedUntil) {
		e.pausedUntil = until
	}
	switch {
	case probe != nil:
		probe(verdict)
		e.probing = false
	case e.breaker != nil && e.state() == gobreaker.StateClosed:
		if done, err := e.breaker.Allow(); err == nil {
			done(verdict)
		}
	case e.breaker != nil && verdict == nil && !e.probing:
		// A delivery from the outbox is as good as a probe.
		es.logger.Info("the circuit breaker closed")
		es.recovered.Send()
		pausedUntil := e.pausedUntil
		e = es.add(key, now)
		e.touched, e.pausedUntil = now, pausedUntil
	}
	if verdict == nil && e.state() == gobreaker.StateClosed && !e.pausedUntil.After(now) {
		delete(es.troubled, key)
	}
}

func (es *endpoints) add(key string, now time.Time) *endpoint {
	if len(es.troubled) >= es.sweepAt {
		// Forget endpoints that failed and were never sent to again.
		idle := 2*maxPause + es.limits.BreakerProbeAfter
		maps.DeleteFunc(es.troubled, func(_ string, e *endpoint) bool { return now.Sub(e.touched) > idle && !e.probing })
		es.sweepAt = 2*len(es.troubled) + 64
	}
	e := &endpoint{}
	es.troubled[key] = e
	if es.limits.BreakerFailures == 0 {
		return e
	}
	e.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     es.limits.BreakerProbeAfter,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= es.limits.BreakerFailures },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNoVerdict) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				if e.openedAt = time.Now(); from == gobreaker.StateClosed {
					es.logger.Warn("the circuit breaker opened", "failures", es.limits.BreakerFailures)
				}
			case gobreaker.StateClosed:
				es.logger.Info("the circuit breaker closed")
				es.recovered.Send()
			case gobreaker.StateHalfOpen:
			}
		},
	})
	return e
}

func (e *endpoint) state() gobreaker.State {
	if e.breaker == nil {
		return gobreaker.StateClosed
	}
	return e.breaker.State()
}

// describe fills in the worst breaker state and the latest pause.
func (es *endpoints) describe(s *Snapshot) {
	es.mu.Lock()
	defer es.mu.Unlock()
	if es.limits.BreakerFailures > 0 {
		s.Breaker = "closed"
	}
	for _, e := range es.troubled {
		if state := e.state(); state != gobreaker.StateClosed {
			s.OpenEndpoints++
			if state == gobreaker.StateOpen {
				s.Breaker = "open"
			} else if s.Breaker != "open" {
				s.Breaker = "half_open"
			}
		}
		if time.Until(e.pausedUntil) > 0 && e.pausedUntil.After(s.PausedUntil) {
			s.PausedUntil = e.pausedUntil.UTC()
		}
	}
}
