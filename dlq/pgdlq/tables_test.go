package pgdlq_test

import (
	"math"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/test/testserver"
)

// TestTables checks what the contract's own tests cannot see.
func TestTables(t *testing.T) {
	db := connect(t, testserver.Postgres(t).URL)
	t.Run("no rows left behind", db.noRowsLeft)
	t.Run("receipts", db.receipts)
	t.Run("clock steps back", db.clockStepsBack)
	t.Run("hours pass", db.hoursPass)
	t.Run("foreign ids", db.foreignIDs)
	t.Run("disk full", db.diskFull)
	t.Run("isolation levels", db.isolationLevels)
	t.Run("plans", db.plans)
}

func (db database) noRowsLeft(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema, pgdlq.WithMaxLen(10))
	wantLineages := func(want int64) {
		t.Helper()
		if got := db.rows(t, schema, "lineages"); got != want {
			t.Fatalf("got %d rows in lineages, want %d", got, want)
		}
	}
	first := add(t, store, 10)
	wantLineages(0)
	leaseOldest(t, store, 10)
	again := batch(2, nil)
	again.Holder, again.Records[0].Lineage, again.Records[1].Lineage = "h", first[0], first[1]
	later, err := store.Add(t.Context(), again)
	check(t, err)

	add(t, store, 8) // trims the first ten
	wantLineages(2)
	check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: later[:1]}))
	wantLineages(1)
	add(t, store, 2)
	wantLineages(0)
	check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, Lineages: roots(leaseOldest(t, store, 10))}))
	wantLineages(0)
	if n := db.rows(t, schema, "records"); n != 0 {
		t.Errorf("%d records are left", n)
	}
}

func (db database) receipts(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema)
	age := func(by time.Duration) {
		db.exec(t, "UPDATE "+schema+".receipts SET at = now() - interval '"+by.String()+"'; UPDATE "+schema+".sinks SET pruned_at = 'epoch'")
		add(t, store, 1)
	}
	for range 5 {
		add(t, store, 1)
	}
	if age(dlq.KeyLifetime - time.Minute); db.rows(t, schema, "receipts") != 5 {
		t.Error("receipts went before their time")
	}
	if age(dlq.KeyLifetime + time.Minute); db.rows(t, schema, "receipts") != 1 {
		t.Error("old receipts stayed")
	}
}

// clockStepsBack leaves the marks that a clock a day ahead would have left.
func (db database) clockStepsBack(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema)
	ids := add(t, store, 1)
	db.exec(t, "UPDATE "+schema+".sinks SET last_key = last_key + 86400e6")
	if next := add(t, store, 1)[0]; next.MS < ids[0].MS+86400e3 {
		t.Errorf("id %v went back with the clock", next)
	}
}

func (db database) hoursPass(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema)
	for _, hours := range []string{"3", "1000"} {
		db.exec(t, "TRUNCATE "+schema+".sinks")
		req := batch(2, nil)
		req.Records[1].At = req.Records[0].At
		hour := req.Records[0].At.Unix() / 3600
		_, err := store.Add(t.Context(), req)
		check(t, err)
		db.exec(t, "UPDATE "+schema+".sinks SET first_hour = first_hour - "+hours)
		req.Key.Seq, req.Records = 2, req.Records[:1]
		_, err = store.Add(t.Context(), req)
		check(t, err)
		stats, err := store.Stat(t.Context(), sinkName)
		check(t, err)
		got := stats.Sinks[0].Hourly
		if kept := hours == "3"; got[hour] != 1 || kept && got[hour-3] != 2 || !kept && len(got) != 1 {
			t.Errorf("%s hours on, in hour %d, got the counts %v", hours, hour, got)
		}
	}
}

func (db database) foreignIDs(t *testing.T) {
	store := open(t, db.url, db.schema(t))
	id := add(t, store, 1)[0]
	foreign := []dlq.ID{{}, {MS: id.MS}, {MS: id.MS, N: id.N + 1000}, {MS: id.MS, N: id.N + 1000<<32}, {MS: math.MaxInt64, N: math.MaxInt64}}
	entries, err := store.Get(t.Context(), foreign)
	check(t, err)
	grants, err := store.Lease(t.Context(), dlq.LeaseRequest{Sink: sinkName, Holder: "h", TTL: math.MaxInt64, IDs: foreign})
	check(t, err)
	if len(entries)+len(grants) > 0 {
		t.Errorf("foreign ids found %v and %v", entries, grants)
	}
	check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: foreign, Lineages: foreign}))
	for _, lineage := range foreign[1:] {
		req := batch(1, nil)
		req.Records[0].Lineage = lineage
		_, err = store.Add(t.Context(), req)
		wantError(t, err, dlq.ErrInvalidArgument, "lineage")
	}
	_, err = store.Add(t.Context(), batch(600, make([]byte, 1<<20)))
	wantError(t, err, dlq.ErrInvalidArgument, "512 MiB")
	wantCount(t, store, 1)
}

