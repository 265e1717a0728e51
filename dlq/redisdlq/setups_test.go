package redisdlq_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

func TestUnixSocketAndPasswordFromAFile(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t, "--unixsocket", "redis.sock", "--unixsocketperm", "777", "--requirepass", "hunter2")
	socket := filepath.Join(connect(t, "redis://:hunter2@"+server.Addr).ConfigGet(t.Context(), "dir").Val()["dir"], "redis.sock")
	s := open(t, "redis+unix://:hunter2\r\n@"+socket+"?db=2")
	ids := add(t, s, request(1, 1))
	wantLog(t, open(t, "redis://:hunter2%0A@"+server.Addr+"/2"), ids...)
	stats, err := s.Stat(t.Context(), "")
	if want := "redis+unix://" + socket + "?db=2&prefix=parsec:dlq"; err != nil || stats.Location != want {
		t.Errorf("the location is %q, want %q: %v", stats.Location, want, err)
	}
}

func TestTLSMismatchesNameTheSetting(t *testing.T) {
	t.Parallel()
	server := testserver.RedisTLS(t)
	url := server.URL + "?ca_file=" + server.CAFile
	check(t, connect(t, url).ConfigSet(t.Context(), "tls-ca-cert-file", server.CAFile).Err())
	check(t, connect(t, url).ConfigSet(t.Context(), "tls-auth-clients", "yes").Err())
	_, err := redisdlq.OpenURL(t.Context(), url)
	wantError(t, err, dlq.ErrUnavailable, "cert_file")
}

// The client's address leads first to one server, and then to another, as a name
// in DNS or a load balancer does after a failover.
func TestMasterBecomesAReplica(t *testing.T) {
	t.Parallel()
	first, second, ctx := testserver.OwnRedis(t), testserver.OwnRedis(t), t.Context()
	var target atomic.Pointer[testserver.Server]
	target.Store(first)
	client := redis.NewClient(&redis.Options{PoolSize: 12, MaxRetries: -1, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, target.Load().Addr)
	}})
	defer client.Close()
	s, err := redisdlq.New(ctx, client)
	check(t, err)
	defer s.Close()
	o, err := s.Outbox(ctx)
	check(t, err)
	defer o.Close()
	ids := add(t, s, request(1, 1))
	// Nothing listens at this address, so the replica keeps its data.
	host, port, _ := net.SplitHostPort(testserver.Address(t))
	admins := map[*testserver.Server]redis.UniversalClient{first: connect(t, first.URL), second: connect(t, second.URL)}

	calls := map[string]func() error{
		"Add":         func() error { _, err := s.Add(ctx, request(1, 1)); return err },
		"Stat":        func() error { _, err := s.Stat(ctx, ""); return err },
		"Put":         func() error { _, err := o.Put(ctx, newPut(outbox.Row{})); return err },
		"Sync":        func() error { _, err := o.Sync(ctx, entry("lease", time.Hour)); return err },
		"outbox Stat": func() error { _, err := o.Stat(ctx); return err },
	}
	check(t, admins[first].Do(ctx, "replicaof", host, port).Err())
	for _, call := range calls {
		wantError(t, call(), dlq.ErrUnavailable, "is now a replica")
	}
	wantLog(t, s, ids...)
	_, err = s.Stat(ctx, sinkName)
	check(t, err)

	for name, call := range calls {
		// Fill the pools with connections to the replica.
		var filling errgroup.Group
		for range 8 {
			filling.Go(func() error { return client.Do(ctx, "xread", "block", 30, "streams", "none", "$").Err() })
			filling.Go(func() error {
				pipe := client.Pipeline()
				pipe.Do(ctx, "xread", "block", 30, "streams", "none", "$")
				_, err := pipe.Exec(ctx)
				return err
			})
		}
		_ = filling.Wait() // each read ends with nothing
		old, next := target.Load(), first
		if old == first {
			next = second
		}
		check(t, admins[old].Do(ctx, "replicaof", host, port).Err())
		check(t, admins[next].Do(ctx, "replicaof", "no", "one").Err())
		target.Store(next)
		if err := call(); err != nil {
			t.Errorf("the first %s after a failover: %v", name, err)
		}
		check(t, admins[old].ClientKillByFilter(ctx, "type", "normal").Err())
	}
}

func TestServerThatRefusesWrites(t *testing.T) {
	t.Parallel()
	url, ctx := testserver.OwnRedis(t).URL, t.Context()
	s := open(t, url)
	add(t, s, request(1, 1))
	check(t, connect(t, url).ConfigSet(ctx, "min-replicas-to-write", "1").Err())
	_, err := s.Stat(ctx, "")
	wantError(t, err, dlq.ErrUnavailable, "cannot be written: NOREPLICAS")
	stats, err := open(t, url, redisdlq.MustExist()).Stat(ctx, "")
	if err != nil || len(stats.Sinks) != 1 || !strings.Contains(fmt.Sprint(stats.Warnings), "cannot be written") {
		t.Errorf("an operator's Stat = %+v, %v", stats, err)
	}
}

func TestStatReadsNoLargeBody(t *testing.T) {
	t.Parallel()
	url, ctx := testserver.OwnRedis(t).URL, t.Context()
	s, admin := open(t, url), connect(t, url)
	large, small := request(1, 2<<20), request(1, 1)
	large.Records[0].At = large.Records[0].At.Add(-time.Hour)
	id := add(t, s, large)[0]
	add(t, s, small)
	// With the server's memory at its peak, reading a body raises the peak.
	stat := func(want time.Time) (bytesRead int) {
		t.Helper()
		check(t, admin.SetRange(ctx, rand.Text(), 16<<20, "x").Err())
		before := counter(t, admin, "used_memory_peak")
		if stats, err := s.Stat(ctx, sinkName); err != nil || !stats.Sinks[0].Oldest.Equal(want) {
			t.Fatalf("Stat = %+v, %v; want the oldest at %v", stats, err, want)
		}
		return counter(t, admin, "used_memory_peak") - before
	}
	if grown := stat(large.Records[0].At); grown > 1<<20 {
		t.Errorf("Stat read %d bytes", grown)
	}

	// The first release wrote marks with no time, so such a record is read once.
	const marks = "{parsec:dlq:orders}:@large"
	mark := admin.ZPopMin(ctx, marks).Val()[0].Member.(string)
	check(t, admin.ZAdd(ctx, marks, redis.Z{Member: mark[:strings.LastIndexByte(mark, ' ')]}).Err())
	if once, again := stat(large.Records[0].At), stat(large.Records[0].At); once < 1<<20 || again > 1<<20 {
		t.Errorf("Stat read %d bytes, and then %d", once, again)
	}
	check(t, s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, IDs: []dlq.ID{id}}))
	stat(small.Records[0].At)
}
