package pgdlq_test

import (
	"context"
	"strings"
	"testing"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/test/testserver"
)

func TestFaults(t *testing.T) {
	server := testserver.OwnPostgres(t)
	db := connect(t, server.URL)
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

// frozenClient never reads a reply that is too large for the sockets' buffers.
func (db database) frozenClient(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema)
	release := dlq.SettleRequest{Sink: sinkName, Holder: "h"}
	for _, id := range add(t, store, 64) {
		release.Changes = append(release.Changes, dlq.Change{Lineage: id, Release: true, Note: make([]byte, 256<<10)})
	}
	leaseOldest(t, store, 64)
	_, err := store.Settle(t.Context(), release)
	check(t, err)
	var sinks, keys string
	check(t, db.pool.QueryRow(t.Context(), "SELECT array_agg(sink)::text, array_agg(key)::text FROM "+schema+".records").Scan(&sinks, &keys))

	conn, err := db.pool.Acquire(t.Context())
	check(t, err)
	frozen := conn.Hijack().PgConn()
	defer frozen.Conn().Close()
	frozen.Exec(context.Background(), "CALL "+schema+".lease_lineages('"+sinkName+"', 'frozen', '1 hour', '"+sinks+"', '"+keys+"', 0, 0, NULL)")
	eventually(t, "the server is stuck in its reply", func() bool {
		return db.number(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'") == 1
	})

	ids := add(t, store, 1)
	if got := roots(leaseOldest(t, store, 99)); len(got) != 1 || got[0] != ids[0] {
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
	leaseOldest(t, store, 2)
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
