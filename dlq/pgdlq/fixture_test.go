package pgdlq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
)

const (
	sinkName = "orders"
	// patience bounds waits that end at once unless something is wrong.
	patience = 20 * time.Second
)

// database is a server, with a pool on which tests look and meddle.
type database struct {
	url  string
	pool *pgxpool.Pool
}

func connect(tb testing.TB, url string) database {
	tb.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	check(tb, err)
	tb.Cleanup(pool.Close)
	return database{url: url, pool: pool}
}

func unique() string { return "t" + strings.ToLower(rand.Text()[:12]) }

func quote(name ...string) string { return pgx.Identifier(name).Sanitize() }

// schema returns an unused schema name, and drops it and its outbox after the test.
func (db database) schema(tb testing.TB) string { return db.dropLater(tb, unique()) }

func (db database) dropLater(tb testing.TB, name string) string {
	tb.Cleanup(func() { db.exec(tb, "DROP SCHEMA IF EXISTS "+quote(name)+", "+quote(name+"_outbox")+" CASCADE") })
	return name
}

func (db database) exec(tb testing.TB, sql string) {
	tb.Helper()
	_, err := db.pool.Exec(context.Background(), sql)
	check(tb, err)
}

func (db database) number(tb testing.TB, sql string, args ...any) (n int64) {
	tb.Helper()
	check(tb, db.pool.QueryRow(context.Background(), sql, args...).Scan(&n))
	return n
}

func (db database) rows(tb testing.TB, schema, table string) int64 {
	tb.Helper()
	return db.number(tb, "SELECT count(*) FROM "+quote(schema, table))
}

// objects counts the tables, indexes and routines of a schema.
func (db database) objects(tb testing.TB, schema string) int64 {
	tb.Helper()
	return db.number(tb, `SELECT count(*) FROM pg_depend d JOIN pg_namespace n ON n.oid = d.refobjid
		WHERE d.refclassid = 'pg_namespace'::regclass AND n.nspname = $1`, schema)
}

// edited returns the server's URL with a change.
func (db database) edited(tb testing.TB, edit func(*url.URL)) string {
	tb.Helper()
	u, err := url.Parse(db.url)
	check(tb, err)
	edit(u)
	return u.String()
}

func open(tb testing.TB, url, schema string, opts ...pgdlq.Option) *pgdlq.Store {
	tb.Helper()
	store, err := pgdlq.OpenURL(tb.Context(), url, append(opts, pgdlq.WithSchema(schema))...)
	check(tb, err)
	tb.Cleanup(func() { check(tb, store.Close()) })
	return store
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err, code error, text string) {
	tb.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		tb.Fatalf("got the error %v, want %v with %q", err, code, text)
	}
}

// batch is a new writer's request to add n records.
func batch(n int, data []byte) dlq.AddRequest {
	records := make([]dlq.Record, n)
	for i := range records {
		records[i] = dlq.Record{At: time.Now().UTC().Truncate(time.Microsecond), Attempts: 5, Reason: "exhausted", Error: "503", Data: data}
	}
	return dlq.AddRequest{Sink: sinkName, Key: dlq.Key{Writer: unique(), Seq: 1}, Records: records}
}

func add(tb testing.TB, store dlq.Store, n int) []dlq.ID {
	tb.Helper()
	ids, err := store.Add(tb.Context(), batch(n, []byte("body")))
	check(tb, err)
	return ids
}

// leaseOldest leases the first n records, and returns the leases that it got.
func leaseOldest(tb testing.TB, store dlq.Store, n int) []dlq.Grant {
	tb.Helper()
	page, _, err := store.Scan(tb.Context(), dlq.ScanRequest{Sink: sinkName, Limit: n, MaxBytes: 64 << 20})
	check(tb, err)
	req := dlq.LeaseRequest{Sink: sinkName, Holder: "h", TTL: time.Hour}
	for _, r := range page {
		req.IDs = append(req.IDs, r.ID)
	}
	grants, err := store.Lease(tb.Context(), req)
	check(tb, err)
	return slices.DeleteFunc(grants, func(g dlq.Grant) bool { return g.Busy })
}

func roots(grants []dlq.Grant) []dlq.ID {
	ids := make([]dlq.ID, len(grants))
	for i := range grants {
		ids[i] = grants[i].Root()
	}
	return ids
}

func wantCount(tb testing.TB, store dlq.Store, want int64) {
	tb.Helper()
	stats, err := store.Stat(tb.Context(), sinkName)
	check(tb, err)
	if len(stats.Sinks) != 1 || stats.Sinks[0].Count != want {
		tb.Fatalf("got the sinks %+v, want one with %d records", stats.Sinks, want)
	}
}

func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
