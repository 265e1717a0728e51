package pgdlq_test

import (
	"crypto/rand"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

// TestOutboxTables checks what the contract's own tests cannot see.
func TestOutboxTables(t *testing.T) {
	db := connect(t, testserver.Postgres(t).URL)
	t.Run("many open at once", db.manyOutboxOpeners)
	t.Run("role without CREATE", db.outboxWithoutCreate)
	t.Run("routines are replaced", db.routinesReplaced)
	t.Run("refused schemas", db.refusedOutboxSchemas)
	t.Run("odd schema name", db.oddOutboxSchema)
	t.Run("nothing left behind", db.nothingLeftBehind)
	t.Run("counts across folds", db.countsAcrossFolds)
	t.Run("same as memory", db.sameAsMemory)
	t.Run("a put passes a settle", db.putPassesSettle)
	t.Run("a key changes hands", db.keyChangesHands)
	t.Run("disk full", db.outboxDiskFull)
	t.Run("plans", db.outboxPlans)
}

func (db database) manyOutboxOpeners(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url+isolation("serializable")+"&pool_max_conns=8", schema)
	var group errgroup.Group
	for range 8 {
		group.Go(func() error {
			o, err := store.Outbox(t.Context())
			if err != nil {
				return err
			}
			defer o.Close()
			_, err = o.Put(t.Context(), outbox.PutRequest{Key: outbox.Key{Writer: unique(), N: 1}, Rows: []outbox.NewRow{message("a", "k")}})
			return err
		})
	}
	check(t, group.Wait())
	if b := openBox(t, store); b.count() != 8 || len(b.take(9, queue{tenant: "a"})) != 1 {
		t.Errorf("the outbox has %d messages, want 8 with one in front", b.count())
	}
}

// asFormat1 makes the DLQ and the format 1 outbox, with routines of no revision.
func (db database) asFormat1(t *testing.T, schema string) {
	for _, each := range []string{schema, schema + "_outbox"} {
		open(t, db.url, each)
		db.exec(t, "COMMENT ON TABLE "+each+".parsec_format IS NULL; UPDATE "+each+".parsec_format SET version = 1")
	}
}

func (db database) outboxWithoutCreate(t *testing.T) {
	schema := db.schema(t)
	both := schema + ", " + schema + "_outbox"
	role, asRole := db.role(t)
	reader, asReader := db.role(t)
	db.asFormat1(t, schema)
	db.exec(t, "GRANT USAGE ON SCHEMA "+both+" TO "+role+", "+reader+
		"; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "+both+" TO "+role+
		"; GRANT SELECT ON ALL TABLES IN SCHEMA "+both+" TO "+reader)

	store := open(t, asRole, schema)
	roundTrip(t, store)
	b := openBox(t, store)
	_, err := b.Put(t.Context(), b.request(message("a", "")))
	wantError(t, err, dlq.ErrConfigInvalid, "parsec dlq schema")
	_, err = b.Stat(t.Context())
	wantError(t, err, dlq.ErrConfigInvalid, "parsec dlq schema")

	script, err := pgdlq.SQL(schema)
	check(t, err)
	db.exec(t, script)
	db.exec(t, script)
	b.put(message("a", ""), message("a", ""))
	b.remove(b.take(1, queue{tenant: "a"}))
	connect(t, asRole).exec(t, "CALL "+schema+"_outbox.tidy()")
	old, err := store.Format1Outbox(t.Context())
	check(t, err)
	defer old.Close()
	roundTrip(t, old)

	viewer := openBox(t, open(t, asReader, schema, pgdlq.MustExist()))
	if n := viewer.count(); n != 1 {
		t.Errorf("the reader counts %d messages, want 1", n)
	}
	_, err = viewer.Put(t.Context(), viewer.request(message("a", "")))
	wantError(t, err, dlq.ErrConfigInvalid, "permission denied")
}

func (db database) routinesReplaced(t *testing.T) {
	schema := db.schema(t)
	openBox(t, open(t, db.url, schema))
	makeOld := func(comment string) {
		db.exec(t, "COMMENT ON TABLE "+schema+".parsec_format IS "+comment+"; COMMENT ON TABLE "+schema+"_outbox.outbox_format IS "+comment+
			"; CREATE OR REPLACE FUNCTION "+schema+".use_indexes() RETURNS text LANGUAGE sql AS 'SELECT 0::text'"+
			"; CREATE OR REPLACE FUNCTION "+schema+"_outbox.pin_plans() RETURNS text LANGUAGE sql AS 'SELECT 0::text'")
	}
	for comment, want := range map[string]int64{"NULL": 0, "'routines 9999'": 2} {
		makeOld(comment)
		openBox(t, open(t, db.url, schema))
		if got := db.number(t, "SELECT count(*) FROM pg_proc WHERE prosrc = 'SELECT 0::text' AND pronamespace::regnamespace::text LIKE $1", schema+"%"); got != want {
			t.Errorf("with the revision %s, %d routines were kept, want %d", comment, got, want)
		}
	}
}

