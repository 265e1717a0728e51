package pgdlq_test

import (
	"io/fs"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/internal/format1"
	"github.com/parsec/parsec/test/testserver"
)

func TestOpen(t *testing.T) {
	db := connect(t, testserver.Postgres(t).URL)
	t.Run("sixteen at once", db.sixteenOpeners)
	t.Run("role without CREATE", db.roleWithoutCreate)
	t.Run("odd schema names", db.oddSchemaNames)
	t.Run("refused schemas", db.refusedSchemas)
	t.Run("refused connections", db.refusedConnections)
	t.Run("refused options", db.refusedOptions)
	t.Run("MustExist", db.mustExist)
	t.Run("format 1 outbox", db.format1Outbox)
	t.Run("format 1 without CREATE", db.format1WithoutCreate)
	t.Run("caller's pool", db.callersPool)
}

// isolation returns a URL option that sets the default isolation level.
func isolation(level string) string {
	return "&options=-c%20default_transaction_isolation%3D" + strings.ReplaceAll(level, " ", "%5C%20")
}

func (db database) sixteenOpeners(t *testing.T) {
	for _, level := range []string{"read committed", "serializable"} {
		schema := db.schema(t)
		var group errgroup.Group
		for range 16 {
			group.Go(func() error {
				store, err := pgdlq.OpenURL(t.Context(), db.url+isolation(level), pgdlq.WithSchema(schema))
				if err != nil {
					return err
				}
				defer store.Close()
				_, err = store.Add(t.Context(), batch(1, nil))
				return err
			})
		}
		check(t, group.Wait())
		wantCount(t, open(t, db.url, schema), 16)
	}
}

func (db database) roleWithoutCreate(t *testing.T) {
	role := unique()
	db.exec(t, "CREATE ROLE "+role+" LOGIN PASSWORD 'hunter2'")
	t.Cleanup(func() { db.exec(t, "DROP ROLE "+role) })
	schema := db.schema(t)
	asRole := db.edited(t, func(u *url.URL) { u.User = url.UserPassword(role, "hunter2") })

	_, err := pgdlq.OpenURL(t.Context(), asRole, pgdlq.WithSchema(schema))
	wantError(t, err, dlq.ErrConfigInvalid, "parsec dlq schema")

	script, err := pgdlq.SQL(schema)
	check(t, err)
	db.exec(t, script)
	db.exec(t, script)
	_, err = pgdlq.OpenURL(t.Context(), asRole, pgdlq.WithSchema(schema))
	wantError(t, err, dlq.ErrConfigInvalid, "permission denied")

	db.exec(t, "GRANT USAGE ON SCHEMA "+schema+" TO "+role+"; GRANT SELECT ON ALL TABLES IN SCHEMA "+schema+" TO "+role)
	_, err = pgdlq.OpenURL(t.Context(), asRole, pgdlq.WithSchema(schema))
	wantError(t, err, dlq.ErrConfigInvalid, "INSERT")
	_, _, err = open(t, asRole, schema, pgdlq.MustExist()).Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, Limit: 1, MaxBytes: 1})
	check(t, err)

	for line := range strings.Lines(script) {
		if grant, ok := strings.CutPrefix(line, "-- GRANT"); ok {
			db.exec(t, "GRANT"+strings.Replace(grant, "TO app;", "TO "+role, 1))
		}
	}
	store := open(t, asRole, schema)
	roundTrip(t, store)
	openBox(t, store).put(message("a", ""))
}

// roundTrip takes a record through every routine of an empty store.
func roundTrip(t *testing.T, store dlq.Store) {
	t.Helper()
	ids := add(t, store, 1)
	entries, err := store.Get(t.Context(), ids)
	check(t, err)
	records, _, err := store.Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, Limit: 9, MaxBytes: 99})
	check(t, err)
	grants := leaseOldest(t, store, 9)
	lost, err := store.Settle(t.Context(), dlq.SettleRequest{Sink: sinkName, Holder: "h", Changes: []dlq.Change{{Lineage: ids[0], Release: true}}})
	check(t, err)
	if len(entries) != 1 || len(records) != 1 || len(grants) != 1 || len(lost) != 0 {
		t.Fatalf("got %v, %v, %v and the lost leases %v", entries, records, grants, lost)
	}
	check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids}))
	wantCount(t, store, 0)
}

