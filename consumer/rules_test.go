package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

func awkwardMessage() sink.Message {
	return sink.Message{
		ID: "id\x00\xff", Subject: "sub\r\nject", Body: []byte("\x00\xff3:a,"),
		Tenant: "cus_42", OrderKey: "order-88",
		Recipient: map[string]string{"address": "\xfe"}, Headers: map[string]string{"trace\x00": "\xff", "": ""},
	}
}

// expectDeadLetter checks that one message was delivered n times and then dead-lettered.
func expectDeadLetter(s *scene, n int, reason string) call {
	s.Helper()
	letter := s.letters.await(s, 1)[0]
	equal(s, "dead-lettered", s.settled(1).DeadLettered, 1)
	equal(s, "deliveries", s.seen.count(), n)
	equal(s, "the dead letter's count", letter.Headers[consumer.RetryCountHeader], strconv.Itoa(n))
	equal(s, "its reason", letter.Headers[consumer.ReasonHeader], reason)
	equal(s, "its source", letter.Headers[consumer.SourceHeader], s.source(s.key).String())
	equal(s, "its attempt on the dead-letter name", letter.Attempt, 1)
	return letter
}

// spend runs one message through h under a cap of three.
func spend(s *scene, h consumer.Handler) {
	s.handle(h).MaxAttempts(3).DeadLetter(s.dead)
	s.watchDeadLetters()
	s.start()
	s.publish(awkwardMessage())
}

