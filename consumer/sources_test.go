package consumer_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

func TestSources(t *testing.T) {
	t.Parallel()
	url := testserver.Redis(t).URL
	client := connect(t, url)
	streams := []shape{copying, claiming}

	each(t, "another program's entry keeps its fields and id", client, streams, func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.write("amount", "<5>", "_id", "theirs", "h:x", "\xff")
		s.start()
		letter := expectDeadLetter(s, 2, "exhausted")
		first := client.XRange(s.Context(), s.key, "-", "+").Val()[0]
		for _, c := range append(s.seen.all(), letter) {
			equal(s, "body", string(c.Body), `{"_id":"theirs","amount":"<5>","h:x_base64":"/w=="}`)
			equal(s, "id", c.ID, s.key+":"+first.ID)
		}
		stored := client.XRange(s.Context(), s.dead, "-", "+").Val()[0].Values
		for name, value := range first.Values {
			equal(s, name, stored[name], value)
		}
	})
	each(t, "its raw dead letter is its own fields", client, streams, func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead).RawDeadLetter()
		s.write("amount", "5")
		s.start()
		s.settled(1)
		if got := client.XRange(s.Context(), s.dead, "-", "+").Val()[0].Values; !maps.Equal(got, map[string]any{"amount": "5"}) {
			s.Errorf("got %v", got)
		}
	})
	each(t, "an entry with more fields than a script can pass", client, streams, func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.write(numbers(20000)...)
		s.start()
		equal(s, "body", string(expectDeadLetter(s, 2, "exhausted").Body), string(s.seen.all()[0].Body))
	})
	each(t, "anything but a whole frame is a plain body", client, []shape{list, channel}, func(s *scene) {
		s.handle(failing(1, errDeclined)).MaxAttempts(2)
		s.start()
		values := []string{"", "plain", "plain", "PARSEC1;", "PARSEC1;8:_payload,99:short,", "PARSEC1;1:a,1:b,", "PARSEC1;-1:,"}
		for _, value := range values {
			s.write(value)
		}
		s.settled(int64(len(values)))
		bodies := map[string][]string{}
		for _, c := range s.seen.all() {
			bodies[c.ID] = append(bodies[c.ID], string(c.Body))
		}
		equal(s, "ids", len(bodies), len(values))
		i := 0
		for _, c := range s.seen.all() {
			if c.Attempt == 1 {
				equal(s, "both deliveries", strings.Join(bodies[c.ID], "|"), values[i]+"|"+values[i])
				i++
			}
		}
	})
	each(t, "other subscriptions skip a copy", client, []shape{copying, channel}, func(s *scene) {
		other, source := &recorder{}, consumer.Channel(s.key)
		if s.form == "stream" {
			source = consumer.Stream(s.key, "audit")
		}
		s.consumer.Handle(source, other.answering(nil))
		s.handle(failing(2, errDeclined)).MaxAttempts(3)
		s.start()
		s.publish(named("a")...)
		s.settled(1)
		s.publish(named("last")...)
		equal(s, "the other's second message", other.await(s, 2)[1].ID, "last")
	})
	each(t, "FromNew skips what is there, but not after the group vanishes", client, streams, func(s *scene) {
		s.publish(named("old")...)
		s.handle(nil).StartAt(consumer.FromNew)
		s.start()
		s.publish(named("new")...)
		s.settled(1)
		equal(s, "the first message", s.seen.all()[0].ID, "new")
		must(client.TxPipelined(s.Context(), func(p redis.Pipeliner) error {
			p.Del(s.Context(), s.key)
			return p.XAdd(s.Context(), &redis.XAddArgs{Stream: s.key, Values: []string{"_payload", "meanwhile"}}).Err()
		}))
		equal(s, "the next", string(s.seen.await(s, 2)[1].Body), "meanwhile")
		contains(s, s.logs.String(), "vanished")
	})
	each(t, "reclaim reads only abandoned entries, with Redis's count", client, []shape{claiming}, func(s *scene) {
		s.publish(named("abandoned")...)
		s.abandon()
		s.publish(named("new")...)
		s.handle(always(errDeclined)).Mode(consumer.Reclaim).MaxAttempts(3).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		equal(s, "count", s.letters.await(s, 1)[0].Headers[consumer.RetryCountHeader], "3")
		for i, c := range s.seen.all() {
			equal(s, "message", c.ID, "abandoned")
			equal(s, "attempt", c.Attempt, i+2)
		}
		equal(s, "backlog", s.status().Backlog, 1)
		equal(s, "entries", client.XLen(s.Context(), s.key).Val(), 2)
	})
	each(t, "with no cap or dead letter, a crashing message waits the longest backoff", client, []shape{copying}, func(s *scene) {
		s.publish(named("a")...)
		s.abandon()
		claim := redis.XClaimArgs{Stream: s.key, Group: group, Consumer: "parsec:dead:alone", Messages: []string{s.pending()[0].ID}}
		must(client.XClaim(s.Context(), &claim).Result())
		s.handle(nil).MinIdle(minIdle).Backoff(retrier.Config{BaseBackoff: time.Millisecond, MaxBackoff: time.Hour})
		s.start()
		s.until("it waits", func(st consumer.Status) bool { return st.Delayed == 1 })
		due := client.ZRangeWithScores(s.Context(), "{"+s.key+"}:parsec:billing:waiting", 0, 0).Val()[0].Score
		equal(s, "it is due in about an hour", time.Until(time.UnixMilli(int64(due))) > 40*time.Minute, true)
		equal(s, "deliveries", s.seen.count(), 0)
	})
	each(t, "an abandoned entry that is trimmed is lost", client, streams, func(s *scene) {
		s.publish(named("a", "b")...)
		s.abandon()
		must(client.XTrimMaxLen(s.Context(), s.key, 1).Result())
		s.handle(nil).MinIdle(minIdle)
		s.start()
		equal(s, "lost", s.settled(1).Lost, 1)
		equal(s, "deliveries", s.seen.count(), 1)
	})
	each(t, "a waiting entry that is trimmed is lost", client, []shape{claiming}, func(s *scene) {
		s.handle(always(errDeclined))
		s.start()
		s.publish(named("a")...)
		s.seen.await(s, 1)
		must(client.XTrimMaxLen(s.Context(), s.key, 0).Result())
		s.until("it is counted", func(st consumer.Status) bool { return st.Lost == 1 && st.Pending+st.Delayed == 0 })
	})
	each(t, "an entry trimmed while in hand still gets its dead letter", client, streams, func(s *scene) {
		s.handle(func(ctx context.Context, _ sink.Message) error {
			client.XTrimMaxLen(ctx, s.key, 0)
			eventually(s, "a heartbeat has met it", func() bool { return len(s.pending()) == 0 })
			return errDeclined
		}).MinIdle(minIdle).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		s.publish(named("a")...)
		expectDeadLetter(s, 1, "exhausted")
	})
	each(t, "an entry trimmed while in hand and unfinished at shutdown is lost", client, streams, func(s *scene) {
		s.handle(untilStopped).MinIdle(minIdle)
		stop := s.start()
		s.publish(named("a")...)
		s.seen.await(s, 1)
		client.XTrimMaxLen(s.Context(), s.key, 0)
		eventually(s, "a heartbeat has met it", func() bool { return len(s.pending()) == 0 })
		stop()
		equal(s, "lost", s.status().Lost, 1)
	})
	each(t, "a retry is not stuck when its schedule is deleted and made again", client, []shape{copying}, func(s *scene) {
		s.handle(failing(1, sink.RetryAfter(errDeclined, time.Hour))).MinIdle(time.Second)
		s.start()
		s.publish(named("a", "b")...)
		s.until("both wait", func(st consumer.Status) bool { return st.Delayed == 2 })
		client.ZPopMax(s.Context(), "{"+s.key+"}:parsec:billing:waiting")
		s.until("one is handled", func(st consumer.Status) bool { return st.Handled == 1 && st.Pending == 1 })
		equal(s, "deliveries", s.seen.count(), 3)
	})
	each(t, "a retry whose schedule is deleted is not stuck", client, []shape{copying}, func(s *scene) {
		s.handle(failing(1, sink.RetryAfter(errDeclined, time.Hour))).MinIdle(minIdle)
		s.start()
		s.publish(named("a")...)
		eventually(s, "the schedule exists", func() bool { return client.Del(s.Context(), "{"+s.key+"}:parsec:billing:waiting").Val() == 1 })
		s.settled(1)
	})
	each(t, "a delayed retry waits in Redis", client, durableShapes, func(s *scene) {
		s.handle(always(sink.RetryAfter(errDeclined, time.Second))).MaxAttempts(5).MinIdle(time.Second)
		stop := s.start()
		s.publish(named("a")...)
		s.until("it waits", func(st consumer.Status) bool { return st.Delayed == 1 })
		stop()
		made := s.status().Retried
		s.renew()
		s.handle(nil).MaxAttempts(5)
		s.start()
		equal(s, "attempt", int64(s.seen.await(s, 1)[0].Attempt), made+1)
	})
	each(t, "a clean shutdown charges nothing and keeps order and ids", client, durableShapes, func(s *scene) {
		for _, body := range numbers(12) {
			if s.form == "list" {
				s.write(body)
			} else {
				s.write("_payload", body)
			}
		}
		s.handle(untilStopped).MaxAttempts(1).DeadLetter(s.dead).BatchSize(11)
		stop := s.start()
		interrupted := s.seen.await(s, 1)[0]
		stop()
		if s.form == "stream" {
			for _, p := range s.pending() {
				equal(s, "Redis's count", p.RetryCount, 0)
			}
		}
		s.renew()
		s.handle(nil).MaxAttempts(1).DeadLetter(s.dead)
		stop = s.start()
		equal(s, "handled", s.settled(12).Handled, 12)
		equal(s, "id", s.seen.all()[0].ID, interrupted.ID)
		for i, c := range s.seen.all() {
			equal(s, "body", string(c.Body), numbers(12)[i])
			equal(s, "delivery", c.Delivery, consumer.Delivery{Source: s.source(s.key), Attempt: 1})
		}
		stop()
		equal(s, "keys left behind", len(client.Keys(s.Context(), "{"+s.key+"*").Val()), 0)
	})
	each(t, "a slow handler never runs twice at once", client, durableShapes, func(s *scene) {
		const idle = time.Second
		slow := func(context.Context, sink.Message) error { time.Sleep(5 * idle / 2); return nil }
		rival := consumer.New(client, s.options...)
		s.subscribe(rival, s.source(s.key), s.seen.answering(slow)).MinIdle(idle)
		s.handle(slow).MinIdle(idle)
		start(s, rival)
		s.start()
		s.publish(named("a")...)
		s.seen.await(s, 1)
		s.settled(0)
		equal(s, "deliveries", s.seen.count(), 1)
	})
	each(t, "a channel counts what nobody received and what it loses", client, []shape{channel}, func(s *scene) {
		err := consumer.NewPublisher(client).Publish(s.Context(), s.source(s.key), named("a")...)
		equal(s, "publishing to nobody is ErrUnreceived", errors.Is(err, consumer.ErrUnreceived), true)
		s.handle(func(_ context.Context, m sink.Message) error {
			if m.ID == "spent" {
				return sink.Terminal(errDeclined)
			}
			return sink.RetryAfter(errDeclined, time.Hour)
		}).MaxAttempts(2).DeadLetter(s.dead)
		stop := s.start()
		s.publish(named("spent", "waits")...)
		s.until("both are counted", func(st consumer.Status) bool { return st.Unreceived == 1 && st.Delayed == 1 })
		stop()
		equal(s, "lost", s.status().Lost, 1)
		contains(s, s.logs.String(), "nobody received", s.dead, "lost")
	})
	each(t, "idle reads leave the pool free, and stop promptly", client, allShapes, func(s *scene) {
		options := must(redis.ParseURL(url))
		options.PoolSize, options.PipelinePoolSize, options.PoolTimeout, options.MaxRetries = 1, -1, 4*time.Second, -1
		options.ClientName = s.key
		small := redis.NewClient(options)
		defer small.Close()
		c := consumer.New(small, s.options...)
		for _, n := range numbers(3) {
			s.subscribe(c, s.source(s.key+n), always(nil))
		}
		stop := start(s, c)
		eventually(s, "all three are blocked or subscribed", func() (all bool) {
			waiting := 0
			for line := range strings.Lines(client.ClientList(s.Context()).Val()) {
				if strings.Contains(line, s.key) && (strings.Contains(line, "flags=b") || strings.Contains(line, "flags=P")) {
					waiting++
				}
			}
			return waiting == 3
		})
		must(small.Ping(s.Context()).Result())
		began := time.Now()
		stop()
		if took := time.Since(began); took > 2*time.Second {
			s.Errorf("stopping took %s", took)
		}
	})
}

