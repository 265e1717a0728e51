package redisdlq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

const outboxKey = "{parsec:dlq:@outbox}:"

func openOutbox(t testing.TB, url string) outbox.Store {
	t.Helper()
	o, err := open(t, url).Outbox(t.Context())
	check(t, err)
	t.Cleanup(func() { check(t, o.Close()) })
	return o
}

// newPut is a new writer's first Put, of rows for sinkName.
func newPut(rows ...outbox.Row) outbox.PutRequest {
	req := outbox.PutRequest{Key: outbox.Key{Writer: rand.Text(), N: 1}, Now: outbox.TimeOf(time.Now())}
	for _, row := range rows {
		row.Sink, row.Data = sinkName, []byte("body")
		req.Rows = append(req.Rows, outbox.NewRow{Row: row})
	}
	return req
}

func put(t testing.TB, o outbox.Store, req outbox.PutRequest) []outbox.PutResult {
	t.Helper()
	results, err := o.Put(t.Context(), req)
	check(t, err)
	return results
}

func removal(results ...outbox.PutResult) outbox.SettleRequest {
	req := outbox.SettleRequest{Sink: sinkName, Receipts: &outbox.Receipts{At: 1, Keys: []byte("keys"), Data: []byte("data")}}
	for _, r := range results {
		req.Changes = append(req.Changes, outbox.Change{Row: outbox.Row{Seq: r.Seq}})
	}
	return req
}

func settle(t testing.TB, o outbox.Store, req outbox.SettleRequest) {
	t.Helper()
	_, err := o.Settle(t.Context(), req)
	check(t, err)
}

func syncOutbox(t testing.TB, o outbox.Store, req outbox.SyncRequest) outbox.SyncResult {
	t.Helper()
	result, err := o.Sync(t.Context(), req)
	check(t, err)
	return result
}

func statOutbox(t testing.TB, o outbox.Store) outbox.Stats {
	t.Helper()
	stats, err := o.Stat(t.Context())
	check(t, err)
	return stats
}

func entry(name string, ttl time.Duration) outbox.SyncRequest {
	return outbox.SyncRequest{Writes: []outbox.Write{{Entry: outbox.Entry{Name: name, Value: []byte("v"), TTL: ttl, Version: outbox.AnyVersion}}}}
}

// fill puts something in every key, and more rows than one step of a rebuild takes.
func fill(t testing.TB, o outbox.Store) []outbox.PutResult {
	req := newPut(outbox.Row{}, outbox.Row{Due: 5, Note: []byte("note"), IDHash: 7}, outbox.Row{OrderKey: "a"}, outbox.Row{OrderKey: "a"},
		outbox.Row{OrderKey: "b"}, outbox.Row{OrderKey: "b", Rank: outbox.Hold})
	req.Rows[0].UniqueUntil = req.Now.Add(time.Hour)
	results := put(t, o, req)
	for range 2 {
		results = append(results, put(t, o, newPut(slices.Repeat([]outbox.Row{{Lane: outbox.Lane{Tenant: "many"}}}, 800)...))...)
	}
	settle(t, o, removal())
	syncOutbox(t, o, entry("pause", 0))
	return results
}

// view is what each way of finding rows and entries gives.
func view(t testing.TB, o outbox.Store) []any {
	ctx := t.Context()
	read, err := o.Read(ctx, outbox.ReadRequest{Sink: sinkName, Now: 9, MaxBytes: plenty,
		Ranges: []outbox.Range{{Limit: 9, MaxBytes: plenty}, {Timed: true, Limit: 9, MaxBytes: plenty}}})
	check(t, err)
	lanes, _, err := o.Lanes(ctx, outbox.LanesRequest{Sink: sinkName, Limit: 9})
	check(t, err)
	rows, _, err := o.Scan(ctx, outbox.ScanRequest{IDHashes: []int64{0, 7}, Limit: 9})
	check(t, err)
	_, _, err = o.History(ctx, outbox.HistoryRequest{Limit: 9})
	check(t, err)
	return []any{read, lanes, rows, statOutbox(t, o).Sinks, syncOutbox(t, o, outbox.SyncRequest{}).Entries}
}

