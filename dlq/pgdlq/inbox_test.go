package pgdlq_test

import (
	"cmp"
	"context"
	"database/sql"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

func TestInbox(t *testing.T) {
	server := testserver.Postgres(t)
	db := connect(t, server.URL)
	t.Run("commit order", db.commitOrder)
	t.Run("a cursor holds", db.cursorHolds)
	t.Run("an id is used again", db.idUsedAgain)
	t.Run("a put yields", db.putYields)
	t.Run("many movers", db.manyMovers)
	t.Run("SQL functions", db.sqlFunctions)
	t.Run("refused arguments", db.refusedArguments)
	t.Run("rights", db.senderRights)
	t.Run("another database", db.anotherDatabase)
	t.Run("PgBouncer", func(t *testing.T) { db.behindPooler(t, testserver.PgBouncer(t, server).URL) })
}

func arrival(data string) outbox.Arrival {
	return outbox.Arrival{Sink: sinkName, Data: []byte(data), Accepted: 1}
}

func addTx(tb testing.TB, db database, b *box, data string) error {
	return pgx.BeginFunc(tb.Context(), db.pool, func(tx pgx.Tx) error {
		return b.Store.(pgdlq.TxOutbox).AddTx(tb.Context(), tx, arrival(data))
	})
}

func rowsOf(arrivals []outbox.Arrival) []outbox.NewRow {
	return messages(len(arrivals), func(i int) outbox.NewRow {
		a := arrivals[i]
		return outbox.NewRow{Force: true, Row: outbox.Row{Lane: outbox.Lane{Sink: a.Sink}, Data: a.Data, Accepted: a.Accepted, Due: a.SendAt}}
	})
}

// move makes a row of each arrival that has committed.
func move(tb testing.TB, b *box, maxBodyBytes int) error {
	req := outbox.MoveRequest{MaxBodyBytes: maxBodyBytes, Rows: rowsOf}
	for {
		if more, err := b.Store.(outbox.Inbox).MoveArrivals(tb.Context(), req); !more {
			return err
		}
	}
}

func moveAll(tb testing.TB, b *box) {
	tb.Helper()
	check(tb, move(tb, b, 0))
}

// stored moves the arrivals and returns every row.
func stored(t *testing.T, b *box) (all []outbox.Row) {
	t.Helper()
	moveAll(t, b)
	for req := (outbox.ScanRequest{Sink: sinkName, Limit: outbox.MaxBatch, MaxBytes: 1 << 20}); ; req.After = all[len(all)-1].Seq {
		rows, more, err := b.Scan(t.Context(), req)
		check(t, err)
		if all = append(all, rows...); !more {
			return all
		}
	}
}

func wantStored(t *testing.T, b *box, want ...string) {
	t.Helper()
	var got []string
	for _, row := range stored(t, b) {
		got = append(got, string(row.Data))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the outbox has %q, want %q", got, want)
	}
}

func (db database) commitOrder(t *testing.T) {
	b := openBox(t, open(t, db.url, db.schema(t)))
	begin := func(parent interface {
		Begin(context.Context) (pgx.Tx, error)
	}, data string) pgx.Tx {
		tx, err := parent.Begin(t.Context())
		check(t, err)
		check(t, b.Store.(pgdlq.TxOutbox).AddTx(t.Context(), tx, arrival(data)))
		return tx
	}
	wantStored(t, b)
	slow := begin(db.pool, "slow")
	check(t, begin(slow, "undone savepoint").Rollback(t.Context()))
	check(t, begin(slow, "kept savepoint").Commit(t.Context()))
	check(t, begin(db.pool, "rolled back").Rollback(t.Context()))
	check(t, addTx(t, db, b, "quick"))
	wantStored(t, b, "quick")
	wantStored(t, b, "quick")
	check(t, slow.Commit(t.Context()))
	check(t, addTx(t, db, b, "last"))
	wantStored(t, b, "quick", "slow", "kept savepoint", "last")
}

// A cursor that was never trusted would give right answers, and slow ones.
func (db database) cursorHolds(t *testing.T) {
	schema := db.schema(t)
	openBox(t, open(t, db.url, schema))
	conn, err := db.pool.Acquire(t.Context())
	check(t, err)
	defer conn.Release()
	var seen, from pgtype.Text
	routines := quote(schema + "_outbox")
	check(t, conn.QueryRow(t.Context(), "SELECT _snapshot FROM "+routines+".read_arrivals(NULL, NULL, 1, 1)").Scan(&seen))
	check(t, conn.QueryRow(t.Context(), "SELECT "+routines+".arrivals_from($1, NULL)::text", seen).Scan(&from))
	if from.Valid {
		t.Errorf("with nothing new, the search starts at %s", from.String)
	}
}

// A failover during a move can give the id of an arrival that it lost to another.
func (db database) idUsedAgain(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	check(t, addTx(t, db, b, "lost"))
	_, err := b.Store.(outbox.Inbox).MoveArrivals(t.Context(), outbox.MoveRequest{Rows: func(arrivals []outbox.Arrival) []outbox.NewRow {
		db.exec(t, "UPDATE "+quote(schema+"_outbox", "arrivals")+" SET data = 'accepted', accepted = 2")
		return rowsOf(arrivals)
	}})
	check(t, err)
	wantStored(t, b, "accepted")
}

func (db database) putYields(t *testing.T) {
	b := openBox(t, open(t, db.url, db.schema(t)))
	request := func(data string) outbox.PutRequest {
		req := b.request(message("a", ""), message("a", "k"))
		req.Rows[0].Data, req.Rows[1].Data, req.Rows[1].AfterArrivals = []byte(data), []byte(data), true
		return req
	}
	want := func(req outbox.PutRequest, outcome outbox.Outcome) {
		t.Helper()
		results, err := b.Put(t.Context(), req)
		if check(t, err); results[0].Outcome != outcome || results[1].Outcome != outcome {
			t.Fatalf("got %+v, want the outcome %d", results, outcome)
		}
	}
	check(t, addTx(t, db, b, "before any move"))
	want(request("early"), outbox.Deferred)
	slow, err := db.pool.Begin(t.Context())
	check(t, err)
	check(t, b.Store.(pgdlq.TxOutbox).AddTx(t.Context(), slow, arrival("slow")))
	moveAll(t, b)
	mayWait := func() bool {
		news, err := b.Sync(t.Context(), outbox.SyncRequest{Watch: true})
		check(t, err)
		return news.Arrivals
	}
	want(request("first"), outbox.Stored)
	eventually(t, "Sync says that no arrivals wait", func() bool { // a new connection first asks for a move
		moveAll(t, b)
		return !mayWait()
	})
	if check(t, slow.Commit(t.Context())); !mayWait() {
		t.Error("Sync says that no arrivals wait")
	}
	deferred := request("deferred")
	want(deferred, outbox.Deferred)
	moveAll(t, b)
	want(deferred, outbox.Deferred) // a late copy of the call must not store what its caller is putting again
	want(request("last"), outbox.Stored)
	wantStored(t, b, "before any move", "first", "first", "slow", "last", "last")
}

func (db database) manyMovers(t *testing.T) {
	const n = 2500
	schema := db.schema(t)
	store := open(t, db.url, schema)
	boxes := []*box{openBox(t, store), openBox(t, store), openBox(t, store)}
	db.exec(t, "SELECT "+schema+"_outbox.enqueue('"+sinkName+"', i::text) FROM generate_series(1, "+strconv.Itoa(n)+") i")
	var group errgroup.Group
	for _, b := range boxes {
		group.Go(func() error { return move(t, b, 0) })
	}
	check(t, group.Wait())
	rows := stored(t, boxes[0])
	if len(rows) != n {
		t.Fatalf("got %d rows, want %d", len(rows), n)
	}
	for i, row := range rows {
		if body := string(decode(t, row).Body); body != strconv.Itoa(i+1) {
			t.Fatalf("row %d has the body %s", i+1, body)
		}
	}
}

func decode(t *testing.T, row outbox.Row) sink.Message {
	t.Helper()
	var c record.Content
	if !c.Decode(row.Data, "") {
		t.Fatalf("cannot decode %q", row.Data)
	}
	return c.Message
}

func (db database) sqlFunctions(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	var given, made string
	before, sendAt := sink.NewID(), time.Now().Add(time.Hour)
	check(t, db.pool.QueryRow(t.Context(), "SELECT "+schema+`_outbox.enqueue('orders', 'é\x', tenant => 'cus_42', order_key => 'order-88',
		message_id => 'evt_1', subject => 'Paid', recipient => '{"url": "u"}', headers => '{"A": "\"b\""}')`).Scan(&given))
	check(t, db.pool.QueryRow(t.Context(), "SELECT "+schema+`_outbox.enqueue_bytes('orders', '\x00ff', send_at => $1)`, sendAt).Scan(&made))
	db.exec(t, "SELECT "+schema+"_outbox.enqueue('orders', '', send_at => '-infinity', headers => '{}')")

	rows := stored(t, b)
	for i, want := range []sink.Message{
		{ID: given, Body: []byte(`é\x`), Tenant: "cus_42", OrderKey: "order-88", Subject: "Paid", Recipient: map[string]string{"url": "u"}, Headers: map[string]string{"A": `"b"`}},
		{ID: made, Body: []byte{0, 0xff}},
	} {
		if got := decode(t, rows[i]); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if given != "evt_1" || !regexp.MustCompile(`^msg_[A-Z2-7]{26}$`).MatchString(made) || made == decode(t, rows[2]).ID {
		t.Errorf("got the ids %q and %q", given, made)
	}
	if id := sink.NewID(); made[:8] != id[:8] && made[:8] != before[:8] {
		t.Errorf("the id %s does not start with the time, as %s does", made, id)
	}
	if rows[0].Due != 0 || rows[1].Due != outbox.TimeOf(sendAt) || rows[2].Due != 0 || time.Since(rows[0].Accepted.Time()).Abs() > time.Hour {
		t.Errorf("the times are wrong in %+v", rows)
	}
}

func (db database) refusedArguments(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	enqueue := func(args string) error {
		_, err := db.pool.Exec(t.Context(), "SELECT "+schema+"_outbox.enqueue("+args+")")
		return err
	}
	wantRefusal := func(args, want string) {
		t.Helper()
		if err := enqueue(args); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "22023") {
			t.Errorf("enqueue(%s) gave %v, want an error with %q", args, err, want)
		}
	}
	for args, want := range map[string]string{
		"NULL, ''":                       "sink NULL",
		"'a b', ''":                      "sink 'a b'",
		`E'a\n', ''`:                     "sink 'a",
		"repeat('a', 129), ''":           "1 to 128",
		"'s', NULL":                      "body is NULL",
		"'s', repeat('a', 16777217)":     "body is 16777217 bytes",
		"'s', '', repeat('é', 129)":      "tenant is 258 bytes",
		"'s', '', '', repeat('a', 257)":  "order_key is 257 bytes",
		"'s', '', recipient => '[]'":     "recipient must",
		`'s', '', headers => '{"a": 1}'`: "headers must",

		`'s', '', headers => '{"a": ["b"]}'`:                               "headers must",
		`'s', '', headers => '{"a": "b"}', subject => repeat('a', 262143)`: "262145 bytes together",
		"'s', '', order_key => 'k', send_at => now()":                      "order_key cannot",
		"'s', '', send_at => 'infinity'":                                   "send_at infinity",
	} {
		wantRefusal(args, want)
	}
	check(t, enqueue("repeat('a', 128), '', repeat('a', 256), repeat('a', 256), subject => repeat('a', 262144)"))
	check(t, move(t, b, 3))
	wantRefusal("'s', 'four'", "limit of 3")
	check(t, enqueue("'s', 'two'"))
}

func (db database) senderRights(t *testing.T) {
	schema := db.schema(t)
	b := openBox(t, open(t, db.url, schema))
	schema += "_outbox"
	role, asRole := db.role(t)
	sender := connect(t, asRole)
	db.exec(t, "GRANT USAGE ON SCHEMA "+schema+" TO "+role)
	wantError(t, addTx(t, sender, b, "refused"), dlq.ErrConfigInvalid, "grant it EXECUTE")
	for _, function := range []string{"enqueue", "enqueue_bytes"} {
		if _, err := sender.pool.Exec(t.Context(), "SELECT "+schema+"."+function+"('s', '')"); err == nil {
			t.Errorf("anyone may call %s", function)
		}
	}
	db.exec(t, "GRANT EXECUTE ON FUNCTION "+schema+".enqueue TO "+role)
	check(t, addTx(t, sender, b, "allowed"))
	sender.exec(t, "SELECT "+schema+".enqueue('other', '')")
	wantStored(t, b, "allowed")
}

func (db database) anotherDatabase(t *testing.T) {
	schema, name := db.schema(t), unique()
	b := openBox(t, open(t, db.url, schema))
	db.exec(t, "CREATE DATABASE "+name)
	t.Cleanup(func() { db.exec(t, "DROP DATABASE "+name+" WITH (FORCE)") })
	other := connect(t, db.edited(t, func(u *url.URL) { u.Path = "/" + name }))
	wantError(t, addTx(t, other, b, "lost"), dlq.ErrConfigInvalid, "not on the database of the outbox")
	theirs := openBox(t, open(t, other.url, schema))
	wantError(t, addTx(t, other, b, "lost"), dlq.ErrConfigInvalid, "not on the database of the outbox")
	wantStored(t, theirs)
}

// behindPooler includes pgx's default mode, whose prepared statements an old
// PgBouncer would mix up. Through database/sql, only the caller can turn those off.
func (db database) behindPooler(t *testing.T, pooler string) {
	b := openBox(t, open(t, pooler, db.schema(t)))
	var want []string
	for _, mode := range []string{"", "", "&default_query_exec_mode=simple_protocol", "&default_query_exec_mode=exec"} {
		check(t, addTx(t, connect(t, pooler+mode), b, "pgx\x00\xff"))
		std, err := sql.Open("pgx", pooler+cmp.Or(mode, "&default_query_exec_mode=exec"))
		check(t, err)
		tx, err := std.BeginTx(t.Context(), nil)
		check(t, err)
		check(t, b.Store.(pgdlq.TxOutbox).AddSQLTx(t.Context(), tx, arrival("sql\x00\xff")))
		check(t, tx.Commit())
		check(t, std.Close())
		want = append(want, "pgx\x00\xff", "sql\x00\xff")
	}
	wantStored(t, b, want...)
}
