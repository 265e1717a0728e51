package consumer_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// expectHeldBack checks what follows when the dead letter of the one message cannot be written.
func expectHeldBack(s *scene, fault string, cure func()) {
	status := s.until("health says so", func(st consumer.Status) bool { return !st.Healthy && strings.Contains(st.LastError, "dead letter") })
	contains(s, status.LastError, fault)
	equal(s, "pending", status.Pending, 1)
	equal(s, "Health is ErrUnavailable", errors.Is(s.consumer.Health(), dlq.ErrUnavailable), true)
	// Four more tries, with backoff, take over half a second. A hot loop would not.
	tries, last := 0, status.LastErrorAt
	s.until("the write was tried again", func(st consumer.Status) bool {
		if st.LastErrorAt.After(last) {
			tries, last = tries+1, st.LastErrorAt
		}
		return tries == 4
	})
	if took := last.Sub(status.LastErrorAt); took < 500*time.Millisecond {
		s.Errorf("four tries took %s", took)
	}
	cure()
	equal(s, "dead-lettered", s.settled(1).DeadLettered, 1)
	equal(s, "deliveries", s.seen.count(), 1)
	equal(s, "log lines about it", strings.Count(s.logs.String(), "write a dead letter:"), 1)
}

func TestDeadLetterOfTheWrongType(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	each(t, "", client, durableShapes, func(s *scene) {
		s.handle(always(errDeclined)).DeadLetter(s.dead).MinIdle(minIdle)
		s.start()
		client.Set(s.Context(), s.dead, "x", time.Hour)
		s.publish(named("a")...)
		expectHeldBack(s, "WRONGTYPE", func() { client.Del(s.Context(), s.dead) })
	})
}

func TestOutOfMemory(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.OwnRedis(t).URL)
	for _, shape := range []shape{copying, list} {
		t.Run(shape.name, func(t *testing.T) {
			s := newScene(t, client, shape)
			s.publish(named("a")...)
			if s.form == "stream" {
				must(client.XGroupCreate(t.Context(), s.key, group, "0").Result())
			}
			must(client.ConfigSet(t.Context(), "maxmemory", "1").Result())
			s.handle(always(errDeclined)).DeadLetter(s.dead).MinIdle(minIdle)
			s.start()
			expectHeldBack(s, "OOM", func() { client.ConfigSet(t.Context(), "maxmemory", "0") })
		})
	}
}

// lossyConn loses some replies: Redis has run the command, and the client sees a broken connection.
type lossyConn struct {
	net.Conn
	lose func() bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && c.lose() {
		_ = c.Close()
		return 0, io.EOF
	}
	if errors.Is(err, net.ErrClosed) {
		err = io.EOF
	}
	return n, err
}

func TestLostReplies(t *testing.T) {
	t.Parallel()
	url := testserver.Redis(t).URL
	client := connect(t, url)
	for name, resends := range map[string]int{"the client resends": 20, "the client gives up": -1} {
		each(t, name, client, durableShapes, func(s *scene) {
			var mu sync.Mutex
			var losing atomic.Bool
			dice, lost := rand.New(rand.NewPCG(1, 2)), 0
			options := must(redis.ParseURL(url))
			options.MaxRetries, options.MinRetryBackoff, options.MaxRetryBackoff = resends, -1, -1
			options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				return lossyConn{conn, func() bool {
					mu.Lock()
					defer mu.Unlock()
					if !losing.Load() || dice.IntN(12) > 0 {
						return false
					}
					lost++
					return true
				}}, err
			}
			lossy := redis.NewClient(options)
			s.Cleanup(func() { _ = lossy.Close() })

			const n = 100
			s.consumer = consumer.New(lossy, s.options...)
			s.handle(always(errDeclined)).MaxAttempts(2).DeadLetter(s.dead).BatchSize(4)
			if s.shape == claiming {
				s.sub.MinIdle(2 * time.Second)
			}
			s.start()
			losing.Store(true)
			if resends > 0 {
				publisher := consumer.NewPublisher(lossy)
				for _, m := range named(numbers(n)...) {
					must(0, publisher.Publish(s.Context(), s.source(s.key), m))
				}
			} else {
				s.publish(named(numbers(n)...)...)
			}
			s.seen.await(s, 2*n)
			losing.Store(false)
			s.settled(n)
			equal(s, "deliveries", s.seen.count(), 2*n)
			length := client.LLen
			if s.form == "stream" {
				length = client.XLen
			}
			equal(s, "dead letters", length(s.Context(), s.dead).Val(), n)
			mu.Lock()
			defer mu.Unlock()
			equal(s, "some replies were lost", lost > 0, true)
		})
	}
}

