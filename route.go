package parsec

import (
	"cmp"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// route turns the options of a sink into its rules.
func (o *Options) route(engine *delivery.Engine, s sink.Sink) (r *route, err error) {
	own := o.PerSink[s.Name()]
	direct := attempt.Policy(o.PerSinkRetry[s.Name()]).Or(attempt.Policy(o.SinkRetry))
	if wrapped, ok := s.(*retrier.Retrier); ok {
		s, direct = wrapped.Sink(), attempt.Policy(wrapped.Given())
	}
	enqueued := attempt.Policy(own.OutboxRetry).Or(attempt.Policy(o.OutboxRetry)).Or(direct)

	breaker := cmp.Or(own.Breaker, &Breaker{})
	failures, probeAfter := cmp.Or(breaker.Failures, 5), cmp.Or(breaker.ProbeAfter, 30*time.Second)
	limits := delivery.Limits{Rate: own.Rate, Concurrency: own.Concurrency}
	if own.Breaker != nil {
		limits.BreakerFailures, limits.BreakerProbeAfter = failures, probeAfter
	}
	r = &route{Route: &delivery.Route{
		Guard:  engine.NewGuard(s, direct.WithDefaults(), limits),
		Policy: enqueued.WithOutboxDefaults(), Rules: attempt.Rules{FreeThrottling: true, ShortenLongWaits: enqueued.MaxRetryAfter == 0},
		ProbeAfter: probeAfter, TenantRate: own.TenantRate, UniqueFor: own.UniqueFor, HoldKeys: own.OnDeadLetter != Continue,
	}}
	// A user who caps the attempts expects them to run out in an outage, which a breaker would prevent.
	if own.Breaker != nil || !own.NoBreaker && enqueued.MaxAttempts == 0 {
		r.DownAfter = failures
	}
	if auto := own.AutoReplay; auto != nil {
		r.AutoReplay = &delivery.AutoReplay{Every: cmp.Or(auto.Every, time.Minute), Policy: auto.policy()}
	}
	r.retrier, err = retrier.New(r.Guard, retrier.Config(direct))
	return r, err
}

func (a *AutoReplay) policy() dlq.Recovery {
	return dlq.Recovery{Rate: a.Rate, MaxRounds: a.MaxRounds, MaxAge: a.MaxAge}
}
