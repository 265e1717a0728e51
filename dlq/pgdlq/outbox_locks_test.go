package pgdlq_test

import (
	"testing"

	"golang.org/x/sync/errgroup"
)

// stall makes puts, or else settles, stop just before they commit, until resume is called.
func (db database) stall(t *testing.T, schema, byPut string) (waiting func() int64, resume func()) {
	schema += "_outbox"
	db.exec(t, "CREATE TABLE "+schema+".gate (); CREATE FUNCTION "+schema+".pass() RETURNS trigger LANGUAGE plpgsql AS "+
		"'BEGIN LOCK "+schema+".gate IN SHARE MODE; RETURN NULL; END'; "+
		"CREATE TRIGGER pass AFTER INSERT ON "+schema+".totals FOR EACH ROW WHEN (NEW.by_put = "+byPut+") EXECUTE FUNCTION "+schema+".pass()")
	tx, err := db.pool.Begin(t.Context())
	check(t, err)
	_, err = tx.Exec(t.Context(), "LOCK "+schema+".gate")
	check(t, err)
	return func() int64 {
		return db.number(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND position($1 IN query) > 0", schema)
	}, func() { _ = tx.Rollback(t.Context()) }
}

// putPassesSettle puts rows that a settle cannot affect, while one waits to commit.
func (db database) putPassesSettle(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	b.put(message("a", "old"))
	waiting, resume := db.stall(t, schema, "false")
	defer resume()
	var settling errgroup.Group
	req := removal(b.take(1, queue{tenant: "a"}))
	settling.Go(func() error { _, err := b.Settle(t.Context(), req); return err })
	eventually(t, "the settle waits", func() bool { return waiting() == 1 })
	if results := b.put(message("a", ""), message("a", "new"), message("a", "new")); !results[1].First || results[2].First {
		t.Errorf("got %+v, want the first row of the key alone to be First", results)
	}
	resume()
	if check(t, settling.Wait()); b.count() != 3 {
		t.Errorf("the outbox counts %d messages, want 3", b.count())
	}
}

// keyChangesHands removes a key's only row while the next is put, with either call first.
func (db database) keyChangesHands(t *testing.T) {
	for first, byPut := range []string{"true", "false"} {
		schema := db.schema(t)
		b := openBox(t, open(t, db.url, schema))
		b.put(message("a", "k"))
		put, settle := b.request(message("a", "k")), removal(b.take(1, queue{tenant: "a"}))
		calls := []func() error{
			func() error { _, err := b.Put(t.Context(), put); return err },
			func() error { _, err := b.Settle(t.Context(), settle); return err },
		}
		waiting, resume := db.stall(t, schema, byPut)
		var both errgroup.Group
		both.Go(calls[first])
		eventually(t, "the first call waits", func() bool { return waiting() == 1 })
		ended := make(chan struct{}, 1)
		both.Go(func() error { defer func() { ended <- struct{}{} }(); return calls[1-first]() })
		eventually(t, "the second call waits or ends", func() bool { return waiting() == 2 || len(ended) > 0 })
		resume()
		check(t, both.Wait())
		if rows := everyRow(t, b); len(rows) != 1 || rows[0].Behind {
			t.Errorf("with call %d first, the key is left with %+v, want one row in front", first, rows)
		}
	}
}