// passHook is the part of a redis.Hook that changes nothing.
type passHook struct{}

func (passHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (passHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// deafHook runs every command, but hides the reply to the first few that succeed and match.
type deafHook struct {
	passHook
	matches func(args []any) bool
	left    atomic.Int32
}

func (h *deafHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil && h.matches(cmd.Args()) && h.left.Add(-1) >= 0 {
			return io.EOF
		}
		return err
	}
}

// The tries at a write go on for longer than a heartbeat or a retry takes to come round.
func TestWriteThatSeemsToFail(t *testing.T) {
	t.Parallel()
	url := testserver.Redis(t).URL
	client := connect(t, url)
	deafen := func(s *scene, matches func([]any) bool) *deafHook {
		hook, deaf := &deafHook{matches: matches}, connect(s, url)
		hook.left.Store(4)
		deaf.AddHook(hook)
		s.consumer = consumer.New(deaf, s.options...)
		return hook
	}
	each(t, "a dead letter is written and counted once", client, durableShapes, func(s *scene) {
		deafen(s, func(args []any) bool {
			return strings.HasPrefix(args[0].(string), "eval") && slices.Contains(args, any(s.dead))
		})
		s.handle(always(errDeclined)).DeadLetter(s.dead).MinIdle(minIdle)
		s.start()
		s.publish(named("a")...)
		equal(s, "dead-lettered", s.settled(1).DeadLettered, 1)
		length := client.LLen
		if s.form == "stream" {
			length = client.XLen
		}
		equal(s, "dead letters", length(s.Context(), s.dead).Val(), 1)
	})
	each(t, "a repeated retry leaves the next delivery alone", client, []shape{claiming}, func(s *scene) {
		// Only the script for a retry ends with a delay, two counts and a time.
		hook := deafen(s, func(args []any) bool {
			return len(args) > 4 && args[len(args)-4] == minIdle.Milliseconds() && args[len(args)-3] == 1
		})
		s.handle(func(ctx context.Context, _ sink.Message) error {
			if consumer.DeliveryFrom(ctx).Attempt == 2 {
				eventually(s, "the tries are over", func() bool { return hook.left.Load() < 0 })
			}
			return errDeclined
		}).MaxAttempts(2).DeadLetter(s.dead)
		s.watchDeadLetters()
		s.start()
		s.publish(named("a")...)
		expectDeadLetter(s, 2, "exhausted")
	})
}

// With workers coming and going cleanly, each message succeeds exactly once.
func TestManyWorkersWithRestarts(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	each(t, "", client, []shape{copying, list}, func(s *scene) {
		const n = 3000
		s.publish(named(numbers(n)...)...)
		done := &recorder{}
		succeed := done.answering(nil)
		h := func(ctx context.Context, m sink.Message) error {
			if consumer.DeliveryFrom(ctx).Attempt < 3 {
				return errDeclined
			}
			return succeed(ctx, m)
		}
		steady := consumer.New(client, s.options...)
		s.subscribe(steady, s.source(s.key), h).MaxAttempts(3).Concurrency(8)
		start(s, steady)
		for _, batch := range []int{1, 7, 1000} {
			s.renew()
			s.handle(h).MaxAttempts(3).BatchSize(batch).Concurrency(3)
			stop := s.start()
			eventually(s, "it has worked", func() bool { return s.seen.count() > 0 || done.count() >= n })
			stop()
		}
		done.await(s, n)
		s.until("nothing is left", func(st consumer.Status) bool { return st.Backlog+st.Pending+st.Delayed == 0 })
		equal(s, "successes", done.count(), n)
		equal(s, "distinct ones", len(ids(done)), n)
	})
}

// survive runs all forms at once, with every other message failing, across a fault.
func survive(t *testing.T, client redis.UniversalClient, fault func(), opts ...consumer.Option) {
	const n = 40
	var scenes []*scene
	faulted := make(chan struct{})
	for _, shape := range allShapes {
		s := newScene(t, client, shape, opts...)
		s.handle(func(ctx context.Context, m sink.Message) error {
			if m.ID == "20" {
				select {
				case <-faulted:
				case <-ctx.Done():
				}
			}
			if m.ID[len(m.ID)-1]%2 == 1 {
				return errDeclined
			}
			return nil
		}).MaxAttempts(2).DeadLetter(s.dead).MinIdle(500 * time.Millisecond)
		s.watchDeadLetters()
		s.start()
		s.publish(named(numbers(n)...)...)
		scenes = append(scenes, s)
	}
	for _, s := range scenes {
		s.seen.await(s, 21)
	}
	fault()
	close(faulted)
	for _, s := range scenes {
		eventually(t, s.name+" takes new messages", func() bool {
			_ = consumer.NewPublisher(client, opts...).Publish(t.Context(), s.source(s.key), named("100")...)
			return ids(s.seen)["100"]
		})
		if s.shape != channel {
			eventually(t, s.name+" has handled or dead-lettered everything", func() bool {
				return len(ids(s.seen)) == n+1 && len(ids(s.letters)) == n/2
			})
		}
		s.settled(0)
	}
}

func ids(r *recorder) map[string]bool {
	set := map[string]bool{}
	for _, c := range r.all() {
		set[c.ID] = true
	}
	return set
}

func TestRedisRestart(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	survive(t, connect(t, server.URL), server.Restart)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	servers := testserver.RedisSentinel(t)
	survive(t, connect(t, servers.URL), servers.Failover, consumer.WithReplicas(1, 2*time.Second))
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	servers := testserver.RedisCluster(t, 1)
	client := connect(t, servers.URL)
	survive(t, client, servers.Failover, consumer.WithReplicas(1, 2*time.Second))

	c := consumer.New(client)
	c.Handle(consumer.List("a}b"), always(nil))
	equal(t, "a name with no slot to share is refused", errors.Is(c.Check(t.Context()), dlq.ErrConfigInvalid), true)
}

func TestUnconfirmedWriteFails(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t)
	client := connect(t, server.URL)
	err := consumer.NewPublisher(client, consumer.WithReplicas(1, time.Millisecond)).Publish(t.Context(), consumer.List("l"), sink.Message{})
	if !errors.Is(err, dlq.ErrUnavailable) || !strings.Contains(err.Error(), "0 of 1 replicas") {
		t.Errorf("got %v", err)
	}

	server.Kill()
	c := consumer.New(client)
	c.Handle(consumer.List("l"), always(nil))
	if err := c.Run(t.Context()); !errors.Is(err, dlq.ErrUnavailable) {
		t.Errorf("starting without Redis gave %v", err)
	}
}