func TestStartUp(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	ok, target := always(nil), sink.Func("orders", always(nil))
	cases := map[string]struct {
		setUp func(s *scene)
		want  string // words of the error, with KEY and DEAD for the scene's names
	}{
		"no subscriptions": {func(*scene) {}, "Handle"},
		"cap below 1":      {func(s *scene) { s.handle(ok).MaxAttempts(0) }, "KEY MaxAttempts 0 1"},
		"nil handler":      {func(s *scene) { s.consumer.Handle(consumer.List(s.key), nil) }, "KEY nil"},
		"no group":         {func(s *scene) { s.consumer.Handle(consumer.Stream(s.key, ""), ok) }, "KEY group"},
		"no name":          {func(s *scene) { s.consumer.Handle(consumer.List(""), ok) }, "empty"},
		"mode of a list":   {func(s *scene) { s.consumer.Handle(consumer.List(s.key), ok).Mode(consumer.Claiming) }, "KEY stream"},
		"unknown mode":     {func(s *scene) { s.handle(ok).Mode("fast") }, "fast claiming"},
		"unknown start":    {func(s *scene) { s.handle(ok).StartAt("end") }, "end beginning"},
		"batch too large":  {func(s *scene) { s.handle(ok).BatchSize(1001) }, "1001 1000"},
		"bad backoff":      {func(s *scene) { s.handle(ok).Backoff(retrier.Config{BaseBackoff: -1}) }, "BaseBackoff"},
		"raw alone":        {func(s *scene) { s.handle(ok).RawDeadLetter() }, "raw"},
		"own dead letter":  {func(s *scene) { s.handle(ok).DeadLetter(s.key) }, "KEY itself"},
		"name and DLQ":     {func(s *scene) { s.handle(ok).DeadLetter(s.dead).DeadLetterTo(newQueue(s), "back") }, "DEAD back"},
		"sink name taken":  {func(s *scene) { s.handle(ok).DeadLetterTo(newQueue(s, target), "orders") }, "KEY orders"},
		"stream and list": {func(s *scene) {
			s.handle(ok).DeadLetter(s.dead)
			s.consumer.Handle(consumer.List(s.dead), ok)
		}, "stream:KEY/billing list:DEAD"},
		"stream and channel": {func(s *scene) {
			s.handle(ok)
			s.consumer.Handle(consumer.Channel(s.dead), ok).DeadLetter(s.key)
		}, "stream:KEY/billing channel:DEAD"},
		"source of the wrong type": {func(s *scene) {
			client.Set(s.Context(), s.key, "x", time.Hour)
			s.handle(ok)
		}, "KEY stream string"},
		"dead letter of the wrong type": {func(s *scene) {
			client.LPush(s.Context(), s.dead, "x")
			s.handle(ok).DeadLetter(s.dead)
		}, "DEAD stream list"},
		"relay with a backoff while claiming": {func(s *scene) {
			s.consumer.Relay(consumer.RelayConfig{Source: s.source(s.key), Sink: target, Drop: true, Backoff: &retrier.Config{}})
		}, "backoff min_idle"},
		"relay with two ends": {func(s *scene) {
			s.consumer.Relay(consumer.RelayConfig{Source: s.source(s.key), Sink: target, Drop: true, DeadLetter: s.dead})
		}, "drop DEAD"},
		"relay with no end": {func(s *scene) {
			s.consumer.Relay(consumer.RelayConfig{Source: s.source(s.key), Sink: target})
		}, "queue"},
		"relay on old entries": {func(s *scene) {
			s.publish(named("a")...)
			s.consumer.Relay(consumer.RelayConfig{Source: s.source(s.key), Sink: target, Drop: true})
		}, "KEY beginning new"},
	}
	for name, c := range cases {
		each(t, name, client, []shape{copying}, func(s *scene) {
			c.setUp(s)
			ctx, cancel := context.WithTimeout(s.Context(), patience)
			defer cancel()
			err := s.consumer.Run(ctx)
			if !errors.Is(err, dlq.ErrConfigInvalid) {
				s.Fatalf("got %v", err)
			}
			contains(s, err.Error(), strings.Fields(strings.NewReplacer("KEY", s.key, "DEAD", s.dead).Replace(c.want))...)
		})
	}
}
