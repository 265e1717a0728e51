package redisdlq_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/internal/redisreplica"
	"github.com/parsec/parsec/test/testserver"
)

// TestStoredData looks at and changes the keys as a person with redis-cli might.
func TestStoredData(t *testing.T) {
	t.Parallel()
	server := testserver.OwnRedis(t)
	admin := connect(t, server.URL)
	for name, test := range map[string]func(*testing.T, string, redis.UniversalClient){
		"entries are readable":        testReadable,
		"no keys are left behind":     testNothingLeft,
		"XDEL discards":               testXDEL,
		"foreign entries":             testForeignEntries,
		"deleted keys":                testDeletedKeys,
		"sinks with one checksum":     testNumberClash,
		"a wrong type stops a change": testWrongType,
		"old bookkeeping is swept":    testSweep,
		"large entries":               testLargeEntries,
		"batches past Lua's limits":   testHugeLineage,
		"Add and Scan take one trip":  testOneRoundTrip,
	} {
		t.Run(name, func(t *testing.T) {
			check(t, admin.FlushAll(t.Context()).Err())
			test(t, server.URL, admin)
		})
	}
}

func testReadable(t *testing.T, url string, admin redis.UniversalClient) {
	req := request(1, 0)
	req.Records[0].At, req.Records[0].Data = time.Date(2027, 1, 1, 0, 0, 0, 1000, time.UTC), []byte("body")
	id := add(t, open(t, url), req)[0]
	want := map[string]any{"failure": "2027-01-01T00:00:00.000001Z reason=exhausted attempts=5 error=503", "data": "body"}
	got := admin.XRange(t.Context(), stream, "-", "+").Val()
	if len(got) != 1 || got[0].ID != id.String() || !maps.Equal(got[0].Values, want) {
		t.Errorf("XRANGE = %v, want %v %v", got, id, want)
	}
}

// wantBookkeeping checks the sizes of all side keys but meta.
func wantBookkeeping(t *testing.T, admin redis.UniversalClient, want string) {
	t.Helper()
	var got []string
	for _, key := range keysLike(t, admin, "{*") {
		if _, name, _ := strings.Cut(key, "@"); key != meta {
			got = append(got, fmt.Sprint(name, "=", admin.HLen(t.Context(), key).Val()+admin.ZCard(t.Context(), key).Val()))
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the side keys are %q, want %q", got, want)
	}
}

func testNothingLeft(t *testing.T, url string, admin redis.UniversalClient) {
	s := open(t, url, redisdlq.WithMaxLen(10))
	ids := add(t, s, request(4, 1))
	check(t, s.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: []dlq.ID{failReplay(t, s, ids[0])}}))
	wantBookkeeping(t, admin, "due=1 leases=1 notes=1")
	failReplay(t, s, ids[1])
	check(t, s.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids[:1], Lineages: ids[1:2]}))
	wantBookkeeping(t, admin, "")

	failReplay(t, s, ids[2])
	wantBookkeeping(t, admin, "due=1 large=1 leases=1 members=1 notes=1 roots=1")
	add(t, s, request(300, 1))
	wantBookkeeping(t, admin, "")
}

func testXDEL(t *testing.T, url string, admin redis.UniversalClient) {
	s, ctx := open(t, url), t.Context()
	ids := add(t, s, request(3, 5000))
	replay := failReplay(t, s, ids[0])
	check(t, admin.XDel(ctx, stream, replay.String(), ids[1].String()).Err())
	entries, err := s.Get(ctx, ids[:1])
	if err != nil || !slices.Equal(entries[0].Members, ids[:1]) {
		t.Errorf("Get = %v, %v; want a lineage of one", entries, err)
	}
	records, _, err := s.Scan(ctx, dlq.ScanRequest{Sink: sinkName, After: ids[0], Limit: 9, MaxBytes: 1})
	if err != nil || len(records) != 1 || records[0].ID != ids[2] {
		t.Errorf("Scan past a deleted entry found %d records: %v", len(records), err)
	}

	_, err = s.Settle(ctx, dlq.SettleRequest{Sink: sinkName, Holder: "ada", Changes: []dlq.Change{{Lineage: ids[0], Release: true}}})
	check(t, err)
	check(t, admin.XDel(ctx, stream, ids[0].String()).Err())
	grants, err := s.Lease(ctx, dlq.LeaseRequest{Sink: sinkName, Holder: "bob", TTL: time.Hour, IDs: ids})
	if err != nil || len(grants) != 1 || grants[0].ID != ids[2] {
		t.Errorf("Lease past deleted entries gave %d grants: %v", len(grants), err)
	}
	check(t, s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, IDs: ids[2:]}))
	wantBookkeeping(t, admin, "")
}

