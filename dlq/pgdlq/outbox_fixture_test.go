package pgdlq_test

import (
	"net/url"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
)

// box is an outbox, with the calls that tests make of it.
type box struct {
	outbox.Store
	tb  testing.TB
	key outbox.Key
	// after has the position of the last row that was taken from each range.
	after map[queue]outbox.Position
}

type queue struct {
	tenant string
	timed  bool
}

func openBox(tb testing.TB, store *pgdlq.Store) *box {
	tb.Helper()
	o, err := store.Outbox(tb.Context())
	check(tb, err)
	tb.Cleanup(func() { check(tb, o.Close()) })
	return &box{Store: o, tb: tb, key: outbox.Key{Writer: unique()}, after: map[queue]outbox.Position{}}
}

func message(tenant, orderKey string) outbox.NewRow {
	return outbox.NewRow{Row: outbox.Row{
		Lane: outbox.Lane{Sink: sinkName, Tenant: tenant}, OrderKey: orderKey,
		IDHash: time.Now().UnixNano() * 0x1e3779b97f4a7c15, Accepted: outbox.TimeOf(time.Now()), Data: make([]byte, 300),
	}}
}

func messages(n int, each func(i int) outbox.NewRow) []outbox.NewRow {
	rows := make([]outbox.NewRow, n)
	for i := range rows {
		rows[i] = each(i)
	}
	return rows
}

func (b *box) request(rows ...outbox.NewRow) outbox.PutRequest {
	b.key.N++
	return outbox.PutRequest{Key: b.key, Rows: rows, Now: outbox.TimeOf(time.Now()), Room: outbox.Room{Sink: 1e8, Crowded: 9e7, Tenant: 1e6}}
}

func (b *box) put(rows ...outbox.NewRow) []outbox.PutResult {
	b.tb.Helper()
	results, err := b.Put(b.tb.Context(), b.request(rows...))
	check(b.tb, err)
	return results
}

// take reads from queues, each from where it last stopped.
func (b *box) take(limit int, queues ...queue) (rows []outbox.Row) {
	b.tb.Helper()
	req := outbox.ReadRequest{Sink: sinkName, Now: outbox.TimeOf(time.Now()), MaxBytes: 16 << 20}
	for _, q := range queues {
		req.Ranges = append(req.Ranges, outbox.Range{Tenant: q.tenant, Timed: q.timed, After: b.after[q], Limit: limit, MaxBytes: 16 << 20})
	}
	results, err := b.Read(b.tb.Context(), req)
	check(b.tb, err)
	for i, result := range results {
		if n := len(result.Rows); n > 0 {
			b.after[queues[i]] = result.Rows[n-1].Position()
		}
		rows = append(rows, result.Rows...)
	}
	return rows
}

func removal(rows []outbox.Row) outbox.SettleRequest {
	now := outbox.TimeOf(time.Now())
	req := outbox.SettleRequest{Sink: sinkName, Now: now, Receipts: &outbox.Receipts{At: now, Keys: make([]byte, 14*len(rows)+1), Data: make([]byte, 60*len(rows)+1)}}
	for _, row := range rows {
		req.Changes = append(req.Changes, outbox.Change{Row: row})
	}
	return req
}

func (b *box) remove(rows []outbox.Row) {
	b.tb.Helper()
	_, err := b.Settle(b.tb.Context(), removal(rows))
	check(b.tb, err)
}

func (b *box) count() (n int64) {
	b.tb.Helper()
	stats, err := b.Stat(b.tb.Context())
	check(b.tb, err)
	for _, sink := range stats.Sinks {
		n += sink.Count
	}
	return n
}

// role makes a role with no rights, and returns its name and URL.
func (db database) role(t *testing.T) (name, address string) {
	name = unique()
	db.exec(t, "CREATE ROLE "+name+" LOGIN PASSWORD 'hunter2'")
	t.Cleanup(func() { db.exec(t, "DROP OWNED BY "+name+"; DROP ROLE "+name) })
	return name, db.edited(t, func(u *url.URL) { u.User = url.UserPassword(name, "hunter2") })
}
