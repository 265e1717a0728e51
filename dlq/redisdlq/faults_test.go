package redisdlq_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/test/testserver"
)

func TestOutOfMemory(t *testing.T) {
	t.Parallel()
	server, ctx := testserver.OwnRedis(t), t.Context()
	admin, first := connect(t, server.URL), request(3, 1)
	ids := add(t, open(t, server.URL), first)
	check(t, admin.ScriptFlush(ctx).Err())
	check(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())

	s := open(t, server.URL)
	_, err := s.Add(ctx, request(1, 1))
	wantError(t, err, dlq.ErrOverflow, "maxmemory")
	wantLog(t, s, add(t, s, first)...)
	replay := failReplay(t, s, ids[0])
	grants, err := s.Lease(ctx, dlq.LeaseRequest{Sink: sinkName, Holder: "bob", TTL: time.Hour, IDs: ids[1:]})
	if len(grants) != 2 {
		t.Errorf("Lease gave %d grants: %v", len(grants), err)
	}
	check(t, s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, IDs: ids}))
	wantLog(t, s, replay)
	_, err = s.Stat(ctx, "")
	check(t, err)

	check(t, admin.ConfigSet(ctx, "maxmemory", "0").Err())
	wantLog(t, s, replay, add(t, s, request(1, 1))[0])
}

// survive checks that a store loses nothing to a fault, knows a repeated Add
// after it, and goes on working.
func survive(t *testing.T, s dlq.Store, fault func()) {
	t.Helper()
	first, second := request(20, 1), request(1, 1)
	ids := add(t, s, first)
	ids = append(ids, failReplay(t, s, ids[1]))
	check(t, s.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids[:1]}))
	wantLog(t, s, ids[1:]...)
	fault()
	eventually(t, func() error {
		added, err := s.Add(t.Context(), second)
		ids = append(ids, added...)
		return err
	})
	add(t, s, first)
	wantLog(t, s, ids[1:]...)
}

func TestRestart(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	survive(t, open(t, server.URL), server.Restart)
}

const waiting = "?wait_replicas=1&wait_timeout=20s&read_timeout=30s"

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	group := testserver.RedisSentinel(t)
	_, err := redisdlq.OpenURL(t.Context(), "redis://"+group.Addrs[0])
	wantError(t, err, dlq.ErrConfigInvalid, "redis+sentinel://")
	_, err = redisdlq.OpenURL(t.Context(), group.Nodes[1].URL)
	wantError(t, err, dlq.ErrUnavailable, "replica")
	survive(t, open(t, group.URL+waiting), group.Failover)
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	group := testserver.RedisCluster(t, 1)
	_, err := redisdlq.OpenURL(t.Context(), group.Nodes[0].URL)
	wantError(t, err, dlq.ErrConfigInvalid, "redis+cluster://")
	// The hash tag puts every key on the master that is killed.
	s, plain := open(t, group.URL+waiting+"&prefix={shop}:dlq"), open(t, group.URL+"?prefix={shop}:plain")
	add(t, plain, request(1, 1))
	survive(t, s, group.Failover)
	eventually(t, func() error {
		_, err := plain.Add(t.Context(), request(1, 1))
		return err
	})
}

// A WAIT on any connection but the one that wrote would count the stalled replica at once.
func TestTooFewReplicas(t *testing.T) {
	t.Parallel()
	for name, group := range map[string]*testserver.Group{"sentinel": testserver.RedisSentinel(t), "cluster": testserver.RedisCluster(t, 1)} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			ids := add(t, open(t, group.URL+waiting), request(1, 1))
			hasty := group.URL + "?wait_replicas=1&wait_timeout=20ms"
			s, fresh := open(t, hasty), open(t, hasty)
			var replicas []redis.UniversalClient
			for _, node := range group.Nodes[len(group.Nodes)/2:] {
				replicas = append(replicas, connect(t, node.URL))
				check(t, replicas[len(replicas)-1].Do(ctx, "client", "pause", patience.Milliseconds(), "write").Err())
			}

			req, removal := request(1, 1), dlq.RemoveRequest{Sink: sinkName, IDs: ids}
			for _, s := range []dlq.Store{s, fresh} {
				_, err := s.Add(ctx, req)
				wantError(t, err, dlq.ErrUnavailable, "0 of 1 replicas")
				wantError(t, s.Remove(ctx, removal), dlq.ErrUnavailable, "0 of 1 replicas")
			}
			for _, replica := range replicas {
				check(t, replica.ClientUnpause(ctx).Err())
			}
			wantLog(t, s, add(t, open(t, group.URL+waiting), req)...)
		})
	}
}