func TestOutboxKeysChangedByHand(t *testing.T) {
	t.Parallel()
	url, ctx := testserver.OwnRedis(t).URL, t.Context()
	admin, o := connect(t, url), openOutbox(t, url)
	fill(t, o)
	want := view(t, o)
	changes := [][]any{{"zpopmin", outboxKey + "index", 3}}
	for name := range strings.FieldsSeq("index ids notices versions expiries meta writers uniques") {
		changes = append(changes, []any{"del", outboxKey + name})
	}
	for _, change := range changes {
		put(t, o, newPut())
		cursor := syncOutbox(t, o, outbox.SyncRequest{Watch: true}).Cursor
		settle(t, o, removal(put(t, o, newPut(outbox.Row{}))...))
		check(t, admin.Do(ctx, change...).Err())
		if got := view(t, o); !reflect.DeepEqual(got, want) {
			t.Errorf("after %v the outbox has\n%v\nwant\n%v", change, got, want)
		}
		if !syncOutbox(t, o, outbox.SyncRequest{Watch: true, Cursor: cursor}).Missed {
			t.Errorf("after %v Sync does not say Missed", change)
		}
	}

	for _, name := range []string{"bodies", "headers"} {
		check(t, admin.FlushAll(ctx).Err())
		fill(t, o)
		check(t, admin.Del(ctx, outboxKey+name).Err())
		put(t, o, newPut(outbox.Row{}))
		view(t, o)
		if warnings := fmt.Sprint(statOutbox(t, o).Warnings); !strings.Contains(warnings, "1605 messages in the outbox cannot be") {
			t.Errorf("with no %s the warnings are %s", name, warnings)
		}
	}

	check(t, admin.Set(ctx, outboxKey+"notes", "x", 0).Err())
	before := snapshot(t, admin)
	_, err := o.Put(ctx, newPut(outbox.Row{}))
	wantError(t, err, dlq.ErrConfigInvalid, "WRONGTYPE")
	if !slices.Equal(snapshot(t, admin), before) {
		t.Error("a refused Put changed the data")
	}
	check(t, admin.HSet(ctx, outboxKey+"meta", "format", "3").Err())
	_, err = open(t, url).Outbox(ctx)
	wantError(t, err, dlq.ErrConfigInvalid, "format version 3")
}

func TestOutboxLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	url, ctx := testserver.OwnRedis(t).URL, t.Context()
	admin, o := connect(t, url), openOutbox(t, url)
	for some := range slices.Chunk(fill(t, o), outbox.MaxBatch) {
		req := removal(some...)
		req.Keep = &outbox.Keep{}
		settle(t, o, req)
	}
	syncOutbox(t, o, entry("pause", time.Millisecond))
	// This stands in for the minutes that these last.
	for _, name := range []string{"expiries", "notices", "uniques"} {
		for _, member := range admin.ZRange(ctx, outboxKey+name, 0, -1).Val() {
			check(t, admin.ZAdd(ctx, outboxKey+name, redis.Z{Score: 1, Member: member}).Err())
		}
	}
	syncOutbox(t, o, outbox.SyncRequest{})
	if keys := keysLike(t, admin, outboxKey+"*"); !slices.Equal(keys, []string{outboxKey + "headers", outboxKey + "ids", outboxKey + "index", outboxKey + "meta"}) {
		t.Errorf("the keys left are %q", keys)
	}
	left := slices.Concat(admin.HVals(ctx, outboxKey+"headers").Val(), admin.HVals(ctx, outboxKey+"ids").Val(), admin.ZRange(ctx, outboxKey+"index", 0, -1).Val())
	if !slices.Equal(left, slices.Repeat([]string{strings.Repeat("-", 100)}, 3)) {
		t.Errorf("the values left are %q, and not only the three that are always there", left)
	}

	changes, replies := counter(t, admin, "rdb_changes_since_last_save"), counter(t, admin, "total_writes_processed")
	syncOutbox(t, o, outbox.SyncRequest{Watch: true})
	// The reply to the INFO before counts too.
	if n := counter(t, admin, "total_writes_processed") - replies - 1; n != 1 || counter(t, admin, "rdb_changes_since_last_save") != changes {
		t.Errorf("an idle Sync took %d round trips, or wrote", n)
	}
}

