package redisdlq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/internal/redisurl"
)

const (
	sinkName = "orders"
	stream   = "parsec:dlq:orders"
	meta     = "{parsec:dlq:orders}:@meta"
	registry = "parsec:dlq:@store"
	patience = 60 * time.Second
	plenty   = 1 << 30
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, code error, words string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got the error %v; want %v with %q, on one line and with no password", err, code, words)
	}
}

func eventually(t testing.TB, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			check(t, err)
			return
		}
	}
}

func connect(t testing.TB, url string) redis.UniversalClient {
	t.Helper()
	config, err := redisurl.Parse(url)
	check(t, err)
	client := config.Client()
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// newPrefix returns an unused prefix, whose keys go when the test ends.
func newPrefix(t testing.TB, url string) string {
	prefix, client := "test:"+rand.Text(), connect(t, url)
	t.Cleanup(func() {
		for _, key := range keysLike(t, client, "*"+prefix+"*") {
			check(t, client.Unlink(context.Background(), key).Err())
		}
	})
	return prefix
}

func keysLike(t testing.TB, client redis.UniversalClient, pattern string) []string {
	t.Helper()
	ctx := context.Background()
	var keys []string
	var err error
	if cluster, ok := client.(*redis.ClusterClient); ok {
		var mu sync.Mutex
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
			some, err := master.Keys(ctx, pattern).Result()
			mu.Lock()
			defer mu.Unlock()
			keys = append(keys, some...)
			return err
		})
	} else {
		keys, err = client.Keys(ctx, pattern).Result()
	}
	check(t, err)
	slices.Sort(keys)
	return keys
}

func open(t testing.TB, url string, opts ...redisdlq.Option) *redisdlq.Store {
	t.Helper()
	s, err := redisdlq.OpenURL(t.Context(), url, opts...)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// request is a new writer's first Add, of n records with size bytes each.
func request(n, size int) dlq.AddRequest {
	record := dlq.Record{At: time.Now().UTC().Truncate(time.Microsecond), Attempts: 5, Reason: "exhausted", Error: "503", Data: make([]byte, size)}
	return dlq.AddRequest{Sink: sinkName, Key: dlq.Key{Writer: rand.Text(), Seq: 1}, Records: slices.Repeat([]dlq.Record{record}, n)}
}

func add(t testing.TB, s dlq.Store, req dlq.AddRequest) []dlq.ID {
	t.Helper()
	ids, err := s.Add(t.Context(), req)
	check(t, err)
	return ids
}

// failReplay leases a record to ada, and adds a record and a note to its lineage.
func failReplay(t testing.TB, s dlq.Store, root dlq.ID) dlq.ID {
	t.Helper()
	_, err := s.Lease(t.Context(), dlq.LeaseRequest{Sink: sinkName, Holder: "ada", TTL: time.Hour, IDs: []dlq.ID{root}})
	check(t, err)
	req := request(1, 5000)
	req.Holder, req.Records[0].Lineage = "ada", root
	id := add(t, s, req)[0]
	lost, err := s.Settle(t.Context(), dlq.SettleRequest{Sink: sinkName, Holder: "ada", Changes: []dlq.Change{{Lineage: root, For: time.Hour, Note: []byte("note")}}})
	if err != nil || len(lost) > 0 || id.IsZero() {
		t.Fatalf("a failed replay of %v was recorded as %v, lost %v: %v", root, id, lost, err)
	}
	return id
}

// wantLog checks that the sink has just these records, by Scan and by Get.
func wantLog(t testing.TB, s dlq.Store, want ...dlq.ID) {
	t.Helper()
	entries, err := s.Get(t.Context(), want)
	check(t, err)
	records, _, err := s.Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, Limit: dlq.MaxBatch, MaxBytes: plenty})
	check(t, err)
	if !slices.EqualFunc(records, want, func(r dlq.Record, id dlq.ID) bool { return r.ID == id }) || len(entries) != len(want) {
		t.Fatalf("Scan found %d records and Get %d; want %v", len(records), len(entries), want)
	}
}
