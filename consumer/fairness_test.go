package consumer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

func TestNothingStarves(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	// Each delivery outlasts the time between looks for abandoned messages, so
	// that one of those comes between every two reads.
	slowly := func(h consumer.Handler) consumer.Handler {
		return func(ctx context.Context, m sink.Message) error {
			time.Sleep(minIdle / 2)
			return h(ctx, m)
		}
	}
	deliveries := func(s *scene, id string) (n int) {
		for _, c := range s.seen.all() {
			if c.ID == id {
				n++
			}
		}
		return n
	}
	each(t, "endless retries leave room for a new message", client, allShapes, func(s *scene) {
		s.handle(slowly(always(errDeclined))).MinIdle(minIdle).BatchSize(1)
		s.start()
		s.publish(named(numbers(6)...)...)
		s.seen.await(s, 12)
		s.publish(named("new")...)
		s.seen.await(s, s.seen.count()+16)
		equal(s, "it was delivered", deliveries(s, "new") > 0, true)
	})
	each(t, "a backlog leaves room for a pending retry", client, []shape{copying, claiming, channel}, func(s *scene) {
		s.handle(slowly(func(_ context.Context, m sink.Message) error {
			if m.ID == "0" {
				return errDeclined
			}
			return nil
		})).MinIdle(minIdle).BatchSize(1)
		s.start()
		s.publish(named(numbers(40)...)...)
		s.seen.await(s, 20)
		equal(s, "it was retried", deliveries(s, "0") > 1, true)
	})
}

// A channel's retries wait in memory. It has its own server, since Redis cuts
// off a subscriber that is sent this much at once.
func TestChannelWithLargeRetries(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.OwnRedis(t, "--client-output-buffer-limit", "pubsub 0 0 0").URL)
	s := newScene(t, client, channel)
	s.handle(func(_ context.Context, m sink.Message) error {
		if string(m.Body) == "good" {
			return nil
		}
		return sink.RetryAfter(errDeclined, time.Hour)
	})
	s.start()
	s.write(strings.Repeat("x", 17<<20))
	s.until("it waits", func(st consumer.Status) bool { return st.Delayed == 1 })
	s.write("good")
	s.until("one large retry holds up nothing", func(st consumer.Status) bool { return st.Handled == 1 })

	for range 15 {
		s.write(strings.Repeat("x", 1<<20))
	}
	status := s.until("health says that reading has stopped", func(st consumer.Status) bool { return !st.Healthy })
	contains(t, status.LastError, "retries", "16 MiB")
}
