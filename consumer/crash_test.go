//go:build unix

package consumer_test

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/internal/redisurl"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

const (
	childVariable = "PARSEC_TEST_CONSUMER_CHILD"
	// childIdle is long enough that a live child on a busy machine keeps its messages.
	childIdle = 500 * time.Millisecond
)

// childPlan is what a child process is to consume, with a cap of 1.
type childPlan struct {
	URL, Key, Dead, Shape string
}

func TestMain(m *testing.M) {
	if encoded := os.Getenv(childVariable); encoded != "" {
		var plan childPlan
		must(0, json.Unmarshal([]byte(encoded), &plan))
		runChild(plan)
		return
	}
	// These tests mostly wait, so more can run at once than there are processors.
	must(0, flag.Set("test.parallel", "8"))
	goleak.VerifyTestMain(m)
}

// runChild notes each delivery in Redis, then acts as the message's body says.
func runChild(plan childPlan) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client := must(redisurl.Parse(plan.URL)).Client()
	s := allShapes[slices.IndexFunc(allShapes, func(s shape) bool { return s.name == plan.Shape })]
	c := consumer.New(client)
	s.subscribe(c, s.source(plan.Key), func(ctx context.Context, m sink.Message) error {
		client.RPush(ctx, plan.Key+".ran", m.ID)
		switch string(m.Body) {
		case "poison":
			must(0, syscall.Kill(os.Getpid(), syscall.SIGKILL))
			fallthrough
		case "hang":
			return untilStopped(ctx, m)
		case "wait":
			client.BLPop(ctx, patience, plan.Key+".go")
			return errDeclined
		}
		return nil
	}).MaxAttempts(1).DeadLetter(plan.Dead).BatchSize(10).MinIdle(childIdle)
	must(0, c.Run(ctx))
}

func (s *scene) spawn(url string) *exec.Cmd {
	child := exec.CommandContext(s.Context(), os.Args[0])
	child.Env = append(os.Environ(), childVariable+"="+string(must(json.Marshal(childPlan{url, s.key, s.dead, s.name}))))
	child.Stderr = s.logs
	must(0, child.Start())
	s.Cleanup(func() { _ = child.Wait() })
	return child
}

// ran lists the messages that children have begun.
func (s *scene) ran() []string { return s.client.LRange(s.Context(), s.key+".ran", 0, -1).Val() }

func TestCrashes(t *testing.T) {
	t.Parallel()
	url := testserver.Redis(t).URL
	client := connect(t, url)

	each(t, "SIGTERM in the handler is not an attempt", client, durableShapes, func(s *scene) {
		s.publish(named("hang")...)
		child := s.spawn(url)
		eventually(s, "the handler runs", func() bool { return len(s.ran()) == 1 })
		must(0, child.Process.Signal(syscall.SIGTERM))
		must(0, child.Wait())
		s.handle(nil).MaxAttempts(1).DeadLetter(s.dead)
		s.start()
		equal(s, "delivery", s.seen.await(s, 1)[0].Delivery, consumer.Delivery{Source: s.source(s.key), Attempt: 1})
		equal(s, "dead-letter keys", client.Exists(s.Context(), s.dead).Val(), 0)
	})
	each(t, "only the message that kills its worker twice is crashed", client, durableShapes, func(s *scene) {
		names := []string{"a", "b", "poison", "c", "d"}
		s.publish(named(names...)...)
		for range 2 {
			if err := s.spawn(url).Wait(); err == nil {
				s.Fatal("the child survived")
			}
		}
		s.spawn(url)
		s.sub = s.subscribe(consumer.New(client), s.source(s.key), always(nil))
		s.watchDeadLetters()
		s.start()
		letter := s.letters.await(s, 1)[0]
		s.until("the rest are handled", func(st consumer.Status) bool { return st.Backlog+st.Pending == 0 })
		equal(s, "dead letter", letter.ID, "poison")
		equal(s, "reason", letter.Headers[consumer.ReasonHeader], "crashed")
		equal(s, "count", letter.Headers[consumer.RetryCountHeader], "2")
		equal(s, "dead letters", s.letters.count(), 1)
		ran := s.ran()
		for _, name := range names {
			equal(s, name+" ran", slices.Contains(ran, name), true)
		}
		equal(s, "runs of the poison", len(slices.DeleteFunc(ran, func(id string) bool { return id != "poison" })), 2)
	})
	each(t, "a dead worker's ten messages arrive, each alone, and its name goes", client, durableShapes, func(s *scene) {
		s.publish(named(append([]string{"hang"}, numbers(9)...)...)...)
		child := s.spawn(url)
		eventually(s, "the handler runs", func() bool { return len(s.ran()) == 1 })
		var dead string
		if s.form == "stream" {
			dead = s.pending()[9].Consumer
		}
		must(0, child.Process.Kill())

		// A second subscription is kept busy, to show that it too stands back.
		var running atomic.Int32
		h := func(ctx context.Context, _ sink.Message) error {
			defer running.Add(-1)
			before := running.Add(1)
			time.Sleep(time.Millisecond)
			if !consumer.DeliveryFrom(ctx).Recovered {
				return errDeclined
			}
			equal(s, "handlers running", max(before, running.Load()), 1)
			return nil
		}
		client.LPush(s.Context(), s.key+".busy", 1, 2, 3)
		list.subscribe(s.consumer, consumer.List(s.key+".busy"), h)
		s.handle(h).Concurrency(4).MinIdle(2 * childIdle)
		s.start()
		equal(s, "handled", s.settled(10).Handled, 10)
		equal(s, "deliveries", s.seen.count(), 10)
		if s.form == "stream" {
			eventually(s, "the old name is gone", func() bool {
				for _, c := range must(client.XInfoConsumers(s.Context(), s.key, group).Result()) {
					if c.Name == dead {
						return false
					}
				}
				return true
			})
		}
	})
	each(t, "a worker that wakes from SIGSTOP leaves what was recovered", client, durableShapes, func(s *scene) {
		s.publish(named("wait", "a", "b")...)
		child := s.spawn(url)
		eventually(s, "the handler runs", func() bool { return len(s.ran()) == 1 })
		must(0, child.Process.Signal(syscall.SIGSTOP))
		s.handle(nil).MinIdle(childIdle)
		stop := s.start()
		s.settled(3)
		stop()
		client.LPush(s.Context(), s.key+".go", "now")
		s.publish(named("last")...)
		must(0, child.Process.Signal(syscall.SIGCONT))
		eventually(s, "it reads again", func() bool { return slices.Contains(s.ran(), "last") })
		must(0, child.Process.Signal(syscall.SIGTERM))
		must(0, child.Wait())
		equal(s, "messages it ran", len(s.ran()), 2)
		equal(s, "dead-letter keys", client.Exists(s.Context(), s.dead).Val(), 0)
	})
}