// diskFull has the server raise the error that it raises when a table cannot grow.
func (db database) diskFull(t *testing.T) {
	schema := db.schema(t)
	store := open(t, db.url, schema)
	ids := add(t, store, 2)
	db.exec(t, "CREATE FUNCTION "+schema+".refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"+
		"CREATE TRIGGER refuse BEFORE INSERT ON "+schema+".records EXECUTE FUNCTION "+schema+".refuse()")
	_, err := store.Add(t.Context(), batch(1, nil))
	wantError(t, err, dlq.ErrOverflow, "disk_full")
	check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids[:1]}))
	wantCount(t, store, 1)

	// Overflow would tell the caller that a write which had landed was not stored.
	req := batch(2, nil)
	db.exec(t, "DROP TRIGGER refuse ON "+schema+".records")
	_, err = store.Add(t.Context(), req)
	check(t, err)
	db.exec(t, "CREATE TRIGGER refuse BEFORE UPDATE ON "+schema+".sinks EXECUTE FUNCTION "+schema+".refuse()")
	_, err = store.Add(t.Context(), req)
	wantError(t, err, dlq.ErrUnavailable, "disk is full")
}

func (db database) isolationLevels(t *testing.T) {
	for _, level := range []string{"repeatable read", "serializable"} {
		store := open(t, db.url+isolation(level), db.schema(t))
		var group errgroup.Group
		for range 4 {
			group.Go(func() error {
				for range 20 {
					ids, err := store.Add(t.Context(), batch(3, nil))
					if err != nil {
						return err
					}
					if _, err := store.Lease(t.Context(), dlq.LeaseRequest{Sink: sinkName, Holder: "h", TTL: time.Hour, IDs: ids}); err != nil {
						return err
					}
					if _, err := store.Settle(t.Context(), dlq.SettleRequest{Sink: sinkName, Holder: "h", Changes: []dlq.Change{{Lineage: ids[0], Release: true}}}); err != nil {
						return err
					}
					if err := store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids[1:]}); err != nil {
						return err
					}
				}
				return nil
			})
		}
		check(t, group.Wait())
		wantCount(t, store, 80)
	}
}

// plans has one connection make its plans while the tables are tiny, then counts
// the rows and index entries that it reads once they are large and part dead.
func (db database) plans(t *testing.T) {
	for _, analyze := range []bool{false, true} {
		schema := db.schema(t)
		own := connect(t, db.url+"&pool_max_conns=1")
		store, err := pgdlq.New(t.Context(), own.pool, pgdlq.WithSchema(schema))
		check(t, err)
		db.exec(t, "ALTER TABLE "+schema+".records SET (autovacuum_enabled = off); ALTER TABLE "+schema+".lineages SET (autovacuum_enabled = off)")
		work := func() {
			ids := add(t, store, 2)
			_, err := store.Lease(t.Context(), dlq.LeaseRequest{Sink: sinkName, Holder: "h", TTL: time.Hour, IDs: ids})
			check(t, err)
			again := batch(1, nil)
			again.Holder, again.Records[0].Lineage = "h", ids[0]
			_, err = store.Add(t.Context(), again)
			check(t, err)
			_, err = store.Settle(t.Context(), dlq.SettleRequest{Sink: sinkName, Holder: "h", Changes: []dlq.Change{{Lineage: ids[0], Release: true}}})
			check(t, err)
			leaseOldest(t, store, 5)
			_, err = store.Get(t.Context(), ids)
			check(t, err)
			for _, reverse := range []bool{false, true} {
				_, _, err = store.Scan(t.Context(), dlq.ScanRequest{Sink: sinkName, Limit: 5, MaxBytes: 99, Reverse: reverse, Notes: true})
				check(t, err)
			}
			_, err = store.Stat(t.Context(), sinkName)
			check(t, err)
			check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids[1:], Lineages: ids[:1]}))
		}
		if analyze {
			ids := add(t, store, 1)
			leaseOldest(t, store, 1)
			db.exec(t, "ANALYZE "+schema+".sinks, "+schema+".records, "+schema+".lineages")
			check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, IDs: ids}))
		}
		work()
		for range 2 {
			add(t, store, 1000)
		}
		check(t, store.Remove(t.Context(), dlq.RemoveRequest{Sink: sinkName, Lineages: roots(leaseOldest(t, store, 1000))}))
		leaseOldest(t, store, 1000)

		read := func() int64 {
			own.exec(t, "SELECT pg_stat_force_next_flush()")
			return own.number(t, "SELECT sum(pg_stat_get_tuples_returned(oid))::bigint FROM pg_class WHERE relnamespace = $1::text::regnamespace", schema)
		}
		before := read()
		work()
		if n := read() - before; n < 10 || n > 300 {
			t.Errorf("analyzed %v: calls on a few records read %d rows and index entries", analyze, n)
		}
	}
}
