package redisdlq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/test/testserver"
)

// proxy stands before a server. From a call of mute until unmute it drops the
// server's replies; unmute cuts the connections.
func proxy(t *testing.T, server *testserver.Server) (addr string, mute, unmute func()) {
	p := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "redis", "127.0.0.1:0", server.Addr)
	check(t, p.Start())
	t.Cleanup(p.Stop)
	mute = func() {
		_, err := p.Toxics.AddToxicJson(strings.NewReader(`{"name": "mute", "type": "timeout", "stream": "downstream"}`))
		check(t, err)
	}
	return p.Listen, mute, func() { check(t, p.Toxics.RemoveToxic(t.Context(), "mute")) }
}

func TestLostReply(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t)
	addr, mute, unmute := proxy(t, server)
	s, admin := open(t, "redis://"+addr), connect(t, server.URL)
	ids := add(t, s, request(1, 1))

	mute()
	var adding errgroup.Group
	adding.Go(func() error {
		added, err := s.Add(t.Context(), request(3, 1))
		ids = append(ids, added...)
		return err
	})
	eventually(t, func() error {
		if n := admin.XLen(t.Context(), stream).Val(); n != 4 {
			return fmt.Errorf("the stream has %d entries", n)
		}
		return nil
	})
	unmute()
	check(t, adding.Wait())
	wantLog(t, s, ids...)
}

// Without the store's own guard, the caller's client would wait for ever.
func TestStalledServer(t *testing.T) {
	t.Parallel()
	addr, mute, unmute := proxy(t, testserver.OwnRedis(t))
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: -1})
	defer client.Close()
	borrowing, err := redisdlq.New(t.Context(), client)
	check(t, err)
	defer borrowing.Close()
	stores := []dlq.Store{borrowing, open(t, "redis://"+addr+"?read_timeout=1h")}
	ids := add(t, borrowing, request(1, 1))

	mute()
	defer unmute()
	for _, s := range stores {
		for name, call := range map[string]func(context.Context) error{
			"Add":    func(ctx context.Context) error { _, err := s.Add(ctx, request(1, 1)); return err },
			"Get":    func(ctx context.Context) error { _, err := s.Get(ctx, ids); return err },
			"Stat":   func(ctx context.Context) error { _, err := s.Stat(ctx, ""); return err },
			"Remove": func(ctx context.Context) error { return s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, IDs: ids}) },
			"Scan": func(ctx context.Context) error {
				_, _, err := s.Scan(ctx, dlq.ScanRequest{Sink: sinkName, Limit: 1, MaxBytes: 1})
				return err
			},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: %v, want the deadline's error", name, err)
			}
			cancel()
		}
	}
	_, err = redisdlq.New(t.Context(), client)
	wantError(t, err, dlq.ErrUnavailable, "no answer within")
}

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
	grants, err := s.Lease(ctx, dlq.LeaseRequest{Sink: sinkName, Holder: "bob", TTL: time.Hour, Next: 9, MaxBytes: plenty})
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