func TestOutboxUsesNoVersionTwiceAfterLosingWrites(t *testing.T) {
	t.Parallel()
	url := testserver.OwnRedis(t).URL
	o := openOutbox(t, url)
	lost := syncOutbox(t, o, entry("lease", time.Hour)).Written[0]
	check(t, connect(t, url).FlushAll(t.Context()).Err())
	if next := syncOutbox(t, o, entry("pause", time.Hour)).Written[0]; next <= lost {
		t.Errorf("version %d follows %d", next, lost)
	}
	if version := syncOutbox(t, o, outbox.SyncRequest{Since: lost}).Version; version >= lost {
		t.Errorf("a reader of the lost entries is told to go on from version %d", version)
	}
}

func TestOutboxOutOfMemory(t *testing.T) {
	t.Parallel()
	url, ctx := testserver.OwnRedis(t).URL, t.Context()
	admin, first := connect(t, url), newPut(outbox.Row{}, outbox.Row{})
	stored := put(t, openOutbox(t, url), first)
	settle(t, openOutbox(t, url), removal())
	check(t, admin.ScriptFlush(ctx).Err())
	check(t, admin.Del(ctx, outboxKey+"index").Err())
	check(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())

	o := openOutbox(t, url)
	_, err := o.Put(ctx, newPut(outbox.Row{}))
	wantError(t, err, dlq.ErrOverflow, "maxmemory")
	if again := put(t, o, first); !slices.Equal(again, stored) {
		t.Errorf("a repeated Put gave %v, want %v", again, stored)
	}
	view(t, o)
	_, err = o.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Changes: []outbox.Change{{Row: outbox.Row{Seq: stored[1].Seq}, Action: outbox.Annotate, Note: []byte("n")}}})
	wantError(t, err, dlq.ErrOverflow, "maxmemory")
	before := statOutbox(t, o).HistoryBytes
	settle(t, o, removal(stored[0]))
	if stats := statOutbox(t, o); stats.Sinks[0].Count != 1 || stats.HistoryBytes != before {
		t.Errorf("after a removal the outbox has %+v; want one row and no new receipts", stats)
	}
	settle(t, o, outbox.SettleRequest{Keep: &outbox.Keep{}})
	if stats := statOutbox(t, o); stats.HistoryBytes != 0 || syncOutbox(t, o, entry("lease", time.Hour)).Written[0] == 0 {
		t.Errorf("receipts were not dropped, or an entry was refused: %+v", stats)
	}
}

func TestOutboxSurvivesFailover(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *testserver.Group{
		"sentinel": func(t *testing.T) *testserver.Group { return testserver.RedisSentinel(t) },
		"cluster":  func(t *testing.T) *testserver.Group { return testserver.RedisCluster(t, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group, ctx := start(t), t.Context()
			o := openOutbox(t, group.URL+"?wait_timeout=20s&read_timeout=30s")
			fill(t, o)

			// With no wait_replicas, a stalled replica holds up every kind of write, and the sending of a row that it lacks.
			url := group.URL + "?wait_timeout=20ms"
			check(t, writeEach(t, group.URL+"?wait_timeout=20s&read_timeout=30s")[0])
			var replicas []redis.UniversalClient
			for _, node := range group.Nodes[len(group.Nodes)/2:] {
				replicas = append(replicas, connect(t, node.URL))
				check(t, replicas[len(replicas)-1].Do(ctx, "client", "pause", patience.Milliseconds(), "write").Err())
			}
			for _, err := range writeEach(t, url) {
				wantError(t, err, dlq.ErrUnavailable, "0 of 1 replicas")
			}
			for _, err := range writeEach(t, url+"&wait_replicas=0") {
				check(t, err)
			}
			for _, replica := range replicas {
				check(t, replica.ClientUnpause(ctx).Err())
			}

			last := newPut(outbox.Row{})
			stored, want := put(t, o, last), view(t, o)
			group.Failover()
			eventually(t, func() error {
				again, err := o.Put(ctx, last)
				if err == nil && !slices.Equal(again, stored) {
					t.Errorf("a repeated Put gave %v, want %v", again, stored)
				}
				return err
			})
			eventually(t, func() error { _, err := o.Stat(ctx); return err })
			if got := view(t, o); !reflect.DeepEqual(got, want) {
				t.Errorf("after a failover the outbox has\n%v\nwant\n%v", got, want)
			}
		})
	}
}

