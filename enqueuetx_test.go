package parsec_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/manual"
	"github.com/parsec/parsec/test/testserver"
)

func TestTransactions(t *testing.T) {
	server := testserver.Postgres(t)
	for name, pooled := range map[string]bool{"direct": false, "PgBouncer": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newTxDatabase(t, server.URL, pooled)
			a := db.start(t, "parsec")
			for name, test := range map[string]func(*testing.T, txWay){
				"commit and rollback": a.commitAndRollback, "savepoints": a.savepoints, "send time": a.sendTime,
				"order": a.order, "open transaction": a.openTransaction, "unique_for": a.uniqueFor,
			} {
				for _, way := range txWays() {
					t.Run(name+"/"+string(way), func(t *testing.T) { test(t, way) })
				}
			}
			t.Run("order after a quiet time", db.orderAfterQuiet)
			t.Run("refusals in Go", a.refusalsInGo)
			t.Run("refusals in SQL", a.refusalsInSQL)
			t.Run("another database", a.anotherDatabase)
			t.Run("a role that may only enqueue", a.senderRole)
			t.Run("the manual", a.manual)
			t.Run("capacity, and a sink that nobody serves", db.capacity)
			t.Run("operators", db.operators)
			t.Run("a role that may not create tables", db.roleWithoutCreate)
		})
	}
}

func (a *txApp) commitAndRollback(t *testing.T, way txWay) {
	m := sink.Message{
		ID: rand.Text(), Tenant: "cus_42", OrderKey: "order-88", Subject: "Paid", Body: []byte(`{"é": "\n"}`),
		Headers: map[string]string{"X-Kind": "paid"}, Recipient: map[string]string{"to": "kim"},
	}
	if way != viaEnqueue {
		m.Body = []byte("\x00\xff")
	}
	undone, kept := a.begin(t, way), a.begin(t, way)
	undone.add(sink.Message{Body: []byte("undone")})
	equal(t, "the id", kept.add(m), m.ID)
	made := kept.add(sink.Message{Tenant: m.Tenant, OrderKey: m.OrderKey, Body: []byte("no id")})
	a.wantSent(t)
	undone.rollback()
	kept.commit()
	if got := a.wantSent(t, string(m.Body), "no id"); !reflect.DeepEqual(got[0], m) || got[1].ID != made || made == "" {
		t.Errorf("got %+v, want %+v and then the id %q", got, m, made)
	}
}

func (a *txApp) savepoints(t *testing.T, way txWay) {
	tx := a.begin(t, way)
	tx.add(keyed("before"))
	tx.exec("SAVEPOINT undone")
	tx.add(keyed("undone"))
	tx.exec("ROLLBACK TO undone; SAVEPOINT kept")
	tx.add(keyed("kept"))
	tx.exec("RELEASE kept")
	tx.commit()
	a.wantSent(t, "before", "kept")
}

func (a *txApp) sendTime(t *testing.T, way txWay) {
	tx, soon := a.begin(t, way), time.Now().Add(400*time.Millisecond)
	must(tx.enqueue("orders", sink.Message{Body: []byte("past")}, time.Now().AddDate(-1, 0, 0)))
	tx.commit()
	a.wantSent(t, "past")
	tx = a.begin(t, way)
	must(tx.enqueue("orders", sink.Message{Body: []byte("soon")}, soon))
	tx.commit()
	a.wantSent(t, "soon")
	// Parsec follows the store's clock to within 50 ms.
	if early := time.Until(soon); early > 50*time.Millisecond {
		t.Errorf("the message was sent %s early", early)
	}
}

// order has another process enqueue at once after each commit, which is nearly always before the next poll.
func (a *txApp) order(t *testing.T, way txWay) {
	var want []string
	for i := range 5 {
		first, second := fmt.Sprint("committed ", i), fmt.Sprint("enqueued ", i)
		tx := a.begin(t, way)
		tx.add(keyed(first))
		tx.commit()
		must(a.producer.Enqueue(t.Context(), "orders", keyed(second)))
		want = append(want, first, second)
	}
	a.wantSent(t, want...)
}

func (a *txApp) openTransaction(t *testing.T, way txWay) {
	slow, quick := a.begin(t, way), a.begin(t, way)
	slow.add(keyed("slow"))
	quick.add(keyed("quick"))
	quick.commit()
	must(a.producer.Enqueue(t.Context(), "orders", keyed("plain")))
	a.wantSent(t, "quick", "plain")
	slow.commit()
	a.wantSent(t, "slow")
}

func (a *txApp) uniqueFor(t *testing.T, way txWay) {
	m := sink.Message{ID: rand.Text(), Body: []byte("once")}
	undone, first, second := a.begin(t, way), a.begin(t, way), a.begin(t, way)
	for _, tx := range []*txn{undone, first, second} {
		tx.add(m) // none waits for another
	}
	undone.rollback()
	first.commit()
	second.commit()
	a.wantSent(t, "once")

	late := a.begin(t, way)
	late.add(m)
	late.commit()
	equal(t, "a later Enqueue", must(a.producer.Enqueue(t.Context(), "orders", m)).Outcome, dlq.Duplicate)
	a.wantSent(t)
}

