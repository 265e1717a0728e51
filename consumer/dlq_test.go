package consumer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/brokenstore"
	"github.com/parsec/parsec/test/testserver"
)

func parked(tb testing.TB, q *dlq.Queue, name string) dlq.Item {
	tb.Helper()
	var items []dlq.Item
	eventually(tb, "a message is parked", func() bool {
		items = must(q.List(tb.Context(), name, dlq.ListOptions{})).Items
		return len(items) > 0
	})
	equal(tb, "items", len(items), 1)
	return must(q.Get(tb.Context(), items[0].ID))
}

// failingUntil fails with err until cured is set.
func failingUntil(cured *atomic.Bool, err error) consumer.Handler {
	return func(context.Context, sink.Message) error {
		if cured.Load() {
			return nil
		}
		return err
	}
}

func TestDeadLetterTo(t *testing.T) {
	t.Parallel()
	url, postgres := testserver.Redis(t).URL, testserver.Postgres(t).URL
	client := connect(t, url)
	unique := func() string { return "t" + strings.ToLower(rand.Text()) }
	stores := map[string]func(*scene) (dlq.Store, error){
		"memory": func(s *scene) (dlq.Store, error) { return memdlq.OpenURL(s.Context(), "memory:") },
		"bolt": func(s *scene) (dlq.Store, error) {
			return boltdlq.Open(s.Context(), filepath.Join(s.TempDir(), "dlq.db"))
		},
		"redis": func(s *scene) (dlq.Store, error) {
			return redisdlq.OpenURL(s.Context(), url, redisdlq.WithPrefix(unique()))
		},
		"postgres": func(s *scene) (dlq.Store, error) {
			return pgdlq.OpenURL(s.Context(), postgres, pgdlq.WithSchema(unique()))
		},
	}
	for name, open := range stores {
		each(t, "a replay returns to its own reader, on "+name, client, allShapes, func(s *scene) {
			q := queueOn(s, must(open(s)))
			var cured atomic.Bool
			s.handle(failingUntil(&cured, errDeclined)).MaxAttempts(2).DeadLetterTo(q, "payments")
			other := &recorder{}
			switch s.form {
			case "stream":
				s.consumer.Handle(consumer.Stream(s.key, "audit"), other.answering(nil))
			case "channel":
				s.consumer.Handle(s.source(s.key), other.answering(nil))
			}
			s.start()
			s.publish(awkwardMessage())
			item := parked(s, q, "payments")
			equal(s, "attempts", item.Attempts, 2)
			equal(s, "reason", item.Reason, retrier.Exhausted)
			equal(s, "error", item.LastError, "card declined")
			s.settled(1)

			cured.Store(true)
			must(q.Replay(s.Context(), item.ID))
			again := s.seen.await(s, 3)[2]
			equal(s, "the replay's attempt", again.Attempt, 1)
			if !reflect.DeepEqual(item.Message, awkwardMessage()) || !reflect.DeepEqual(again.Message, awkwardMessage()) {
				s.Errorf("parked %q, replayed %q", item.Message, again.Message)
			}
			equal(s, "items left", must(q.Count(s.Context(), "payments", dlq.Filter{})), 0)
			if s.form != "list" {
				s.publish(named("last")...)
				equal(s, "the other reader's second message", other.await(s, 2)[1].ID, "last")
			}
		})
	}

	each(t, "ReturnSink works without the consumer", client, durableShapes, func(s *scene) {
		m := sink.Message{ID: "a", Headers: map[string]string{"X-Retry-Count": "4", consumer.RetryCountHeader: "4"}}
		if err := consumer.ReturnSink(client, s.source(s.key), "payments").Send(s.Context(), m); err != nil {
			s.Fatal(err)
		}
		s.handle(nil)
		s.start()
		got := s.seen.await(s, 1)[0]
		equal(s, "attempt", got.Attempt, 1)
		equal(s, "headers", len(got.Headers), 0)
	})
	each(t, "a replay that every group would receive is refused", client, []shape{copying}, func(s *scene) {
		err := consumer.ReturnSink(client, consumer.Stream(s.key, ""), "payments").Send(s.Context(), named("a")[0])
		equal(s, "it is ErrConfigInvalid", errors.Is(err, dlq.ErrConfigInvalid), true)
		equal(s, "entries", client.XLen(s.Context(), s.key).Val(), 0)
	})
	each(t, "a replay that only bystanders would receive fails", client, []shape{channel}, func(s *scene) {
		s.handle(nil)
		s.start()
		err := consumer.ReturnSink(client, s.source(s.key), "payments").Send(s.Context(), named("a")[0])
		if err == nil {
			s.Fatal("it succeeded")
		}
		contains(s, err.Error(), "nobody received")
	})
	each(t, "a message too large for the DLQ stays in Redis", client, allShapes, func(s *scene) {
		q := newQueue(s)
		s.handle(always(errDeclined)).DeadLetterTo(q, "payments")
		s.start()
		large := sink.Message{ID: "large", Body: []byte("body"), Subject: strings.Repeat("x", 300<<10)}
		s.publish(large, named("small")[0])
		equal(s, "oversized", s.settled(2).Oversized, 1)
		equal(s, "parked", parked(s, q, "payments").Message.ID, "small")

		kept := consumer.List("{" + s.key + "}:parsec:oversized")
		if s.form == "stream" {
			kept = consumer.Stream("{"+s.key+"}:parsec:billing:oversized", group)
		}
		contains(s, s.logs.String(), kept.Key())
		s.renew()
		s.consumer.Handle(kept, s.letters.answering(nil))
		s.start()
		got := s.letters.await(s, 1)[0]
		equal(s, "it is whole", got.Subject == large.Subject && bytes.Equal(got.Body, large.Body), true)
	})
	each(t, "writes that land unconfirmed make one item", client, allShapes, func(s *scene) {
		store := &brokenstore.Mute{Store: must(memdlq.New())}
		store.On.Store(true)
		q := must(dlq.New(store, dlq.Options{StoreTimeout: 50 * time.Millisecond}))
		s.Cleanup(func() { _ = q.Close() })
		s.handle(always(errDeclined)).DeadLetterTo(q, "payments")
		s.start()
		s.publish(named("a")...)
		eventually(s, "a second try", func() bool { return store.Unanswered.Load() > 1 })
		store.On.Store(false)
		s.settled(1)
		equal(s, "parked", parked(s, q, "payments").Message.ID, "a")
	})
	each(t, "a full DLQ holds the message back until there is room", client, allShapes, func(s *scene) {
		q := queueOn(s, must(memdlq.OpenURL(s.Context(), "memory:", memdlq.WithCapacity(1))))
		blocker := must(q.Park(s.Context(), "payments", sink.Message{}, dlq.Failure{Reason: retrier.Exhausted}))
		s.handle(always(errDeclined)).DeadLetterTo(q, "payments")
		s.start()
		s.publish(named("a")...)
		equal(s, "pending", s.until("health says so", func(st consumer.Status) bool { return !st.Healthy }).Pending, 1)
		must(q.Discard(s.Context(), blocker))
		s.settled(1)
		equal(s, "parked", parked(s, q, "payments").Message.ID, "a")
		equal(s, "deliveries", s.seen.count(), 1)
	})
}

