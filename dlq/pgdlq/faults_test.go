package pgdlq_test

import (
	"context"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/rs/zerolog"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/test/faults/rig"
	"github.com/parsec/parsec/test/testserver"
)

func TestFaults(t *testing.T) {
	server := testserver.OwnPostgres(t)
	db := connect(t, server.URL)
	t.Run("lost reply", db.lostReply)
	t.Run("stalled server", db.stalledServer)
	t.Run("half-open connection", db.halfOpenConnection)
	t.Run("frozen client", db.frozenClient)
	t.Run("warnings", db.warnings)
	t.Run("absent standby", db.absentStandby)
	t.Run("restart", func(t *testing.T) {
		store := open(t, server.URL+"&pool_min_conns=3", unique())
		req := batch(3, nil)
		ids, err := store.Add(t.Context(), req)
		check(t, err)
		check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids[:1]}))
		server.Restart()
		repeated, err := store.Add(t.Context(), req)
		check(t, err)
		if repeated[0] != ids[0] {
			t.Errorf("the repeated write got %v, want %v", repeated, ids)
		}
		wantCount(t, store, 2)

		server.Kill()
		_, err = store.Stat(t.Context(), "")
		wantError(t, err, dlq.ErrUnavailable, "refused")
		server.Restart()
		wantCount(t, store, 2)
	})
}

// proxied returns a URL that leads through a proxy, and a function that gives
// the proxy's replies a toxic.
func (db database) proxied(t *testing.T) (string, func(kind, attributes string) (cure func())) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	var proxy *toxiproxy.Proxy
	through := db.edited(t, func(u *url.URL) {
		proxy = toxiproxy.NewProxy(api, "postgres", "127.0.0.1:0", u.Host)
		check(t, proxy.Start())
		u.Host = proxy.Listen
	})
	t.Cleanup(proxy.Stop)
	return through, func(kind, attributes string) func() {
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
	schema := db.schema(t)
	store := open(t, through, schema)
	busy(t, store)
	cure := poison("timeout", `"timeout":0`)

	var ids []dlq.ID
	done := make(chan error)
	go func() {
		var err error
		ids, err = store.Add(t.Context(), batch(3, nil))
		done <- err
	}()
	eventually(t, "the write has landed", func() bool { return db.rows(t, schema, "records") == 3 })
	cure() // cuts the connection, with the reply unsent
	check(t, <-done)

	entries, err := store.Get(t.Context(), ids)
	check(t, err)
	if n := db.rows(t, schema, "records"); n != 3 || len(entries) != 3 {
		t.Errorf("the table has %d records, of which the returned ids find %d; want 3", n, len(entries))
	}
}

func (db database) stalledServer(t *testing.T) {
	through, poison := db.proxied(t)
	store := open(t, through, db.schema(t))
	poison("timeout", `"timeout":0`)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := store.Add(ctx, batch(1, nil))
	wantError(t, err, context.DeadlineExceeded, "cannot add")
	check(t, store.Close())
}

// halfOpenConnection gives each pool one connection, which dies in silence. pgx
// would keep its place in the pool for fifteen seconds.
func (db database) halfOpenConnection(t *testing.T) {
	for _, name := range []string{"in a call", "in a ping", "in the caller's pool"} {
		t.Run(name, func(t *testing.T) {
			var link *rig.Link
			through := db.edited(t, func(u *url.URL) {
				link = rig.NewLink(t, u.Host)
				u.Host = link.Addr
			}) + "&pool_max_conns=1"
			var store dlq.Store
			if name == "in the caller's pool" {
				pool, err := pgxpool.New(t.Context(), through)
				check(t, err)
				defer pool.Close()
				store, err = pgdlq.New(t.Context(), pool, pgdlq.WithSchema(db.schema(t)))
				check(t, err)
			} else {
				store = open(t, through, db.schema(t))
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

// frozenClient never reads a reply that is too large for the sockets' buffers.
func (db database) frozenClient(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema)
	_, err := store.Add(t.Context(), batch(1, make([]byte, 16<<20)))
	check(t, err)

	conn, err := db.pool.Acquire(t.Context())
	check(t, err)
	frozen := conn.Hijack().PgConn()
	defer frozen.Conn().Close()
	frozen.Exec(context.Background(), "CALL "+schema+".lease_lineages('"+sinkName+"', 'frozen', '1 hour', '{}', '{}', 1, 1, NULL)")
	eventually(t, "the server is stuck in its reply", func() bool {
		return db.number(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'") == 1
	})

	ids := add(t, store, 1)
	if got := roots(leaseNext(t, store, 9)); len(got) != 1 || got[0] != ids[0] {
		t.Errorf("leased %v, want %v alone", got, ids)
	}
}

func (db database) warnings(t *testing.T) {
	store := open(t, db.url, db.schema(t))
	warnings := func() string {
		stats, err := store.Stat(t.Context(), "")
		check(t, err)
		return strings.Join(stats.Warnings, "\n")
	}
	roundTrip(t, store)
	if got := warnings(); got != "" {
		t.Errorf("a durable server has the warnings %q", got)
	}
	for _, setting := range []string{"fsync", "synchronous_commit", "autovacuum"} {
		db.exec(t, "ALTER SYSTEM SET "+setting+" = off")
		db.exec(t, "SELECT pg_reload_conf()")
		eventually(t, "Stat warns of "+setting, func() bool { return strings.Contains(warnings(), setting+" off") })
	}
	db.exec(t, "ALTER SYSTEM RESET ALL")
	db.exec(t, "SELECT pg_reload_conf()")
	eventually(t, "the warnings end", func() bool { return warnings() == "" })
}

// Postgres ends a commit's wait for its standby at statement_timeout, with only a warning.
func (db database) absentStandby(t *testing.T) {
	schema := db.schema(t)
	ids := add(t, open(t, db.url, schema), 2)
	store := open(t, db.url+"&options=-c%20statement_timeout%3D300", schema)
	leaseNext(t, store, 2)
	requireStandby := func(name string) {
		db.exec(t, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'")
		db.exec(t, "SELECT pg_reload_conf()")
	}
	requireStandby("absent")
	defer requireStandby("")
	eventually(t, "an Add that no standby has fails", func() bool {
		_, err := store.Add(t.Context(), batch(2, nil))
		return err != nil
	})
	req := batch(2, nil)
	for range 2 {
		_, err := store.Add(t.Context(), req)
		wantError(t, err, dlq.ErrUnavailable, "statement_timeout")
	}
	_, err := store.Settle(t.Context(), dlq.SettleRequest{Sink: sinkName, Holder: "h", Changes: []dlq.Change{{Lineage: ids[0], Release: true}}})
	wantError(t, err, dlq.ErrUnavailable, "statement_timeout")
	wantError(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids}), dlq.ErrUnavailable, "statement_timeout")

	requireStandby("")
	eventually(t, "the Add is confirmed", func() bool {
		_, err := store.Add(t.Context(), req)
		return err == nil
	})
}