// orderAfterQuiet has a process enqueue just after it found no committed message, and with no worker to move one.
func (db *txDatabase) orderAfterQuiet(t *testing.T) {
	a, opts := &txApp{txDatabase: db}, guarded(parsec.SinkOptions{})
	opts.DLQURL, opts.NoWorkers = db.url+"&schema="+sqlName(), true
	a.producer = open(t, opts, a)
	must(a.producer.Enqueue(t.Context(), "orders", keyed("first")))
	tx := a.begin(t, viaPgx)
	tx.add(keyed("second"))
	tx.commit()
	must(a.producer.Enqueue(t.Context(), "orders", keyed("third")))
	opts.NoWorkers = false
	a.worker = open(t, opts, a)
	a.wantSent(t, "first", "second", "third")
}

type badMessage struct {
	m             sink.Message
	at            time.Time
	inGo, fromSQL string
}

func badMessages() []badMessage {
	long := strings.Repeat("a", 257)
	return []badMessage{
		{m: sink.Message{Body: make([]byte, txMaxBody+1)}, inGo: "body", fromSQL: "body"},
		{m: sink.Message{Tenant: long}, inGo: "tenant", fromSQL: "tenant"},
		{m: sink.Message{OrderKey: long}, inGo: "order key", fromSQL: "order_key"},
		{m: keyed(""), at: time.Now().Add(time.Hour), inGo: "send time", fromSQL: "send_at"},
		{at: time.Now().AddDate(11, 0, 0), inGo: "ten years", fromSQL: "send_at"},
	}
}

func (a *txApp) refusalsInGo(t *testing.T) {
	for _, way := range []txWay{viaPgx, viaDatabaseSQL} {
		tx := a.begin(t, way)
		_, err := tx.enqueue("nowhere", sink.Message{}, time.Time{})
		refused(t, err, parsec.ErrSinkUnavailable, "nowhere")
		for _, bad := range badMessages() {
			if _, err := tx.enqueue("orders", bad.m, bad.at); err == nil || !strings.Contains(err.Error(), bad.inGo) {
				t.Errorf("%s: got %v, want an error that mentions %q", way, err, bad.inGo)
			}
		}
		elsewhere := a.beginWith(t, way, open(t, parsec.Options{}, a))
		_, err = elsewhere.enqueue("orders", sink.Message{}, time.Time{})
		refused(t, err, dlq.ErrConfigInvalid, "not on Postgres")

		tx.add(keyed("still usable"))
		tx.commit()
		a.wantSent(t, "still usable")
	}
}

func (a *txApp) refusalsInSQL(t *testing.T) {
	for _, bad := range badMessages() {
		tx := a.begin(t, viaEnqueueBytes)
		if _, err := tx.enqueue("orders", bad.m, bad.at); err == nil || !strings.Contains(err.Error(), bad.fromSQL) {
			t.Errorf("got %v, want an error that names %s", err, bad.fromSQL)
		}
		tx.rollback()
	}
}

func (a *txApp) anotherDatabase(t *testing.T) {
	other := newTxDatabase(t, a.direct, a.pooled)
	for _, way := range []txWay{viaPgx, viaDatabaseSQL} {
		_, err := other.beginWith(t, way, a.producer).enqueue("orders", sink.Message{}, time.Time{})
		refused(t, err, dlq.ErrConfigInvalid, "not on the database of the outbox")
	}
}

func (a *txApp) senderRole(t *testing.T) {
	role, asRole := a.role(t)
	a.exec(t, "GRANT USAGE ON SCHEMA parsec_outbox TO "+role)
	for _, way := range txWays() {
		tx := asRole.beginWith(t, way, a.producer)
		if _, err := tx.enqueue("orders", keyed("refused"), time.Time{}); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("%s with no grant gave %v", way, err)
		}
		tx.rollback()
	}
	a.exec(t, "GRANT EXECUTE ON FUNCTION parsec_outbox.enqueue, parsec_outbox.enqueue_bytes TO "+role)
	for _, way := range txWays() {
		tx := asRole.beginWith(t, way, a.producer)
		tx.add(keyed("allowed"))
		tx.commit()
		a.wantSent(t, "allowed")
	}
}

