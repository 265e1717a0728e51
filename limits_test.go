package parsec_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestTheRateCoversSendsRetriesReplaysAndTheOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", errDown)
		opts := guarded(parsec.SinkOptions{Rate: 0.5})
		opts.SinkRetry.MaxAttempts = 2
		p := open(t, opts, r)
		id := must(p.PublishOrSink(t.Context(), "orders", sink.Message{})).ItemID
		r.set(nil)
		must(p.DLQ().Replay(t.Context(), id))
		must(p.Enqueue(t.Context(), "orders", sink.Message{}))
		time.Sleep(time.Minute)
		equal(t, "attempts", r.attempts(), 4)
		equal(t, "times", fmt.Sprint(r.times), "[0s 2s 4s 6s]")
	})
}

func TestConcurrencyIsShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", nil)
		r.answer = func(context.Context, sink.Message) error { time.Sleep(time.Second); return nil }
		p := open(t, guarded(parsec.SinkOptions{Concurrency: 2}), r)
		var callers sync.WaitGroup
		for range 3 {
			must(p.Enqueue(t.Context(), "orders", sink.Message{}))
			callers.Go(func() { must(p.PublishOrSink(t.Context(), "orders", sink.Message{})) })
		}
		callers.Wait()
		time.Sleep(time.Minute)
		equal(t, "attempts", r.attempts(), 6)
		equal(t, "times", fmt.Sprint(r.times), "[0s 0s 1s 1s 2s 2s]")
	})
}

func TestRetryAfterPausesTheEndpointForFiveMinutesAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", sink.RetryAfter(errDown, time.Hour))
		p := open(t, parsec.Options{}, r)
		must(p.PublishOrSink(t.Context(), "orders", sink.Message{}))
		r.set(nil)
		equal(t, "paused for", time.Until(statusOf(t, p, "orders").PausedUntil), 5*time.Minute)

		hurried, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		res := must(p.PublishOrSink(hurried, "orders", sink.Message{}))
		equal(t, "a caller who cannot wait", fmt.Sprint(res.Outcome, " ", res.Attempts, time.Since(r.start)), "dead_lettered 0 0s")
		must(p.Enqueue(t.Context(), "orders", sink.Message{}))
		must(p.PublishOrSink(t.Context(), "orders", sink.Message{}))
		synctest.Wait()
		equal(t, "times", fmt.Sprint(r.times), "[0s 5m0s 5m0s]")
	})
}

func TestBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", sink.Terminal(errDown))
		p := open(t, guarded(parsec.SinkOptions{Breaker: &parsec.Breaker{}}), r)
		publish := func() parsec.Result { return must(p.PublishOrSink(t.Context(), "orders", sink.Message{})) }
		for range 20 {
			publish()
		}
		equal(t, "after terminal errors", statusOf(t, p, "orders").Breaker, "closed")
		r.set(errDown)
		publish()
		equal(t, "after five failures", statusOf(t, p, "orders").Breaker, "open")
		res := publish()
		equal(t, "while open", fmt.Sprint(res.Reason, " ", res.Attempts, r.attempts()), "circuit_open 0 25")

		for range 300 {
			must(p.Enqueue(t.Context(), "orders", sink.Message{}))
		}
		time.Sleep(100 * time.Second)
		early := r.attempts()
		equal(t, "probes in the first 100s", early-25, 3)
		time.Sleep(90 * time.Second)
		equal(t, "one probe each 30s", r.attempts()-early, 3)
		equal(t, "waiting", statusOf(t, p, "orders").OutboxCount, 300)
		r.set(nil)
		time.Sleep(31 * time.Second)
		s := statusOf(t, p, "orders")
		equal(t, "after recovery", fmt.Sprint(s.Breaker, " ", s.OutboxCount, s.Count, r.attempts()-early-3), "closed 0 22 300")
	})
}

type tenants struct{ *receiver }

func (tenants) Routes() bool                                      { return true }
func (tenants) Endpoint(_ context.Context, m sink.Message) string { return m.Recipient["customer"] }

