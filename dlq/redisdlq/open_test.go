package redisdlq_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/internal/format1"
	"github.com/parsec/parsec/test/testserver"
)

// snapshot is every key and its value.
func snapshot(t *testing.T, client redis.UniversalClient) (all []string) {
	for _, key := range keysLike(t, client, "*") {
		all = append(all, key, client.Dump(t.Context(), key).Val())
	}
	return all
}

func TestRefusalsNameTheCauseAndTouchNothing(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t, "--requirepass", "hunter2")
	ctx, base := t.Context(), "redis://:hunter2@"+server.Addr
	admin := connect(t, base)
	add(t, open(t, base+"?prefix=clash"), request(1, 1))
	for _, command := range [][]any{
		{"hset", "newer:@store", "format", "3"},
		{"set", "text:@store", "x"},
		{"hset", "foreign:@store", "colour", "red"},
		{"set", "{clash:orders}:@due", "x"},
		{"acl", "setuser", "nodelete", "on", ">hunter2", "~*", "+@all", "-xdel"},
		{"acl", "setuser", "nokeys", "on", ">hunter2", "~parsec:*", "+@all"},
	} {
		check(t, admin.Do(ctx, command...).Err())
	}
	before := snapshot(t, admin)

	for raw, words := range map[string]string{
		"redis://:hunter2@":                       "host",
		base + "?colour=red":                      `no option "colour"`,
		base + "?capacity=0":                      "capacity",
		base + "?capacity=1&max_len=1":            "only one",
		base + "?prefix=":                         "prefix is empty",
		base + "?prefix=a&prefix=b":               "given once",
		base + "?prefix=a{}":                      "hash tag",
		base + "?wait_replicas=many":              "whole number",
		base + "?wait_replicas=-1":                "0 or more",
		base + "?wait_timeout=soon":               "such as 2s",
		base + "?wait_replicas=1&wait_timeout=0s": "1ms or more",
		base + "?wait_replicas=1&wait_timeout=1m": "read_timeout",
		base + "?allow_eviction=perhaps":          "true or false",
		base + "?prefix=newer":                    `format version "3"`,
		base + "?prefix=text":                     "text:@store is of the wrong type",
		base + "?prefix=foreign":                  "another program",
		base + "?prefix=clash":                    "{clash:orders}:@due holds a string",
		"redis://:hunter2x@" + server.Addr:        "password",
		"redis://" + server.Addr:                  "password",
		"redis://nodelete:hunter2@" + server.Addr: "may not run XDEL",
		"redis://nokeys:hunter2@" + server.Addr:   "ACL",
		"redis+cluster://:hunter2@" + server.Addr: "cluster support disabled",
		base + "/99":                              "DB index",
	} {
		t.Run(words, func(t *testing.T) {
			_, err := redisdlq.OpenURL(ctx, raw)
			wantError(t, err, dlq.ErrConfigInvalid, words)
		})
	}
	_, err := redisdlq.OpenURL(ctx, base, redisdlq.MustExist())
	wantError(t, err, dlq.ErrConfigInvalid, "no Parsec store")
	wantError(t, err, fs.ErrNotExist, "no Parsec store")
	_, err = redisdlq.New(ctx, nil)
	wantError(t, err, dlq.ErrConfigInvalid, "*redis.Client")
	stale := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr}, RouteRandomly: true})
	defer stale.Close()
	_, err = redisdlq.New(ctx, stale)
	wantError(t, err, dlq.ErrConfigInvalid, "reads from replicas")
	check(t, admin.ConfigSet(ctx, "maxmemory-policy", "allkeys-lru").Err())
	_, err = redisdlq.OpenURL(ctx, base)
	wantError(t, err, dlq.ErrConfigInvalid, "allkeys-lru")

	if !slices.Equal(snapshot(t, admin), before) {
		t.Error("a refusal changed the data")
	}
	server.Kill()
	_, err = redisdlq.OpenURL(ctx, base)
	wantError(t, err, dlq.ErrUnavailable, "connection refused")
}

func TestWarnings(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t, "--maxmemory-policy", "allkeys-lfu")
	admin := connect(t, server.URL)
	want := func(url string, words ...string) {
		t.Helper()
		stats, err := open(t, url).Stat(t.Context(), "")
		check(t, err)
		if !slices.EqualFunc(stats.Warnings, words, strings.Contains) {
			t.Errorf("warnings are %q, want %q", stats.Warnings, words)
		}
	}
	want(server.URL+"?allow_eviction=true", "append-only file", "allkeys-lfu")
	check(t, admin.Do(t.Context(), "acl", "setuser", "noinfo", "on", "nopass", "~*", "+@all", "-info").Err())
	want("redis://noinfo:x@"+server.Addr+"?allow_eviction=true", "append-only file", "refuses INFO", "allkeys-lfu")
	check(t, admin.Do(t.Context(), "config", "set", "appendonly", "yes", "maxmemory-policy", "volatile-lru").Err())
	want(server.URL)

	hidden := testserver.OwnRedis(t, "--rename-command", "INFO", "", "--rename-command", "CONFIG", "")
	want(hidden.URL, "hides its settings")
}