// In a failover that an operator asks for, the old master goes on taking writes until its clients hear of it.
func TestOutboxSurvivesPlannedFailover(t *testing.T) {
	t.Parallel()
	group, ctx := testserver.RedisSentinel(t), t.Context()
	o, promoted := openOutbox(t, group.URL), connect(t, group.Nodes[1].URL)
	put(t, o, newPut(outbox.Row{}))
	sentinel := connect(t, "redis://"+group.Addrs[0])
	eventually(t, func() error { return sentinel.Do(ctx, "sentinel", "failover", group.MasterName).Err() })
	for accepted, moved := int64(1), false; !moved; accepted++ {
		req := newPut(outbox.Row{})
		eventually(t, func() error { _, err := o.Put(ctx, req); return err })
		var has int64
		eventually(t, func() (err error) { has, err = promoted.HLen(ctx, outboxKey+"bodies").Result(); return err })
		if has <= accepted {
			t.Fatalf("the promoted replica has %d of %d accepted messages", has, accepted+1)
		}
		moved = strings.Contains(promoted.Info(ctx, "commandstats").Val(), "cmdstat_eval") // a replica is sent only a script's effects
	}
}

// writeEach opens a store and its outbox, and returns the error of each kind of write, and then of a Read.
func writeEach(t *testing.T, url string) []error {
	s, o, ctx := open(t, url), openOutbox(t, url), t.Context()
	_, errAdd := s.Add(ctx, request(1, 1))
	_, errPut := o.Put(ctx, newPut(outbox.Row{}))
	_, errSettle := o.Settle(ctx, removal())
	_, errSync := o.Sync(ctx, entry("pause", 0))
	_, errRead := o.Read(ctx, outbox.ReadRequest{Sink: sinkName, MaxBytes: plenty, Ranges: []outbox.Range{{Limit: 9, MaxBytes: plenty}}})
	return []error{errAdd, errPut, errSettle, errSync, errRead}
}

// The first run removes the row, so a second would say that it was not found.
func TestSettleIsNotResent(t *testing.T) {
	t.Parallel()
	var loseReply atomic.Bool
	client := redis.NewClient(&redis.Options{Addr: testserver.OwnRedis(t).Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return lossyConn{conn, &loseReply}, err
	}})
	defer client.Close()
	s, err := redisdlq.New(t.Context(), client)
	check(t, err)
	defer s.Close()
	o, err := s.Outbox(t.Context())
	check(t, err)
	defer o.Close()
	settle(t, o, removal(put(t, o, newPut(outbox.Row{}))...)) // Redis learns the scripts

	loseReply.Store(true)
	stored := put(t, o, newPut(outbox.Row{}))
	if sinks := statOutbox(t, o).Sinks; loseReply.Load() || sinks[0].Count != 1 {
		t.Fatalf("a Put whose reply was lost left %+v", sinks)
	}
	loseReply.Store(true)
	if results, err := o.Settle(t.Context(), removal(stored...)); err == nil || len(statOutbox(t, o).Sinks) != 0 {
		t.Errorf("Settle = %v, %v; want an error, and the row gone", results, err)
	}
}

// lossyConn breaks in place of one reply.
type lossyConn struct {
	net.Conn
	lose *atomic.Bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.lose.Swap(false) {
		return 0, errors.Join(io.EOF, c.Close())
	}
	return n, err
}