func (db database) oddSchemaNames(t *testing.T) {
	for _, odd := range []string{`My "Queue"; -- `, `$$ $q$ $setup$ $1 '\`, "q_setup$", "@name@ %s+é.ü"} {
		schema := db.dropLater(t, odd+unique()+"$")
		store, err := pgdlq.OpenURL(t.Context(), db.url+"&schema="+strings.ReplaceAll(url.QueryEscape(schema), "+", "%20"))
		check(t, err)
		roundTrip(t, store)
		check(t, store.Close())
		if db.rows(t, schema, "sinks") != 1 {
			t.Errorf("the store is not in the schema %q", schema)
		}
	}
}

func (db database) refusedSchemas(t *testing.T) {
	for _, c := range []struct{ sql, want string }{
		{"CREATE TABLE %s.records (id int)", `"records" already exists`},
		{"CREATE TYPE %s.entry AS (id int)", `"entry" already exists`},
		{"CREATE VIEW %s.parsec_format AS SELECT 1", "is not Parsec's"},
		{"CREATE TABLE %s.parsec_format (id int)", "is not Parsec's"},
		{"CREATE TABLE %s.parsec_format (identity uuid, version int)", "is not Parsec's"},
		{"CREATE TABLE %s.parsec_format AS SELECT 1 AS identity, 'one' AS version", "is not Parsec's"},
		{"CREATE TABLE %s.parsec_format AS SELECT 1 AS identity, 3 AS version", "format version 3"},
		{"CREATE TABLE %s.parsec_format AS SELECT 1 AS identity, 1 AS version", "does not exist"},
	} {
		schema := db.schema(t)
		db.exec(t, "CREATE SCHEMA "+schema+"; "+strings.ReplaceAll(c.sql, "%s", schema))
		_, err := pgdlq.New(t.Context(), db.pool, pgdlq.WithSchema(schema))
		wantError(t, err, dlq.ErrConfigInvalid, c.want)
		if n := db.objects(t, schema); n != 1 {
			t.Errorf("after %s and a refusal, the schema has %d objects", c.sql, n)
		}
	}

	schema := db.schema(t)
	open(t, db.url, schema)
	db.exec(t, "UPDATE "+schema+".parsec_format SET version = 3")
	script, err := pgdlq.SQL(schema)
	check(t, err)
	if _, err := db.pool.Exec(t.Context(), script); err == nil || !strings.Contains(err.Error(), "format version 3") {
		t.Errorf("the printed SQL on a newer format gave %v", err)
	}
}

func (db database) refusedConnections(t *testing.T) {
	latin := unique()
	db.exec(t, "CREATE DATABASE "+latin+" ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
	t.Cleanup(func() { db.exec(t, "DROP DATABASE "+latin+" WITH (FORCE)") })
	var config net.ListenConfig
	silent, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	closed, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	check(t, closed.Close())

	for _, c := range []struct {
		url  string
		code error
		want string
	}{
		{db.edited(t, func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), "hunter2") }), dlq.ErrConfigInvalid, "password authentication failed"},
		{db.edited(t, func(u *url.URL) { u.Path = "/nowhere" }), dlq.ErrConfigInvalid, `"nowhere" does not exist`},
		{db.edited(t, func(u *url.URL) { u.Path = "/" + latin }), dlq.ErrConfigInvalid, "LATIN1"},
		{"postgres://u:hunter2@" + closed.Addr().String() + "/db", dlq.ErrUnavailable, "refused"},
		{"postgres://u:hunter2@" + silent.Addr().String() + "/db?connect_timeout=1", dlq.ErrUnavailable, "timeout"},
	} {
		_, err := pgdlq.OpenURL(t.Context(), c.url)
		wantError(t, err, c.code, c.want)
		if strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n") {
			t.Errorf("the error %q shows the password or has several lines", err)
		}
	}

	schema := db.schema(t)
	open(t, db.url, schema)
	_, err = pgdlq.OpenURL(t.Context(), db.url+"&options=-c%20default_transaction_read_only%3Don", pgdlq.WithSchema(schema))
	wantError(t, err, dlq.ErrConfigInvalid, "read-only")
}

func (db database) refusedOptions(t *testing.T) {
	for name, want := range map[string]string{strings.Repeat("x", 57): "1 to 56", "a\nb": "control", "a\x00": "control", "\xff": "UTF-8", "pg_x": "pg_"} {
		_, err := pgdlq.New(t.Context(), db.pool, pgdlq.WithSchema(name))
		wantError(t, err, dlq.ErrConfigInvalid, want)
		_, err = pgdlq.SQL(name)
		wantError(t, err, dlq.ErrConfigInvalid, want)
	}
	_, err := pgdlq.OpenURL(t.Context(), db.url+"&capacity=5", pgdlq.WithMaxLen(5))
	wantError(t, err, dlq.ErrConfigInvalid, "only one")
	_, err = pgdlq.OpenURL(t.Context(), db.url+"&schema=")
	wantError(t, err, dlq.ErrConfigInvalid, "1 to 56")
	_, err = pgdlq.New(t.Context(), nil)
	wantError(t, err, dlq.ErrConfigInvalid, "nil pool")
}

func (db database) mustExist(t *testing.T) {
	schema := db.schema(t)
	_, err := pgdlq.New(t.Context(), db.pool, pgdlq.WithSchema(schema), pgdlq.MustExist())
	wantError(t, err, dlq.ErrConfigInvalid, "no Parsec store")
	wantError(t, err, fs.ErrNotExist, "no Parsec store")
	if db.number(t, "SELECT count(*) FROM pg_namespace WHERE nspname = $1", schema) != 0 {
		t.Error("MustExist created the schema")
	}
	add(t, open(t, db.url, schema), 1)
	wantCount(t, open(t, db.url, schema, pgdlq.MustExist()), 1)
}

func (db database) format1Outbox(t *testing.T) {
	schema, application := db.schema(t), unique()
	store := open(t, db.url+"&application_name="+application, schema)
	_, err := store.Format1Outbox(t.Context())
	wantError(t, err, fs.ErrNotExist, "no Parsec store")
	if db.number(t, "SELECT count(*) FROM pg_namespace WHERE nspname = $1", schema+"_outbox") != 0 {
		t.Error("looking for the outbox created its schema")
	}

	db.asFormat1(t, schema)
	old, err := store.Format1Outbox(t.Context())
	check(t, err)
	check(t, store.Close())
	ids := add(t, old, 3)
	leaseOldest(t, old, 2)
	db.exec(t, "UPDATE "+schema+"_outbox.lineages SET holder = NULL, due = now() + interval '2 hours' WHERE root = (SELECT min(key) FROM "+schema+"_outbox.records)")
	due, err := old.Format1Due(t.Context(), sinkName, ids)
	check(t, err)
	for i := range due {
		due[i].In = due[i].In.Round(time.Hour)
	}
	if want := []format1.Due{{In: 2 * time.Hour}, {Leased: true, In: time.Hour}, {}}; !slices.Equal(due, want) {
		t.Errorf("the due times are %v, want %v", due, want)
	}
	if db.number(t, "SELECT version::bigint FROM "+schema+"_outbox.parsec_format") != 1 {
		t.Error("the format 1 outbox was upgraded")
	}
	check(t, old.Close())
	eventually(t, "the connections are closed", func() bool {
		return db.number(t, "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1", application) == 0
	})
}

// A role that may not migrate records the format if it can, and works either way.
func (db database) format1WithoutCreate(t *testing.T) {
	for tables, want := range map[string]int64{"parsec_format, ": 2, "": 1} {
		schema := db.schema(t)
		role, asRole := db.role(t)
		db.asFormat1(t, schema)
		db.exec(t, "SET LOCAL search_path = "+schema+"; GRANT USAGE ON SCHEMA "+schema+" TO "+role+"; GRANT SELECT ON ALL TABLES IN SCHEMA "+schema+" TO "+role+
			"; GRANT INSERT, UPDATE, DELETE ON "+tables+"sinks, records, lineages, receipts TO "+role)
		roundTrip(t, open(t, asRole, schema))
		if got := db.number(t, "SELECT version::bigint FROM "+schema+".parsec_format"); got != want {
			t.Errorf("the format version is %d, want %d", got, want)
		}
	}
}

func (db database) callersPool(t *testing.T) {
	own := connect(t, db.url+"&pool_max_conns=1&default_query_exec_mode=simple_protocol")
	const settings = "SELECT sum(hashtext(name || setting)) FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'"
	before := own.number(t, settings)
	store, err := pgdlq.New(t.Context(), own.pool, pgdlq.WithSchema(db.schema(t)))
	check(t, err)
	roundTrip(t, store)
	check(t, store.Close())
	if own.number(t, settings) != before {
		t.Error("the store left a setting on the caller's connection")
	}
}
