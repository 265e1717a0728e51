package consumer_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// router is a sink with an endpoint for each tenant.
type router struct{ sink.Sink }

func (router) Routes() bool                                      { return true }
func (router) Endpoint(_ context.Context, m sink.Message) string { return m.Tenant }

// routerWith returns a router that delivers everything but the messages of the
// tenant "paused", which it counts and gives to troubled.
func routerWith(troubled func(ctx context.Context, call int64) error) (sink.Sink, *atomic.Int64) {
	var calls atomic.Int64
	return router{sink.Func("hooks", func(ctx context.Context, m sink.Message) error {
		if m.Tenant != "paused" {
			return nil
		}
		return troubled(ctx, calls.Add(1))
	})}, &calls
}

// relayThrough starts a relay to the sink of a new Parsec.
func (s *scene) relayThrough(target sink.Sink, options parsec.SinkOptions, cfg consumer.RelayConfig) *parsec.Parsec {
	p := must(parsec.New(s.Context(), parsec.Options{
		DLQURL: "memory:", Sinks: []sink.Sink{target}, PerSink: map[string]parsec.SinkOptions{"hooks": options},
		Logger: slog.New(slog.DiscardHandler),
	}))
	s.Cleanup(func() { _ = p.Close() })
	cfg.MaxAttempts = 5
	s.relayTo(must(p.Sink("hooks")), cfg)
	return p
}

func (s *scene) untilSentAndWaiting(sent, waiting int64) {
	s.Helper()
	s.until("the others are sent, and the rest wait", func(st consumer.Status) bool {
		return st.Handled == sent && st.Delayed == waiting
	})
}

func TestRelayThroughAParsec(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	askingOnceFor := func(wait time.Duration) (sink.Sink, *atomic.Int64) {
		return routerWith(func(_ context.Context, call int64) error {
			if call == 1 {
				return sink.RetryAfter(errDeclined, wait)
			}
			return nil
		})
	}
	each(t, "the others flow past Retry-After: 300", client, allShapes, func(s *scene) {
		target, calls := askingOnceFor(300 * time.Second)
		s.relayThrough(sink.Wrap(target, target.Send), parsec.SinkOptions{}, consumer.RelayConfig{})
		s.publish(everyNthPaused(1000, 10)...)
		s.untilSentAndWaiting(900, 100)
		equal(s, "calls to the paused endpoint", calls.Load(), 1)
	})
	each(t, "an entry waits out a Retry-After longer than MinIdle", client, allShapes, func(s *scene) {
		const wait = 4 * minIdle
		target, calls := askingOnceFor(wait)
		s.relayThrough(target, parsec.SinkOptions{}, consumer.RelayConfig{MinIdle: minIdle})
		began := time.Now()
		s.publish(everyNthPaused(1, 1)...)
		equal(s, "handled", s.settled(1).Handled, 1)
		equal(s, "it waited", time.Since(began) >= wait, true)
		equal(s, "calls", calls.Load(), 2)
	})
	each(t, "the others flow past an open breaker", client, allShapes, func(s *scene) {
		target, calls := routerWith(func(context.Context, int64) error { return errDeclined })
		s.relayThrough(target, parsec.SinkOptions{Breaker: &parsec.Breaker{Failures: 3, ProbeAfter: time.Hour}}, consumer.RelayConfig{})
		s.publish(everyNthPaused(1000, 10)...)
		s.untilSentAndWaiting(900, 100)
		equal(s, "calls to the endpoint that is down", calls.Load(), 3)
	})
	for name, routes := range map[string]bool{"many endpoints": true, "one address": false} {
		each(t, "the others flow past a paused tenant, with "+name, client, allShapes, func(s *scene) {
			target, calls := routerWith(func(context.Context, int64) error { return nil })
			if !routes {
				target = sink.Func("hooks", target.Send)
			}
			p := s.relayThrough(target, parsec.SinkOptions{}, consumer.RelayConfig{})
			must(p.Pause(s.Context(), "hooks", "paused"))
			s.publish(everyNthPaused(200, 10)...)
			s.untilSentAndWaiting(180, 20)
			equal(s, "calls while paused", calls.Load(), 0)
			must(p.Resume(s.Context(), "hooks", "paused"))
			status := s.settled(200)
			equal(s, "handled and retried", [2]int64{status.Handled, status.Retried}, [2]int64{200, 0})
		})
	}
	each(t, "the others flow past an endpoint that hangs", client, allShapes, func(s *scene) {
		answer := make(chan struct{})
		target, calls := routerWith(func(ctx context.Context, _ int64) error {
			select {
			case <-answer:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
		s.relayThrough(target, parsec.SinkOptions{}, consumer.RelayConfig{})
		// More than a worker holds are ahead of the others.
		s.publish(append(everyNthPaused(1100, 1), named(numbers(100)...)...)...)
		s.until("the others are sent", func(st consumer.Status) bool { return st.Handled == 100 })
		equal(s, "calls to the endpoint that hangs", calls.Load(), 1)
		close(answer)
		status := s.settled(1200)
		equal(s, "calls and retries", [2]int64{calls.Load(), status.Retried}, [2]int64{1100, 0})
	})
	for name, routes := range map[string]bool{"each endpoint": true, "a sink with one address": false} {
		each(t, name+" gets one message at a time, in order", client, allShapes, func(s *scene) {
			var sending [2]atomic.Bool
			endpointOf := func(m sink.Message) int {
				if routes && m.Tenant == "paused" {
					return 1
				}
				return 0
			}
			target := sink.Func("hooks", func(ctx context.Context, m sink.Message) error {
				equal(s, "another send was under way", sending[endpointOf(m)].Swap(true), false)
				defer sending[endpointOf(m)].Store(false)
				return s.seen.answering(nil)(ctx, m)
			})
			if routes {
				target = router{target}
			}
			s.relayThrough(target, parsec.SinkOptions{}, consumer.RelayConfig{})
			messages := everyNthPaused(600, 2)
			s.publish(messages...)
			s.settled(600)
			var got, want [2][]string
			for i, c := range s.seen.all() {
				got[endpointOf(c.Message)] = append(got[endpointOf(c.Message)], c.ID)
				want[endpointOf(messages[i])] = append(want[endpointOf(messages[i])], messages[i].ID)
			}
			equal(s, "in order", slices.Equal(got[0], want[0]) && slices.Equal(got[1], want[1]), true)
		})
	}
}