func testForeignEntries(t *testing.T, url string, admin redis.UniversalClient) {
	s, ctx := open(t, url), t.Context()
	ids := add(t, s, request(1, 1))
	for i, fields := range [][]any{
		{"colour", "junk"},
		{"failure", "junk reason= attempts=1 error=", "data", ""},
		{"failure", "2027-01-01T00:00:00Z reason= attempts=junk error=", "data", ""},
		{"failure", "2027-01-01T00:00:00Z reason= attempts=1 error=", "data", "", "replay_of", "junk"},
	} {
		// They lie ahead of the clock, which the next Add must cope with.
		id := dlq.ID{MS: ids[0].MS + time.Hour.Milliseconds(), N: int64(i) << 60}
		check(t, admin.XAdd(ctx, &redis.XAddArgs{Stream: stream, ID: id.String(), Values: fields}).Err())
		ids = append(ids, id)
	}
	foreign := ids[1:5]
	ids = append(ids, add(t, s, request(2, 1))...)
	wantLog(t, open(t, url), ids...)

	entries, err := s.Get(ctx, ids)
	check(t, err)
	for _, g := range entries[1:5] {
		if !g.At.IsZero() || g.Sink != sinkName || !bytes.Contains(g.Data, []byte("junk")) {
			t.Errorf("a foreign entry came back as %+v", g)
		}
	}
	check(t, s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, IDs: foreign}))
	wantLog(t, s, ids[0], ids[5], ids[6])
}

func testDeletedKeys(t *testing.T, url string, admin redis.UniversalClient) {
	s := open(t, url)
	ids := add(t, s, request(1, 1))
	for _, step := range []struct {
		command []any
		keeps   bool
	}{{[]any{"del", registry}, true}, {[]any{"del", meta}, true}, {[]any{"del", stream}, false}, {[]any{"flushall"}, false}} {
		check(t, admin.Do(t.Context(), step.command...).Err())
		if !step.keeps {
			ids = nil
		}
		other := request(1, 1)
		other.Sink = "other"
		add(t, open(t, url), other)
		ids = append(ids, add(t, s, request(1, 1))...)
		wantLog(t, open(t, url), ids...)
	}

	check(t, admin.Del(t.Context(), registry).Err())
	_, err := s.Stat(t.Context(), "")
	check(t, err)
	wantLog(t, open(t, url, redisdlq.MustExist()), ids...)
}

func testNumberClash(t *testing.T, url string, _ redis.UniversalClient) {
	s, early := open(t, url), open(t, url)
	numbers := map[int64]bool{}
	for _, sink := range []string{"plumless", "buckeroo"} {
		req := request(1, 1)
		req.Sink = sink
		ids := add(t, s, req)
		numbers[ids[0].N/1000] = true
		if entries, err := early.Get(t.Context(), ids); err != nil || len(entries) != 1 || entries[0].Sink != sink {
			t.Errorf("Get = %v, %v; want a record of %s", entries, err, sink)
		}
	}
	if len(numbers) != 2 {
		t.Errorf("two sinks share the number %v", numbers)
	}
}

func testWrongType(t *testing.T, url string, admin redis.UniversalClient) {
	s, ctx := open(t, url), t.Context()
	ids := add(t, s, request(2, 1))
	check(t, admin.MSet(ctx, "{parsec:dlq:orders}:@large", "x", "parsec:dlq:taken", "x").Err())
	before := snapshot(t, admin)

	_, err := s.Add(ctx, request(1, 5000))
	wantError(t, err, dlq.ErrConfigInvalid, "@large holds a string")
	_, err = s.Lease(ctx, dlq.LeaseRequest{Sink: sinkName, Holder: "ada", TTL: time.Hour, IDs: ids})
	wantError(t, err, dlq.ErrConfigInvalid, "@large holds a string")
	wantError(t, s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, IDs: ids[:1]}), dlq.ErrConfigInvalid, "@large holds a string")
	req := request(1, 1)
	req.Sink = "taken"
	_, err = s.Add(ctx, req)
	wantError(t, err, dlq.ErrConfigInvalid, "parsec:dlq:taken holds a string")
	if !slices.Equal(snapshot(t, admin), before) {
		t.Error("a refused call changed the data")
	}

	req.Sink = "healthy"
	add(t, s, req)
	check(t, admin.Set(ctx, stream, "x", 0).Err())
	stats, err := s.Stat(ctx, "")
	if err != nil || len(stats.Sinks) != 1 || !strings.Contains(stats.Warnings[0], stream+" holds a string") {
		t.Errorf("Stat = %+v, %v; want the healthy sink and a warning", stats, err)
	}
}

