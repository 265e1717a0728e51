package stores_test

import (
	"context"
	"errors"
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

func openRedis(t *testing.T, url string) *redisdlq.Store {
	store, err := redisdlq.OpenURL(t.Context(), url)
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	return store
}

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

func TestRedisLostReply(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t)
	addr, mute, unmute := proxy(t, server)
	s, admin := openRedis(t, "redis://"+addr), redis.NewClient(&redis.Options{Addr: server.Addr})
	defer admin.Close()
	ids := add(t, s, request(1))

	mute()
	var adding errgroup.Group
	adding.Go(func() error {
		added, err := s.Add(t.Context(), request(3))
		ids = append(ids, added...)
		return err
	})
	eventually(t, "the write has landed", func() bool { return admin.XLen(t.Context(), "parsec:dlq:"+sinkName).Val() == 4 })
	unmute()
	check(t, adding.Wait())
	wantLog(t, s, ids...)
}

// Without the store's own guard, the caller's client would wait for ever.
func TestRedisStalledServer(t *testing.T) {
	t.Parallel()
	addr, mute, unmute := proxy(t, testserver.OwnRedis(t))
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: -1})
	defer client.Close()
	borrowing, err := redisdlq.New(t.Context(), client)
	check(t, err)
	defer borrowing.Close()
	stores := []dlq.Store{borrowing, openRedis(t, "redis://"+addr+"?read_timeout=1h")}
	ids := add(t, borrowing, request(1))

	mute()
	defer unmute()
	for _, s := range stores {
		for name, call := range map[string]func(context.Context) error{
			"Add":    func(ctx context.Context) error { _, err := s.Add(ctx, request(1)); return err },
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