func TestSentinelCredentials(t *testing.T) {
	t.Parallel()
	group := testserver.RedisSentinel(t)
	for _, addr := range group.Addrs {
		check(t, connect(t, "redis://"+addr).Do(t.Context(), "acl", "setuser", "ada", "on", ">hunter2", "&*", "+@all").Err())
	}
	url := group.URL + "?sentinel_username=ada&sentinel_password=hunter2"
	s := open(t, url)
	wantLog(t, s, add(t, s, request(1, 1))...)
	_, err := redisdlq.OpenURL(t.Context(), url+"x")
	wantError(t, err, dlq.ErrConfigInvalid, "password")
	_, err = redisdlq.OpenURL(t.Context(), group.URL+"x")
	wantError(t, err, dlq.ErrConfigInvalid, "master of that name")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := testserver.RedisTLS(t)
	s := open(t, server.URL+"?ca_file="+url.QueryEscape(server.CAFile))
	wantLog(t, s, add(t, s, request(2, 1))...)
	_, err := redisdlq.OpenURL(t.Context(), server.URL)
	wantError(t, err, dlq.ErrUnavailable, "set ca_file")
	_, err = redisdlq.OpenURL(t.Context(), server.URL+"?server_name=other&ca_file="+url.QueryEscape(server.CAFile))
	wantError(t, err, dlq.ErrUnavailable, "set server_name")
	_, err = redisdlq.OpenURL(t.Context(), "redis://"+server.Addr)
	wantError(t, err, dlq.ErrUnavailable, "TLS")
}

func TestSixteenOpenersAtOnce(t *testing.T) {
	t.Parallel()
	url := testserver.Redis(t).URL
	prefix := redisdlq.WithPrefix(newPrefix(t, url))
	ids, identities := make([]dlq.ID, 16), make([]string, 16)
	var group errgroup.Group
	for i := range ids {
		group.Go(func() error {
			s, err := redisdlq.OpenURL(t.Context(), url, prefix)
			if err != nil {
				return err
			}
			defer s.Close()
			req := request(1, 1)
			req.Sink = fmt.Sprint("sink", i%4)
			added, err := s.Add(t.Context(), req)
			if err != nil {
				return err
			}
			stats, err := s.Stat(t.Context(), req.Sink)
			ids[i], identities[i] = added[0], stats.Identity
			return err
		})
	}
	check(t, group.Wait())
	entries, err := open(t, url, prefix, redisdlq.MustExist()).Get(t.Context(), ids)
	if len(entries) != len(ids) || len(slices.Compact(identities)) != 1 {
		t.Errorf("found %d of %d records, under the identities %q: %v", len(entries), len(ids), identities, err)
	}
}

func TestFormat1(t *testing.T) {
	t.Parallel()
	server, ctx := testserver.OwnRedis(t), t.Context()
	admin := connect(t, server.URL)
	_, err := open(t, server.URL+"?prefix=a").Format1Outbox(ctx)
	if n := admin.Exists(ctx, "a:outbox:@store").Val(); !errors.Is(err, fs.ErrNotExist) || n != 0 {
		t.Errorf("looking for an outbox that is not there gave %v, and made %d keys", err, n)
	}

	ids := add(t, open(t, server.URL+"?prefix=a:outbox"), request(3, 1))
	check(t, admin.HSet(ctx, "a:@store", "format", "1").Err())
	check(t, admin.HSet(ctx, "a:outbox:@store", "format", "1").Err())
	check(t, admin.ZAdd(ctx, "{a:outbox:"+sinkName+"}:@due", redis.Z{Member: ids[0].String(), Score: float64(time.Now().Add(2 * time.Hour).UnixMicro())}).Err())
	s := open(t, server.URL+"?prefix=a")
	old, err := s.Format1Outbox(ctx)
	check(t, err)
	defer old.Close()
	check(t, s.Close())
	_, err = old.Lease(ctx, dlq.LeaseRequest{Sink: sinkName, Holder: "ada", TTL: time.Hour, IDs: ids[1:2]})
	check(t, err)
	due, err := old.Format1Due(ctx, sinkName, ids)
	check(t, err)
	for i := range due {
		due[i].In = due[i].In.Round(time.Hour)
	}
	if want := []format1.Due{{In: 2 * time.Hour}, {Leased: true, In: time.Hour}, {}}; !slices.Equal(due, want) {
		t.Errorf("the due times are %v, want %v", due, want)
	}
	if got := admin.HGet(ctx, "a:@store", "format").Val() + admin.HGet(ctx, "a:outbox:@store", "format").Val(); got != "21" {
		t.Errorf("the formats of the store and of its old outbox are %s, want 2 and 1", got)
	}
}

func TestCloseLeavesTheCallersClientAlone(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t)
	client := connect(t, server.URL)
	s, err := redisdlq.New(t.Context(), client)
	check(t, err)
	check(t, s.Close())
	eventually(t, func() error {
		if clients, err := client.ClientList(t.Context()).Result(); err != nil || strings.Count(clients, "\n") != 1 {
			return fmt.Errorf("want only the caller's own client, still open; got %q, %w", clients, err)
		}
		return nil
	})
}