func testSweep(t *testing.T, url string, admin redis.UniversalClient) {
	s, ctx := open(t, url), t.Context()
	wrote := func(ago time.Duration) string { return fmt.Sprintf("%019d %d 1-1 1 ", 1, time.Now().Add(-ago).Unix()) }
	hour := func(ago time.Duration) string { return strconv.FormatInt(time.Now().Add(-ago).Unix()/3600, 10) }
	check(t, admin.HSet(ctx, meta, "w:old", wrote(dlq.KeyLifetime+time.Minute), "w:recent", wrote(dlq.KeyLifetime-time.Minute),
		hour(26*time.Hour), 1, hour(23*time.Hour), 1).Err())
	kept := map[string]bool{"w:old": false, "w:recent": true, hour(26 * time.Hour): false, hour(23 * time.Hour): true}
	add(t, s, request(1, 1))
	for field, want := range kept {
		if got := admin.HExists(ctx, meta, field).Val(); got != want {
			t.Errorf("%s kept: %t, want %t", field, got, want)
		}
	}
}

func counter(t *testing.T, admin redis.UniversalClient, name string) int {
	t.Helper()
	n, err := strconv.Atoi(redisreplica.ParseInfo(admin.Info(t.Context()).Val())[name])
	check(t, err)
	return n
}

func testLargeEntries(t *testing.T, url string, admin redis.UniversalClient) {
	const size = 16 << 20
	s := open(t, url+"?read_timeout=1m")
	var ids []dlq.ID
	for i := range 3 {
		if ids = append(ids, add(t, s, request(2, 1))...); i == 0 {
			wantLog(t, s, ids...) // The store has seen the sink with no large record.
		}
		ids = append(ids, add(t, s, request(1, size))...)
	}
	for reverse, want := range map[bool]int{false: 3, true: 1} {
		before := counter(t, admin, "total_net_output_bytes")
		records, more, err := s.Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, Reverse: reverse, Limit: 100, MaxBytes: 1 << 20})
		if sent := counter(t, admin, "total_net_output_bytes") - before; err != nil || len(records) != want || !more || sent > size+1<<20 {
			t.Errorf("Scan took %d bytes for %d records, more %t: %v", sent, len(records), more, err)
		}
	}
	records, more, err := s.Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, After: ids[7], Limit: 100, MaxBytes: 1})
	if err != nil || more || len(records[0].Data) != size {
		t.Errorf("the last page has %d records, more %t: %v", len(records), more, err)
	}
}

func testHugeLineage(t *testing.T, url string, admin redis.UniversalClient) {
	s := open(t, url)
	ids := add(t, s, request(2, 1))
	for range 9 {
		req := request(dlq.MaxBatch, 1)
		for i := range req.Records {
			req.Records[i].Lineage = ids[0]
		}
		add(t, s, req)
	}
	check(t, s.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, Lineages: ids[:1]}))
	wantLog(t, s, ids[1])
	wantBookkeeping(t, admin, "")
}

func testOneRoundTrip(t *testing.T, url string, admin redis.UniversalClient) {
	s, scan := open(t, url), dlq.ScanRequest{Sink: sinkName, Reverse: true, Limit: 9, MaxBytes: plenty}
	add(t, s, request(1, 1))
	ids := add(t, s, request(1, 1))
	for range 2 { // Redis learns each of Scan's two scripts
		_, _, err := s.Scan(t.Context(), scan)
		check(t, err)
	}
	before := counter(t, admin, "total_writes_processed")
	if records, _, err := s.Scan(t.Context(), scan); err != nil || len(records) != 2 || records[0].ID != ids[0] {
		t.Errorf("Scan = %v, %v", records, err)
	}
	add(t, s, request(3, 1))
	// The reply to the first INFO counts too.
	if replies := counter(t, admin, "total_writes_processed") - before - 1; replies != 2 {
		t.Errorf("Redis answered %d times for two calls", replies)
	}
}
