package consumer_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// pausable is a sink that refuses the tenant "paused" until it is resumed, as a Parsec's sink does.
type pausable struct {
	refusal  attempt.Refusal
	resumed  atomic.Bool
	refusals atomic.Int64
	next     consumer.Handler
}

func (p *pausable) Name() string { return "hooks" }

func (p *pausable) Send(ctx context.Context, m sink.Message) error {
	if m.Tenant != "paused" || p.resumed.Load() || !attempt.PutsOff(ctx) {
		return p.next(ctx, m)
	}
	p.refusals.Add(1)
	refusal := p.refusal
	refusal.Err = errors.New("not sent: paused")
	return &refusal
}

// relayTo starts a relay that spends a message on its first failure, unless cfg has a cap.
func (s *scene) relayTo(target sink.Sink, cfg consumer.RelayConfig) (stop func()) {
	cfg.Source, cfg.Sink, cfg.Mode, cfg.Drop, cfg.MaxAttempts = s.source(s.key), target, s.mode, true, max(cfg.MaxAttempts, 1)
	s.sub = s.consumer.Relay(cfg)
	return s.start()
}

// everyNthPaused returns count messages, of which every n-th is for the tenant "paused".
func everyNthPaused(count, n int) []sink.Message {
	messages := named(numbers(count)...)
	for i := 0; i < count; i += n {
		messages[i].Tenant = "paused"
	}
	return messages
}

func TestPutOff(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	each(t, "the others flow past a long pause", client, allShapes, func(s *scene) {
		target := &pausable{refusal: attempt.Refusal{Wait: 300 * time.Second, Partial: true}, next: always(nil)}
		s.relayTo(target, consumer.RelayConfig{})
		s.publish(everyNthPaused(1000, 10)...)
		status := s.until("900 are sent and 100 wait", func(st consumer.Status) bool { return st.Handled == 900 && st.PutOff == 100 })
		equal(s, "waiting, retried and dropped", [3]int64{s.status().Delayed, status.Retried, status.Dropped}, [3]int64{100, 0, 0})
		equal(s, "refusals", target.refusals.Load(), 100)
		equal(s, "healthy", status.Healthy, true)
	})
	each(t, "no delivery is spent, also across a restart", client, allShapes, func(s *scene) {
		target := &pausable{refusal: attempt.Refusal{Partial: true}}
		stop := s.relayTo(target, consumer.RelayConfig{})
		s.publish(everyNthPaused(5, 1)...)
		s.until("each is put off a few times", func(st consumer.Status) bool { return st.PutOff >= 15 })
		stop()
		s.renew()
		target.next = s.seen.answering(nil)
		target.resumed.Store(true)
		s.relayTo(target, consumer.RelayConfig{})
		equal(s, "handled", s.settled(5).Handled, 5)
		for _, c := range s.seen.all() {
			equal(s, "attempt and headers", [2]int{c.Attempt, len(c.Headers)}, [2]int{1, 0})
		}
		if s.form == "stream" {
			equal(s, "entries", client.XLen(s.Context(), s.key).Val(), 5)
		}
	})
	each(t, "a closed sink leaves the backlog in order", client, allShapes, func(s *scene) {
		target := &pausable{next: s.seen.answering(nil)}
		s.relayTo(target, consumer.RelayConfig{})
		s.publish(everyNthPaused(100, 1)...)
		eventually(s, "it has asked a few times", func() bool { return target.refusals.Load() > 3 })
		// One is with the sink, and one read of at most two has followed it.
		if status := s.status(); status.Backlog < 97 || status.PutOff > 0 {
			s.Errorf("it went on reading: %+v", status)
		}
		target.resumed.Store(true)
		s.settled(100)
		for i, c := range s.seen.all() {
			equal(s, "id and attempt", [2]string{c.ID, strconv.Itoa(c.Attempt)}, [2]string{strconv.Itoa(i), "1"})
		}
	})
	each(t, "a receiver's Retry-After holds up nothing else", client, allShapes, func(s *scene) {
		s.relayTo(sink.Func("hooks", func(_ context.Context, m sink.Message) error {
			if m.Tenant == "paused" {
				return sink.RetryAfter(errDeclined, 300*time.Second)
			}
			return nil
		}), consumer.RelayConfig{MaxAttempts: 2, MinIdle: 300 * time.Second})
		// More than a channel keeps in memory.
		for range 20 {
			retried := s.status().Retried
			s.publish(sink.Message{Tenant: "paused", Body: make([]byte, 1<<20)})
			s.until("it waits", func(st consumer.Status) bool { return st.Retried > retried })
		}
		s.publish(named("a")...)
		s.until("the other is sent", func(st consumer.Status) bool { return st.Handled == 1 && st.Delayed == 20 && st.Healthy })
	})
	each(t, "the sink learns when the entry was added", client, allShapes, func(s *scene) {
		trails := make(chan record.Trail, 2)
		s.relayTo(sink.Func("hooks", func(ctx context.Context, _ sink.Message) error {
			trails <- *record.TrailOf(ctx)
			return errDeclined
		}), consumer.RelayConfig{MaxAttempts: 2, MinIdle: minIdle})
		before := time.Now().Truncate(time.Millisecond)
		s.publish(named("a")...)
		first, second := <-trails, <-trails
		equal(s, "earlier attempts", [2]int{first.Attempts, second.Attempts}, [2]int{0, 1})
		equal(s, "the retry's time", second.Accepted.UnixMilli(), first.Accepted.UnixMilli())
		equal(s, "it is known", !first.Accepted.Before(before), s.shape != list)
	})
}

// BenchmarkPutOff has 100,000 entries wait for a tenant that may be resumed at any
// moment, and reports how often they are read again and how long another's message takes.
func BenchmarkPutOff(b *testing.B) {
	const waiting = 100_000
	for _, s := range []shape{claiming, list, channel} {
		b.Run(s.name, func(b *testing.B) {
			client := connect(b, testserver.OwnRedis(b).URL)
			arrived := make(chan struct{}, 1)
			target := &pausable{refusal: attempt.Refusal{Wait: time.Second, Partial: true}, next: func(context.Context, sink.Message) error {
				arrived <- struct{}{}
				return nil
			}}
			c, publisher := consumer.New(client, consumer.WithLogger(slog.New(slog.DiscardHandler))), consumer.NewPublisher(client)
			sub := c.Relay(consumer.RelayConfig{Source: s.source("hooks"), Sink: target, Drop: true})
			start(b, c)
			send := func(messages ...sink.Message) {
				must(0, publisher.Publish(b.Context(), s.source("hooks"), append(messages, sink.Message{})...))
				<-arrived
			}
			for range 10 {
				send(everyNthPaused(waiting/10, 1)...)
			}
			before := target.refusals.Load()
			for b.Loop() {
				send()
			}
			b.ReportMetric(float64(target.refusals.Load()-before)/b.Elapsed().Seconds(), "refusals/s")
			b.ReportMetric(float64(sub.Status(b.Context()).Delayed), "waiting")
			b.ReportMetric(float64(liveHeap())/(1<<20), "heap-MiB")
		})
	}
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