var rules = map[string]func(*scene){
	"nil acknowledges, and messages arrive whole and in order": func(s *scene) {
		s.handle(nil)
		s.start()
		s.publish(append(named(numbers(600)...), awkwardMessage())...)
		equal(s, "handled", s.settled(601).Handled, 601)
		calls := s.seen.all()
		for i, c := range calls[:600] {
			equal(s, "id", c.ID, strconv.Itoa(i))
		}
		if got := calls[600].Message; !reflect.DeepEqual(got, awkwardMessage()) {
			s.Errorf("got %q", got)
		}
	},
	"the cap counts every delivery, and the dead letter is the message as it came": func(s *scene) {
		spend(s, func(_ context.Context, m sink.Message) error {
			clear(m.Body)
			clear(m.Headers)
			return errDeclined
		})
		letter := expectDeadLetter(s, 3, "exhausted")
		equal(s, "its error", letter.Headers[consumer.ErrorHeader], "card declined")
		maps.DeleteFunc(letter.Headers, func(name, _ string) bool { return strings.HasPrefix(name, "x-") })
		if !reflect.DeepEqual(letter.Message, awkwardMessage()) {
			s.Errorf("got %q", letter.Message)
		}
		for i, c := range s.seen.all() {
			equal(s, "attempt", c.Attempt, i+1)
			equal(s, "id", c.ID, awkwardMessage().ID)
		}
		equal(s, "retried", s.status().Retried, 2)
	},
	"dead letters written together keep their own bodies, headers and errors": func(s *scene) {
		s.handle(func(_ context.Context, m sink.Message) error { return errors.New(m.Headers["cause"]) }).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		var messages []sink.Message
		for i, name := range numbers(300) {
			m := sink.Message{ID: name, Body: []byte(name), Headers: map[string]string{"cause": strconv.Itoa(i / 3)}}
			if i%7 == 0 {
				m.Subject = name
			}
			messages = append(messages, m)
		}
		s.publish(messages...)
		for i, letter := range s.letters.await(s, len(messages)) {
			m := messages[i]
			equal(s, "the letter",
				[...]string{letter.ID, string(letter.Body), letter.Subject, letter.Headers["cause"], letter.Headers[consumer.ErrorHeader]},
				[...]string{m.ID, m.ID, m.Subject, m.Headers["cause"], m.Headers["cause"]})
		}
	},
	"success on the last attempt leaves no dead letter": func(s *scene) {
		spend(s, failing(2, errDeclined))
		status := s.settled(1)
		equal(s, "handled and dead-lettered", [2]int64{status.Handled, status.DeadLettered}, [2]int64{1, 0})
		equal(s, "last error", status.LastError, "card declined")
	},
	"a terminal error skips the remaining attempts": func(s *scene) {
		spend(s, always(sink.Terminal(errDeclined)))
		expectDeadLetter(s, 1, "terminal")
	},
	"a panic is a failed delivery": func(s *scene) {
		spend(s, func(context.Context, sink.Message) error { panic("boom") })
		equal(s, "error", expectDeadLetter(s, 3, "panic").Headers[consumer.ErrorHeader], "panic: boom")
	},
	"so is Goexit": func(s *scene) {
		spend(s, func(context.Context, sink.Message) error { runtime.Goexit(); return nil })
		expectDeadLetter(s, 3, "panic")
	},
	"so is an error that panics when asked": func(s *scene) {
		spend(s, always((*url.Error)(nil)))
		expectDeadLetter(s, 3, "panic")
	},
	"ErrDrop discards": func(s *scene) {
		spend(s, always(fmt.Errorf("a test payment: %w", consumer.ErrDrop)))
		status := s.settled(1)
		equal(s, "dropped and dead-lettered", [2]int64{status.Dropped, status.DeadLettered}, [2]int64{1, 0})
		equal(s, "deliveries", s.seen.count(), 1)
	},
	"a dead letter counts from 1 again": func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(3).DeadLetter(s.dead)
		second := s.subscribe(s.consumer, s.source(s.dead), s.letters.answering(always(errDeclined))).MaxAttempts(2)
		s.start()
		s.publish(named("a")...)
		eventually(s, "the second subscription gives up", func() bool { return second.Status(s.Context()).Dropped == 1 })
		equal(s, "deliveries of the dead letter", s.letters.count(), 2)
	},
	"a cap with no dead-letter name drops, with a warning": func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2)
		s.start()
		s.publish(named("a")...)
		equal(s, "dropped", s.settled(1).Dropped, 1)
		equal(s, "deliveries", s.seen.count(), 2)
		contains(s, s.logs.String(), "WARN", "dropped", s.key)
	},
	"a dead-letter name with no cap takes the first failure": func(s *scene) {
		s.handle(always(errDeclined)).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		s.publish(named("a")...)
		expectDeadLetter(s, 1, "exhausted")
	},
	"with neither, retries go on and append nothing": func(s *scene) {
		s.handle(failing(7, errDeclined))
		s.start()
		s.publish(named("a")...)
		equal(s, "handled", s.settled(1).Handled, 1)
		equal(s, "deliveries", s.seen.count(), 8)
		if s.form == "stream" {
			equal(s, "entries", s.client.XLen(s.Context(), s.key).Val(), 1)
		}
	},
	"with neither, a terminal error waits the longest backoff": func(s *scene) {
		s.handle(failing(1, sink.Terminal(errDeclined))).
			Backoff(retrier.Config{BaseBackoff: time.Millisecond, MaxBackoff: minIdle, JitterFraction: retrier.NoJitter})
		s.start()
		s.publish(named("a")...)
		if calls := s.seen.await(s, 2); calls[1].at.Sub(calls[0].at) < minIdle {
			s.Errorf("retried after %s", calls[1].at.Sub(calls[0].at))
		}
	},
	"RetryAfter is never early, and claiming ignores it": func(s *scene) {
		asked := minIdle
		if s.shape == claiming {
			asked = time.Hour
		}
		spend(s, failing(1, sink.RetryAfter(errDeclined, asked)))
		if calls := s.seen.await(s, 2); calls[1].at.Sub(calls[0].at) < minIdle {
			s.Errorf("retried after %s", calls[1].at.Sub(calls[0].at))
		}
	},
	"MaxAge ends the attempts, and runs from the first": func(s *scene) {
		const maxAge = 4 * minIdle
		s.handle(always(errDeclined)).MaxAttempts(1_000_000).DeadLetter(s.dead).
			Backoff(retrier.Config{Schedule: []time.Duration{minIdle}, MaxAge: maxAge})
		s.watchDeadLetters()
		s.start()
		s.publish(named("a")...)
		letter := s.letters.await(s, 1)[0]
		equal(s, "reason", letter.Headers[consumer.ReasonHeader], "exhausted")
		if age := letter.at.Sub(s.seen.all()[0].at); age < maxAge-time.Millisecond {
			s.Errorf("gave up after %s", age)
		}
	},
	"MaxAge is a limit even with no cap": func(s *scene) {
		s.handle(always(errDeclined)).Backoff(retrier.Config{BaseBackoff: minIdle / 4, MaxAge: minIdle})
		s.start()
		s.publish(named("a")...)
		equal(s, "dropped", s.settled(1).Dropped, 1)
		equal(s, "it was retried", s.seen.count() > 1, true)
		equal(s, "keys of first failures", s.client.Exists(s.Context(), "{"+s.key+"}:parsec:billing:failing").Val(), 0)
	},
	"with no cap, a Schedule is used up before the dead letter": func(s *scene) {
		s.handle(always(errDeclined)).DeadLetter(s.dead).
			Backoff(retrier.Config{Schedule: []time.Duration{time.Millisecond, minIdle}, JitterFraction: retrier.NoJitter})
		s.watchDeadLetters()
		s.start()
		s.publish(named("a")...)
		expectDeadLetter(s, 3, "exhausted")
		if calls := s.seen.all(); calls[2].at.Sub(calls[1].at) < minIdle {
			s.Errorf("the second wait was %s", calls[2].at.Sub(calls[1].at))
		}
	},
	"the longest possible delay holds up nothing else": func(s *scene) {
		if s.shape == claiming {
			s.shape = copying
		}
		spend(s, func(_ context.Context, m sink.Message) error {
			if m.ID == "b" {
				return nil
			}
			return sink.RetryAfter(errDeclined, 1<<63-1)
		})
		s.until("it waits", func(st consumer.Status) bool { return st.Delayed == 1 })
		s.publish(named("b")...)
		s.until("the next is handled", func(st consumer.Status) bool { return st.Handled == 1 })
		equal(s, "deliveries", s.seen.count(), 2)
	},
	"a retry is a copy with the count, except when claiming": func(s *scene) {
		spend(s, always(errDeclined))
		expectDeadLetter(s, 3, "exhausted")
		count, entries := "2", int64(3)
		if s.shape == claiming {
			count, entries = "", 1
		}
		equal(s, "the third delivery's header", s.seen.all()[2].Headers[consumer.RetryCountHeader], count)
		if s.form == "stream" {
			equal(s, "entries", s.client.XLen(s.Context(), s.key).Val(), entries)
		}
	},
	"a producer's count changes nothing": func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		counts := []string{"1", "-5", "junk", "", "99999999999999999999999"}
		for _, count := range counts {
			s.publish(sink.Message{Headers: map[string]string{consumer.RetryCountHeader: count}})
		}
		s.settled(5)
		equal(s, "deliveries", s.seen.count(), 10)
	},
	"a forged copy cannot slip past the cap": func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		for _, count := range []string{"-9223372036854775808", "junk", "9223372036854775807", "99999999999999999999999"} {
			s.writeFields("_payload", "x", "_parsec_key", s.key, "h:x-retry-count", count)
		}
		equal(s, "dead-lettered", s.settled(4).DeadLettered, 4)
		equal(s, "deliveries", s.seen.count(), 6)
	},
	"a copy's address and count mean nothing on another key": func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(3).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		s.writeFields("_payload", "x", "_parsec_key", "elsewhere", "_parsec_for", "someone", "h:x-retry-count", "2")
		expectDeadLetter(s, 3, "exhausted")
	},
	"a message with very many headers is retried and dead-lettered": func(s *scene) {
		s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		headers := map[string]string{}
		for _, name := range numbers(9000) {
			headers[name] = name
		}
		s.publish(sink.Message{Headers: headers})
		equal(s, "headers", len(expectDeadLetter(s, 2, "exhausted").Headers), 9004)
	},
	"the last error is short, one line and has no credentials": func(s *scene) {
		s.handle(always(errors.New("401 for hunter2-token\r\n\xff at /hooks/s3cretpath " + strings.Repeat("é", 5000)))).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		s.publish(sink.Message{
			Headers:   map[string]string{"Authorization": "Bearer hunter2-token"},
			Recipient: map[string]string{"url": "https://example.com/hooks/s3cretpath"},
		})
		text := expectDeadLetter(s, 1, "exhausted").Headers[consumer.ErrorHeader]
		if len(text) > 1024 || !utf8.ValidString(text) || !strings.HasPrefix(text, "401 for ***  ? at *** é") {
			s.Errorf("got %q", text)
		}
		equal(s, "status", s.status().LastError, text)
	},
	"a raw dead letter is the body alone": func(s *scene) {
		s.handle(always(errDeclined)).DeadLetter(s.dead).RawDeadLetter()
		s.watchDeadLetters()
		s.start()
		s.publish(awkwardMessage())
		letter := s.letters.await(s, 1)[0]
		if want := (sink.Message{ID: letter.ID, Body: awkwardMessage().Body}); !reflect.DeepEqual(letter.Message, want) || letter.ID == awkwardMessage().ID {
			s.Errorf("got %q", letter.Message)
		}
	},
	"Concurrency runs handlers side by side": func(s *scene) {
		s.handle(untilStopped).Concurrency(4)
		stop := s.start()
		s.publish(named(numbers(20)...)...)
		s.seen.await(s, 4)
		stop()
		equal(s, "deliveries", s.seen.count(), 4)
	},
}