func TestRelay(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	// relay starts a relay to a sink that has a Retrier of its own, as in a server.
	relay := func(s *scene, h consumer.Handler, cfg consumer.RelayConfig) *dlq.Queue {
		cfg.Sink = must(retrier.New(sink.Func("orders", s.seen.answering(h)), retrier.Config{MaxAttempts: 3, BaseBackoff: time.Millisecond}))
		cfg.Source, cfg.Queue = s.source(s.key), newQueue(s, cfg.Sink)
		switch s.shape {
		case copying:
			cfg.Mode = consumer.Copy
		case claiming:
			cfg.MinIdle = minIdle
		}
		s.sub = s.consumer.Relay(cfg)
		s.start()
		return cfg.Queue
	}
	each(t, "five sends, then the DLQ, then straight to the sink", client, allShapes, func(s *scene) {
		var cured atomic.Bool
		q := relay(s, failingUntil(&cured, errDeclined), consumer.RelayConfig{})
		s.publish(sink.Message{Headers: map[string]string{"trace": "1", consumer.ErrorHeader: "old"}})
		item := parked(s, q, "orders")
		equal(s, "mode", s.settled(1).Mode, s.mode)
		equal(s, "attempts", item.Attempts, 5)
		cured.Store(true)
		must(q.Replay(s.Context(), item.ID))
		equal(s, "sends", s.seen.count(), 6)
		equal(s, "handled by the relay", s.status().Handled, 0)
		for _, c := range s.seen.all() {
			if !reflect.DeepEqual(c.Headers, map[string]string{"trace": "1"}) {
				s.Errorf("the receiver got %v", c.Headers)
			}
		}
	})
	each(t, "a wait that cannot be given spends the message", client, allShapes, func(s *scene) {
		q := relay(s, always(sink.RetryAfter(errDeclined, time.Hour)), consumer.RelayConfig{})
		s.publish(named("a")...)
		equal(s, "attempts", parked(s, q, "orders").Attempts, 1)
	})
	each(t, "drop and a dead-letter name bypass the DLQ", client, []shape{list}, func(s *scene) {
		relay(s, always(errDeclined), consumer.RelayConfig{MaxAttempts: 1, Drop: true})
		s.publish(named("a")...)
		equal(s, "dropped", s.settled(1).Dropped, 1)

		s = newScene(s.T, client, list)
		relay(s, always(errDeclined), consumer.RelayConfig{MaxAttempts: 1, DeadLetter: s.dead, RawDeadLetter: true})
		s.publish(named("a")...)
		s.settled(1)
		equal(s, "dead letter", client.RPop(s.Context(), s.dead).Val(), "a")
	})
	each(t, "a start is needed only for a new group", client, []shape{claiming}, func(s *scene) {
		s.publish(named("old")...)
		relay(s, nil, consumer.RelayConfig{Start: consumer.FromBeginning})
		s.settled(1)
		s.renew()
		relay(s, nil, consumer.RelayConfig{})
	})
}