// Small messages first let reads grow to their largest before the big ones come.
// It is not parallel, since it measures the heap.
func TestMemoryIsBoundedInBytes(t *testing.T) {
	client := connect(t, testserver.OwnRedis(t).URL)
	for _, shape := range []shape{copying, list} {
		t.Run(shape.name, func(t *testing.T) {
			const small, large = 600, 160
			s := newScene(t, client, shape)
			s.publish(named(numbers(small)...)...)
			for range large {
				s.publish(sink.Message{Body: make([]byte, 1<<20)})
			}
			var peak atomic.Uint64
			count := 0
			s.sub = s.subscribe(s.consumer, s.source(s.key), func(ctx context.Context, _ sink.Message) error {
				equal(t, "attempt", consumer.DeliveryFrom(ctx).Attempt, 1)
				if count++; count > small && count%10 == 1 {
					var stats runtime.MemStats
					runtime.GC()
					runtime.ReadMemStats(&stats)
					peak.Store(max(peak.Load(), stats.HeapAlloc))
				}
				return nil
			})
			s.start()
			equal(t, "handled", s.settled(small+large).Handled, small+large)
			client.Del(t.Context(), s.key)
			if peak.Load() > 80<<20 {
				t.Errorf("the heap reached %d MiB", peak.Load()>>20)
			}
		})
	}
}