// manual runs the page's SQL as it stands, on a table such as the page describes.
func (a *txApp) manual(t *testing.T) {
	role, _ := a.role(t)
	a.exec(t, "CREATE TABLE orders (id bigint PRIMARY KEY, customer text, status text); INSERT INTO orders VALUES (88, 'cus_42', 'placed')")
	for _, sample := range manual.Checkout(".").Samples(t, "sql", "docs/transactions.md") {
		a.exec(t, strings.NewReplacer("'hooks'", "'orders'", "TO shop", "TO "+role).Replace(sample.Text))
	}
	a.exec(t, "UPDATE orders SET status = 'shipped'")
	got := a.wantSent(t, `{"id": 88, "status": "paid"}`, `{"id": 88, "status": "shipped", "customer": "cus_42"}`)
	equal(t, "the trigger's key", got[1].Tenant+" "+got[1].OrderKey, "cus_42 order-88")
}

func (db *txDatabase) capacity(t *testing.T) {
	const store = "small&capacity=1"
	small := *db
	small.schema = "small"
	producer := open(t, parsec.Options{DLQURL: db.url + "&schema=" + store, NoWorkers: true}, newReceiver("orders", nil))
	must(producer.Enqueue(t.Context(), "orders", keyed("first")))
	_, err := producer.Enqueue(t.Context(), "orders", keyed("refused"))
	refused(t, err, dlq.ErrOverflow, "capacity")
	want := []string{"first"}
	for _, way := range txWays() {
		tx := small.beginWith(t, way, producer)
		tx.add(keyed(string(way)))
		tx.commit()
		want = append(want, string(way))
	}
	a := db.start(t, store)
	a.wantSent(t, want...)

	db.exec(t, "SELECT small_outbox.enqueue('ordres', '')")
	equal(t, "waiting for the unknown sink", statusOf(t, a.worker, "ordres").OutboxCount, 1)
	wantWarning(t, a.worker, `"ordres", which no running process serves`)
}

// operators has no worker, so each action must itself take in what was committed.
func (db *txDatabase) operators(t *testing.T) {
	p := open(t, parsec.Options{DLQURL: db.url + "&schema=idle", NoWorkers: true}, newReceiver("orders", nil))
	commit := func(id string) string {
		db.exec(t, "SELECT idle_outbox.enqueue('orders', '', tenant => '"+id+"', message_id => '"+id+"')")
		return id
	}
	equal(t, "found", len(must(p.Find(t.Context(), commit("sought"))).Matches), 1)
	equal(t, "cancelled", must(p.Outbox().Cancel(t.Context(), []string{commit("unwanted")})).Cancelled, 1)
	equal(t, "erased", must(p.Erase(t.Context(), outbox.EraseOptions{Tenant: commit("gone")})).Outbox, 1)
	equal(t, "listed", must(p.Outbox().Count(t.Context(), "orders", dlq.Filter{Tenant: commit("listed")})), 1)
	commit("saved")
	equal(t, "backed up, with the sought and the listed", must(p.Backup(t.Context(), io.Discard, parsec.BackupOptions{})).Outbox, 3)
}

// roleWithoutCreate meets a database that has the DLQ's tables and not yet the outbox's.
func (db *txDatabase) roleWithoutCreate(t *testing.T) {
	script := must(pgdlq.SQL("older"))
	role, asRole := db.role(t)
	db.exec(t, script)
	db.exec(t, "GRANT USAGE ON SCHEMA older, older_outbox TO "+role+
		"; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA older TO "+role+"; DROP SCHEMA older_outbox CASCADE")
	r := newReceiver("orders", sink.Terminal(errDown))
	p := open(t, parsec.Options{DLQURL: asRole.url + "&schema=older"}, r)
	equal(t, "PublishOrSink", must(p.PublishOrSink(t.Context(), "orders", sink.Message{})).Outcome, dlq.DeadLettered)
	equal(t, "dead letters", len(items(t, p.DLQ())), 1)
	_, err := p.Enqueue(t.Context(), "orders", sink.Message{})
	refused(t, err, dlq.ErrConfigInvalid, "parsec dlq schema")
	for _, way := range []txWay{viaPgx, viaDatabaseSQL} {
		tx := asRole.beginWith(t, way, p)
		_, err = tx.enqueue("orders", sink.Message{}, time.Time{})
		refused(t, err, dlq.ErrConfigInvalid, "parsec dlq schema")
		tx.commit()
	}
	wantWarning(t, p, "parsec dlq schema")

	r.set(nil)
	db.exec(t, script)
	db.exec(t, "GRANT USAGE ON SCHEMA older_outbox TO "+role+"; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA older_outbox TO "+role)
	must(p.Enqueue(t.Context(), "orders", sink.Message{}))
	pollUntil(t, "the message is sent with no restart", func() bool { return r.attempts() == 2 })
}

func wantWarning(t *testing.T, p *parsec.Parsec, words string) {
	t.Helper()
	if warnings := must(p.Status(t.Context())).Warnings; !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, words) }) {
		t.Errorf("status warns %q, and not of %q", warnings, words)
	}
}

func keyed(body string) sink.Message { return sink.Message{OrderKey: "order-1", Body: []byte(body)} }
