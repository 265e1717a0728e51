package consumer_test

import (
	"context"
	"errors"
	"net"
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

func TestPublishingWithAReplica(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first, second := testserver.OwnRedis(t, "--repl-diskless-sync-delay", "0"), testserver.OwnRedis(t)
	master, replica := connect(t, first.URL).(*redis.Client), connect(t, second.URL).(*redis.Client)
	follow := func(follower, leader *redis.Client) {
		host, port, _ := net.SplitHostPort(leader.Options().Addr)
		must(follower.Do(ctx, "replicaof", host, port).Result())
	}
	follow(replica, master)
	must(master.Set(ctx, "probe", "x", 0).Result())
	eventually(t, "the replica has caught up", func() bool {
		return replica.Exists(ctx, "probe").Val() == 1 && strings.Contains(master.Info(ctx, "replication").Val(), "state=online")
	})
	publish := func(client redis.UniversalClient, to consumer.Source, opts ...consumer.Option) error {
		return consumer.NewPublisher(client, opts...).Publish(ctx, to, sink.Message{})
	}
	queue := consumer.List("l")

	// A replica whose writes are paused stays connected, and applies nothing.
	must(replica.Do(ctx, "client", "pause", patience.Milliseconds(), "write").Result())
	if err := publish(master, queue); !errors.Is(err, dlq.ErrUnavailable) || !strings.Contains(err.Error(), "0 of 1 replicas") {
		t.Errorf("by default, a write that the replica lacks gave %v", err)
	}
	equal(t, "opting out", publish(master, queue, consumer.WithReplicas(0, 0)), nil)
	equal(t, "through a client of another type", publish(struct{ redis.UniversalClient }{master}, queue), nil)
	must(replica.Do(ctx, "client", "unpause").Result())
	eventually(t, "a write is confirmed", func() bool { return publish(master, queue) == nil })
	equal(t, "values on the replica", replica.LLen(ctx, "l").Val(), master.LLen(ctx, "l").Val())

	// One address leads to the master, which then changes places with its replica.
	var leadsTo atomic.Pointer[redis.Client]
	leadsTo.Store(master)
	const pooled = 12
	client := redis.NewClient(&redis.Options{PoolSize: pooled, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, leadsTo.Load().Options().Addr)
	}})
	defer client.Close()
	eventually(t, "the pool is full", func() bool {
		var calls sync.WaitGroup
		for range pooled {
			calls.Go(func() { client.Do(ctx, "blpop", "nothing", (20 * time.Millisecond).Seconds()) })
		}
		calls.Wait()
		return client.PoolStats().IdleConns == pooled
	})
	must(replica.Do(ctx, "replicaof", "no", "one").Result())
	follow(master, replica)
	leadsTo.Store(replica)
	equal(t, "the first write after a failover", publish(client, queue, consumer.WithReplicas(0, 0)), nil)
}

func TestPublishRefusesATenantThatIsTooLong(t *testing.T) {
	t.Parallel()
	s := newScene(t, connect(t, testserver.Redis(t).URL), list)
	err := consumer.NewPublisher(s.client).Publish(t.Context(), s.source(s.key), sink.Message{}, sink.Message{Tenant: strings.Repeat("x", 257)})
	equal(t, "it is refused", errors.Is(err, dlq.ErrInvalidArgument), true)
	equal(t, "values written", s.client.LLen(t.Context(), s.key).Val(), 0)
}