func (db database) refusedOutboxSchemas(t *testing.T) {
	for sql, want := range map[string]string{
		"CREATE TABLE %s.messages (id int)":                                   `"messages" already exists`,
		"CREATE FUNCTION %s.enqueue() RETURNS int LANGUAGE sql AS 'SELECT 1'": `"enqueue" already exists`,
		"CREATE TABLE %s.outbox_format AS SELECT 1 AS identity, 3 AS version": "format version 3",
	} {
		schema := db.schema(t)
		db.exec(t, "CREATE SCHEMA "+schema+"_outbox; "+strings.ReplaceAll(sql, "%s", schema+"_outbox"))
		_, err := open(t, db.url, schema).Outbox(t.Context())
		wantError(t, err, dlq.ErrConfigInvalid, want)
		if n := db.objects(t, schema+"_outbox"); n != 1 {
			t.Errorf("after %s and a refusal, the schema has %d objects", sql, n)
		}
	}
}

func (db database) oddOutboxSchema(t *testing.T) {
	b := openBox(t, open(t, db.url, db.dropLater(t, `$$ $q$ $text$ '\"; @name@ %s é`+unique())))
	check(t, addTx(t, db, b, "one"))
	if moveAll(t, b); b.count() != 1 {
		t.Error("the message was not stored")
	}
}

func (db database) nothingLeftBehind(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	schema += "_outbox"
	b.put(messages(20, func(i int) outbox.NewRow {
		row := message(strconv.Itoa(i), "k")
		row.UniqueUntil, row.Unique = row.Accepted.Add(time.Hour), [16]byte{byte(i)}
		return row
	})...)
	before, err := b.Sync(t.Context(), outbox.SyncRequest{Watch: true, Writes: []outbox.Write{{Entry: outbox.Entry{Name: "lease", TTL: time.Hour}}}})
	check(t, err)
	eventually(t, "the counts are folded", func() bool { return db.rows(t, schema, "lanes") == 20 })
	b.put(message("late", ""))
	rows, _, err := b.Scan(t.Context(), outbox.ScanRequest{Sink: sinkName, Limit: 99})
	check(t, err)
	b.remove(rows)

	tables := []string{"unique_ids", "writers", "shared_entries", "puts"}
	for _, table := range tables {
		if db.rows(t, schema, table) == 0 {
			t.Errorf("the rows of %s went before their time", table)
		}
		db.exec(t, "UPDATE "+schema+"."+table+" SET expires = now()")
	}
	for _, table := range append(tables, "messages", "states", "lanes") {
		eventually(t, table+" is empty", func() bool {
			_, err := b.Sync(t.Context(), outbox.SyncRequest{Writes: []outbox.Write{{Entry: outbox.Entry{Name: "refused", Version: 1}}}})
			check(t, err)
			return db.rows(t, schema, table) == 0
		})
	}
	if db.rows(t, schema, "totals") != 2 || db.number(t, "SELECT count(lanes) FROM "+schema+".totals") != 0 {
		t.Error("totals still names lanes")
	}
	after, err := b.Sync(t.Context(), outbox.SyncRequest{Watch: true, Cursor: before.Cursor})
	check(t, err)
	if !after.Missed || after.Version != before.Version {
		t.Errorf("after %+v and a clean-up, got %+v", before, after)
	}
}

// countsAcrossFolds has part of each count in lanes, and part still in totals.
func (db database) countsAcrossFolds(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	b.put(messages(20, func(i int) outbox.NewRow { return message(string(rune('a'+i)), "k") })...)
	db.exec(t, "CALL "+schema+"_outbox.tidy()")
	rows, _, err := b.Scan(t.Context(), outbox.ScanRequest{Sink: sinkName, Limit: 99})
	check(t, err)
	b.remove(rows[:18])
	b.put(message("s", "k"))

	lanes, more, err := b.Lanes(t.Context(), outbox.LanesRequest{Sink: sinkName, Limit: 1})
	check(t, err)
	if want := (outbox.LaneStats{Lane: rows[18].Lane, Count: 2, Oldest: rows[18].Accepted}); len(lanes) != 1 || lanes[0] != want || !more {
		t.Errorf("got the lanes %+v and more %v, want %+v and more", lanes, more, want)
	}
	if front := b.take(9, queue{tenant: "s"}); len(front) != 1 {
		t.Errorf("%d rows of one key are in front", len(front))
	}
	req := b.request(message("s", ""), message("t", ""), message("t", ""), message("a", ""))
	req.Room = outbox.Room{Sink: 99, Crowded: 1, Tenant: 2}
	results, err := b.Put(t.Context(), req)
	check(t, err)
	for i, want := range []outbox.Outcome{outbox.TenantFull, outbox.Stored, outbox.TenantFull, outbox.Stored} {
		if results[i].Outcome != want {
			t.Errorf("row %d has the outcome %d, want %d", i, results[i].Outcome, want)
		}
	}
}

