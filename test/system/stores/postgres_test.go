package stores_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/system/rig"
	"github.com/parsec/parsec/test/testserver"
)

func TestPostgresBehindAFaultyNetwork(t *testing.T) {
	t.Parallel()
	db := connectPostgres(t, testserver.OwnPostgres(t))
	t.Run("lost reply", db.lostReply)
	t.Run("lost reply to a removal", db.lostReplyToARemoval)
	t.Run("stalled server", db.stalledServer)
	t.Run("half-open connection", db.halfOpenConnection)
}

// database is a server, with a pool of pgx's default settings.
type database struct {
	*testserver.Server
	pool *pgxpool.Pool
}

func connectPostgres(t *testing.T, server *testserver.Server) database {
	pool, err := pgxpool.New(t.Context(), server.URL)
	check(t, err)
	t.Cleanup(pool.Close)
	return database{server, pool}
}

// through returns the server's URL by way of a proxy at addr.
func (db database) through(addr string) string { return strings.Replace(db.URL, db.Addr, addr, 1) }

func (db database) records(t *testing.T, schema string) (n int) {
	check(t, db.pool.QueryRow(t.Context(), "SELECT count(*) FROM "+pgx.Identifier{schema, "records"}.Sanitize()).Scan(&n))
	return n
}

func openPostgres(t *testing.T, url, schema string) *pgdlq.Store {
	store, err := pgdlq.OpenURL(t.Context(), url, pgdlq.WithSchema(schema))
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	return store
}

// proxied returns a URL that leads through a proxy, and a function that gives
// the proxy's replies a toxic.
func (db database) proxied(t *testing.T) (string, func(kind, attributes string) (cure func())) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(api, "postgres", "127.0.0.1:0", db.Addr)
	check(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return db.through(proxy.Listen), func(kind, attributes string) func() {
		_, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"name":"fault","stream":"downstream","type":"` + kind + `","attributes":{` + attributes + `}}`))
		check(t, err)
		return func() { check(t, proxy.Toxics.RemoveToxic(context.Background(), "fault")) }
	}
}

// busy keeps the pool from pinging its idle connection, which would meet a
// fault in place of the call under test.
func busy(t *testing.T, store dlq.Store) {
	_, err := store.Stat(t.Context(), sinkName)
	check(t, err)
}

func (db database) lostReply(t *testing.T) {
	through, poison := db.proxied(t)
	schema := unique()
	store := openPostgres(t, through, schema)
	busy(t, store)
	cure := poison("timeout", `"timeout":0`)

	var ids []dlq.ID
	done := make(chan error)
	go func() {
		var err error
		ids, err = store.Add(t.Context(), request(3))
		done <- err
	}()
	eventually(t, "the write has landed", func() bool { return db.records(t, schema) == 3 })
	cure() // cuts the connection, with the reply unsent
	check(t, <-done)

	entries, err := store.Get(t.Context(), ids)
	check(t, err)
	if n := db.records(t, schema); n != 3 || len(entries) != 3 {
		t.Errorf("the table has %d records, of which the returned ids find %d; want 3", n, len(entries))
	}
}

// A second try finds no row, which must not pass for the answer.
func (db database) lostReplyToARemoval(t *testing.T) {
	through, poison := db.proxied(t)
	schema := unique()
	store := openPostgres(t, through, schema)
	rows, err := store.Outbox(t.Context())
	check(t, err)
	defer func() { check(t, rows.Close()) }()
	row := outbox.Row{Lane: outbox.Lane{Sink: sinkName}, Accepted: 1, Data: []byte("body")}
	stored, err := rows.Put(t.Context(), outbox.PutRequest{Key: outbox.Key{Writer: "writer", N: 1}, Rows: []outbox.NewRow{{Row: row}}})
	check(t, err)
	row.Seq = stored[0].Seq
	cure := poison("timeout", `"timeout":0`)

	done := make(chan error)
	go func() {
		_, err := rows.Settle(t.Context(), outbox.SettleRequest{Sink: sinkName, Changes: []outbox.Change{{Row: row, Action: outbox.Remove}}})
		done <- err
	}()
	eventually(t, "the row has gone", func() (gone bool) {
		check(t, db.pool.QueryRow(t.Context(), "SELECT count(*) = 0 FROM "+pgx.Identifier{schema + "_outbox", "messages"}.Sanitize()).Scan(&gone))
		return gone
	})
	cure()
	wantError(t, <-done, dlq.ErrUnavailable, "may have removed")
}

func (db database) stalledServer(t *testing.T) {
	through, poison := db.proxied(t)
	store := openPostgres(t, through, unique())
	poison("timeout", `"timeout":0`)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := store.Add(ctx, request(1))
	wantError(t, err, context.DeadlineExceeded, "cannot add")
	check(t, store.Close())
}

// halfOpenConnection gives each pool one connection, which dies in silence. pgx
// would keep its place in the pool for fifteen seconds.
func (db database) halfOpenConnection(t *testing.T) {
	for _, name := range []string{"in a call", "in a ping", "in the caller's pool"} {
		t.Run(name, func(t *testing.T) {
			link := rig.NewLink(t, db.Addr)
			through := db.through(link.Addr) + "&pool_max_conns=1"
			var store dlq.Store
			if name == "in the caller's pool" {
				pool, err := pgxpool.New(t.Context(), through)
				check(t, err)
				defer pool.Close()
				store, err = pgdlq.New(t.Context(), pool, pgdlq.WithSchema(unique()))
				check(t, err)
			} else {
				store = openPostgres(t, through, unique())
			}
			busy(t, store)
			if name == "in a ping" {
				time.Sleep(1100 * time.Millisecond) // what has been idle for a second is pinged
			}
			stat := func(limit time.Duration) error {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				_, err := store.Stat(ctx, sinkName)
				return err
			}
			link.Set(rig.HalfOpen)
			eventually(t, "a call meets the fault", func() bool { return stat(100*time.Millisecond) != nil && link.Hits() > 0 })
			link.Set(rig.Intact)
			check(t, stat(12*time.Second))
		})
	}
}