func to(customer string) sink.Message {
	return sink.Message{Recipient: map[string]string{"customer": customer}}
}

func TestOneEndpointsBreakerSparesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", nil)
		r.answer = func(_ context.Context, m sink.Message) error {
			return map[string]error{"down": errDown}[m.Recipient["customer"]]
		}
		p := open(t, guarded(parsec.SinkOptions{Breaker: &parsec.Breaker{}}), tenants{r})
		must(p.PublishOrSink(t.Context(), "orders", to("down")))
		for range 500 {
			must(p.Enqueue(t.Context(), "orders", to("down")))
		}
		must(p.Enqueue(t.Context(), "orders", to("up")))
		equal(t, "delivered", must(p.PublishOrSink(t.Context(), "orders", to("up"))).Delivered, true)
		synctest.Wait()
		s := statusOf(t, p, "orders")
		equal(t, "open endpoints, waiting, delivered", fmt.Sprint(s.OpenEndpoints, s.OutboxCount, s.Totals.Delivered), "1 500 2")
		equal(t, "only a few enqueued messages were tried", r.attempts() <= 20, true)
	})
}

func TestAnHoursOutageNeedsNoOperator(t *testing.T) {
	for name, breaker := range map[string]*parsec.Breaker{"with a breaker": {}, "without": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newReceiver("orders", errDown)
				p := open(t, guarded(parsec.SinkOptions{Breaker: breaker, AutoReplay: &parsec.AutoReplay{}}), r)
				for range 20 {
					must(p.PublishOrSink(t.Context(), "orders", sink.Message{}))
				}
				before := r.attempts()
				time.Sleep(time.Hour)
				equal(t, "count", statusOf(t, p, "orders").Count, 20)
				equal(t, "about one probe a minute", r.attempts()-before <= 61, true)
				r.set(nil)
				time.Sleep(62 * time.Second)
				s := statusOf(t, p, "orders")
				equal(t, "count, delivered", fmt.Sprint(s.Count, s.Totals.Delivered), "0 20")
			})
		})
	}
}

func TestAClosingBreakerStartsAutomaticReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", errDown)
		p := open(t, guarded(parsec.SinkOptions{
			Breaker: &parsec.Breaker{Failures: 1}, AutoReplay: &parsec.AutoReplay{Every: 24 * time.Hour, Rate: dlq.Unlimited},
		}), r)
		synctest.Wait()
		equal(t, "reason", must(p.PublishOrSink(t.Context(), "orders", sink.Message{})).Reason, retrier.CircuitOpen)
		r.set(nil)
		time.Sleep(time.Minute)
		must(p.PublishOrSink(t.Context(), "orders", sink.Message{}))
		synctest.Wait()
		equal(t, "count", statusOf(t, p, "orders").Count, 0)
	})
}

func TestARenewedPauseHoldsNoCallerPastFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", sink.RetryAfter(errDown, time.Hour))
		p := open(t, guarded(parsec.SinkOptions{Rate: 1}), r)
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { must(p.PublishOrSink(t.Context(), "orders", sink.Message{})) })
		}
		callers.Wait()
		equal(t, "all were parked within six minutes", time.Since(r.start) < 6*time.Minute, true)
	})
}

func TestCallersWhoHadGivenUpAreNoFaultOfSinkOrStore(t *testing.T) {
	r := newReceiver("orders", nil)
	r.answer = hang
	p := open(t, guarded(parsec.SinkOptions{Breaker: &parsec.Breaker{Failures: 1}}), r)
	late, cancel := context.WithTimeout(t.Context(), -1)
	defer cancel()
	must(p.PublishOrSink(late, "orders", sink.Message{}))
	_, err := p.Enqueue(late, "orders", sink.Message{})
	refused(t, err, context.DeadlineExceeded, "outbox")
	s := statusOf(t, p, "orders")
	equal(t, "breaker, overflowed", fmt.Sprint(s.Breaker, s.Totals.OutboxOverflowed), "closed0")
}