func (db database) outboxDiskFull(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	schema += "_outbox"
	req := b.request(message("a", ""), message("a", ""))
	_, err := b.Put(t.Context(), req)
	check(t, err)
	db.exec(t, "CREATE FUNCTION "+schema+".refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
	for _, table := range []string{"messages", "history", "writers"} {
		db.exec(t, "CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON "+schema+"."+table+" EXECUTE FUNCTION "+schema+".refuse()")
	}
	_, err = b.Put(t.Context(), req)
	check(t, err)
	_, err = b.Put(t.Context(), b.request(message("a", "")))
	wantError(t, err, dlq.ErrOverflow, "disk_full")
	if b.remove(b.take(1, queue{tenant: "a"})); b.count() != 1 {
		t.Error("a full history stopped a removal")
	}
}

// outboxPlans has one connection make its plans while the tables are empty but
// bloated. It then counts the rows and index entries that a round of calls reads,
// once the tables are large, and an open transaction has kept thousands of dead rows.
func (db database) outboxPlans(t *testing.T) {
	for _, analyze := range []bool{false, true} {
		schema := db.schema(t)
		own := connect(t, db.url+"&pool_max_conns=1")
		store, err := pgdlq.New(t.Context(), own.pool, pgdlq.WithSchema(schema))
		check(t, err)
		b := openBox(t, store)
		schema += "_outbox"
		tx, err := db.pool.Begin(t.Context())
		check(t, err)
		_, err = tx.Exec(t.Context(), "SELECT pg_current_xact_id()")
		check(t, err)

		churn := func(n int) {
			b.put(messages(n, func(i int) outbox.NewRow { return message("a", strconv.Itoa(i)) })...)
			b.remove(b.take(n, queue{tenant: "a"}))
		}
		churn(500)
		if analyze {
			db.exec(t, "DO $$ DECLARE t text; BEGIN FOR t IN SELECT tablename FROM pg_tables WHERE schemaname = '"+schema+"' LOOP "+
				"EXECUTE 'ANALYZE "+schema+".' || t; END LOOP; END $$")
		}
		last := b.everyCall(own, outbox.SyncResult{})
		for range 2 {
			b.put(messages(1000, func(i int) outbox.NewRow { return message("sick", []string{"", "long"}[i%2]) })...)
		}
		churn(1000)
		own.exec(t, "SELECT count("+schema+".enqueue('"+sinkName+"', '')) FROM generate_series(1, 1000)")
		moveAll(t, b)
		for range 300 {
			churn(1)
			last, err = b.Sync(t.Context(), outbox.SyncRequest{Since: last.Version, Watch: true, Cursor: last.Cursor, Writes: []outbox.Write{lease()}})
			check(t, err)
		}
		own.exec(t, "CALL "+schema+".tidy()")
		moveAll(t, b)
		read := func() int64 {
			own.exec(t, "SELECT pg_stat_force_next_flush()")
			return own.number(t, "SELECT sum(pg_stat_get_tuples_returned(oid))::bigint FROM pg_class WHERE relnamespace = $1::text::regnamespace", schema)
		}
		before := read()
		b.everyCall(own, last)
		if n := read() - before; n < 10 || n > 290 {
			t.Errorf("analyzed %v: calls on a few messages read %d rows and index entries", analyze, n)
		}
		check(t, tx.Rollback(t.Context()))
	}
}

func lease() outbox.Write {
	return outbox.Write{Entry: outbox.Entry{Name: "lease", Version: outbox.AnyVersion, TTL: time.Hour}}
}

// everyCall takes a few messages through each call that the engine repeats.
func (b *box) everyCall(db database, last outbox.SyncResult) outbox.SyncResult {
	ctx := b.tb.Context()
	rows := []outbox.NewRow{message("a", ""), message("a", "0"), message("a", "0")}
	rows[0].UniqueUntil, rows[0].Unique = rows[0].Accepted.Add(time.Hour), [16]byte([]byte(rand.Text()))
	b.put(rows...)
	taken := b.take(5, queue{tenant: "a"})
	_, err := b.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Changes: []outbox.Change{{Row: taken[0], Action: outbox.Annotate, Note: []byte("n")}}})
	check(b.tb, err)
	sick := "sick"
	for _, req := range []outbox.ScanRequest{{Seqs: []int64{taken[0].Seq}}, {IDHashes: []int64{taken[0].IDHash}}, {Tenant: &sick}, {Holds: true}, {}} {
		req.Sink, req.Limit = sinkName, 2
		_, _, err = b.Scan(ctx, req)
		check(b.tb, err)
	}
	b.remove(taken)
	b.remove(b.take(5, queue{tenant: "a", timed: true}))
	_, err = b.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Keep: &outbox.Keep{Bytes: 1 << 30}})
	check(b.tb, err)
	_, _, err = b.Lanes(ctx, outbox.LanesRequest{Sink: sinkName, Limit: 5})
	check(b.tb, err)
	check(b.tb, addTx(b.tb, db, b, "one"))
	moveAll(b.tb, b)
	b.count()
	result, err := b.Sync(ctx, outbox.SyncRequest{Since: last.Version, Watch: true, Cursor: last.Cursor, Writes: []outbox.Write{lease()}})
	check(b.tb, err)
	return result
}
