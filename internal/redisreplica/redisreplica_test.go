package redisreplica

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/test/testserver"
)

func TestWritesFollowTheConnectedReplicas(t *testing.T) {
	ctx := t.Context()
	first, second := testserver.OwnRedis(t, "--repl-diskless-sync-delay", "0"), testserver.OwnRedis(t)
	master := redis.NewClient(&redis.Options{Addr: first.Addr, ReadTimeout: time.Minute})
	replica := redis.NewClient(&redis.Options{Addr: second.Addr})
	defer master.Close()
	defer replica.Close()
	write := func(w *Writer) (int64, error) {
		incr := redis.NewIntCmd(ctx, "incr", "n")
		err := w.Write(ctx, master, incr)
		return incr.Val(), err
	}
	succeed := func(w *Writer) int64 {
		t.Helper()
		n, err := write(w)
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	until := func(done func() bool) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("replication did not change")
			}
		}
	}
	connected := func(n int) func() bool {
		return func() bool { return len(parseReplication(master.Info(ctx).Val()).replicas) == n }
	}

	hasty, patient := NewWriter(Policy{Timeout: 20 * time.Millisecond}), NewWriter(Policy{Timeout: 30 * time.Second})
	succeed(hasty)
	if strings.Contains(master.Info(ctx, "commandstats").Val(), "cmdstat_wait") {
		t.Error("a master with no replicas was sent WAIT")
	}

	host, port, _ := net.SplitHostPort(first.Addr)
	replica.Do(ctx, "replicaof", host, port)
	until(connected(1))
	for range 3 {
		if n := succeed(patient); replica.Get(ctx, "n").Val() != master.Get(ctx, "n").Val() {
			t.Fatalf("the replica lacks write %d", n)
		}
	}

	replica.Do(ctx, "client", "pause", 60_000, "write")
	until(func() bool { return time.Now().After(hasty.counts[first.Addr].expires) })
	for range 2 { // the first learns of the replica, and the second knows it
		if _, err := write(hasty); err == nil || !strings.Contains(err.Error(), "0 of 1 replicas") {
			t.Fatalf("with a stalled replica: %v", err)
		}
	}
	succeed(NewWriter(Policy{Fixed: true, Timeout: time.Second}))

	second.Kill()
	until(connected(0))
	// This writer last saw one replica, and would wait longer than the caller does.
	brief, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := patient.Write(brief, master, redis.NewIntCmd(ctx, "incr", "n")); err != nil {
		t.Errorf("after the replica left: %v", err)
	}
	if _, err := write(NewWriter(Policy{Fixed: true, Count: 1, Timeout: time.Millisecond})); err == nil {
		t.Error("a fixed count was met with no replica")
	}
	master.Do(ctx, "acl", "setuser", "default", "-info")
	succeed(NewWriter(Policy{Timeout: time.Second}))
}

func TestIsSentinel(t *testing.T) {
	for info, want := range map[string]bool{"redis_mode:sentinel\r\n": true, "server_mode:sentinel\r\n": true, "server_mode:standalone\r\n": false} {
		if ParseInfo(info).IsSentinel() != want {
			t.Errorf("IsSentinel of %q is not %v", info, want)
		}
	}
}