func numbers(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

// writeFields writes fields as the documentation tells another program to.
func (s *scene) writeFields(fields ...string) {
	if s.form == "stream" {
		s.write(fields...)
		return
	}
	frame := "PARSEC1;"
	for _, f := range fields {
		frame += fmt.Sprintf("%d:%s,", len(f), f)
	}
	s.write(frame)
}

func checkRules(t *testing.T, client redis.UniversalClient) {
	for rule, test := range rules {
		each(t, rule, client, allShapes, test)
	}
}

func TestRules(t *testing.T) {
	t.Parallel()
	checkRules(t, connect(t, testserver.Redis(t).URL))
}

// On a cluster a source and its dead-letter name are nearly always in different slots.
func TestRulesOnCluster(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.RedisCluster(t, 0).URL)
	checkRules(t, client)
	checkRequeue(t, client)
	each(t, "a dead letter that no replica confirms is written once and not acknowledged", client, []shape{copying}, func(s *scene) {
		s.publish(named("a")...)
		s.consumer = consumer.New(client, append(s.options, consumer.WithReplicas(1, time.Millisecond))...)
		s.handle(always(errDeclined)).DeadLetter(s.dead)
		s.start()
		first := s.until("the write fails", func(st consumer.Status) bool { return strings.Contains(st.LastError, "replicas") })
		again := s.until("it fails again", func(st consumer.Status) bool { return st.LastErrorAt.After(first.LastErrorAt) })
		equal(s, "pending", again.Pending, 1)
		equal(s, "dead letters", client.XLen(s.Context(), s.dead).Val(), 1)
	})
}
