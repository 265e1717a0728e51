package parsec_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// txWay is a way to enqueue in a transaction.
type txWay string

const (
	viaPgx          txWay = "EnqueueTx"
	viaDatabaseSQL  txWay = "EnqueueSQLTx"
	viaEnqueue      txWay = "enqueue"
	viaEnqueueBytes txWay = "enqueue_bytes"

	txMaxBody = 1000
)

func txWays() []txWay { return []txWay{viaPgx, viaDatabaseSQL, viaEnqueue, viaEnqueueBytes} }

// txDatabase is a database as one role reaches it.
type txDatabase struct {
	// url is direct, or leads there through PgBouncer.
	direct, url string
	pooled      bool
	schema      string
	pool        *pgxpool.Pool
	std         *sql.DB
}

func sqlName() string { return "t" + strings.ToLower(rand.Text()[:12]) }

func newTxDatabase(t *testing.T, server string, pooled bool) *txDatabase {
	admin, name := connectTx(t, server, false), sqlName()
	admin.exec(t, "CREATE DATABASE "+name)
	t.Cleanup(func() { admin.exec(t, "DROP DATABASE "+name+" WITH (FORCE)") })
	u := must(url.Parse(server))
	u.Path = "/" + name
	return connectTx(t, u.String(), pooled)
}

func connectTx(t *testing.T, direct string, pooled bool) *txDatabase {
	db := &txDatabase{direct: direct, url: direct, pooled: pooled, schema: "parsec"}
	if !strings.Contains(direct, "?") {
		db.url += "?sslmode=prefer"
	}
	driverMode := ""
	if pooled {
		db.url, driverMode = testserver.PgBouncer(t, &testserver.Server{URL: direct}).URL, "&default_query_exec_mode=exec"
	}
	db.pool, db.std = must(pgxpool.New(t.Context(), db.url)), must(sql.Open("pgx", db.url+driverMode))
	t.Cleanup(func() {
		db.pool.Close()
		_ = db.std.Close()
	})
	return db
}

func (db *txDatabase) exec(t *testing.T, statements string) {
	t.Helper()
	if _, err := db.pool.Exec(context.Background(), statements); err != nil {
		t.Fatal(err)
	}
}

// role makes a role with no rights, and connects as it.
func (db *txDatabase) role(t *testing.T) (string, *txDatabase) {
	name, password := sqlName(), rand.Text()
	db.exec(t, "CREATE ROLE "+name+" LOGIN PASSWORD '"+password+"'")
	t.Cleanup(func() { db.exec(t, "DROP OWNED BY "+name+"; DROP ROLE "+name) })
	u := must(url.Parse(db.direct))
	u.User = url.UserPassword(name, password)
	return name, connectTx(t, u.String(), db.pooled)
}

// txn is an open transaction, with one way to enqueue in it.
type txn struct {
	t                *testing.T
	commit, rollback func()
	exec             func(statements string)
	enqueue          func(sinkName string, m sink.Message, at time.Time) (id string, err error)
}

func (tx *txn) add(m sink.Message) (id string) {
	tx.t.Helper()
	id, err := tx.enqueue("orders", m, time.Time{})
	if err != nil {
		tx.t.Fatal(err)
	}
	return id
}

func (db *txDatabase) beginWith(t *testing.T, way txWay, p *parsec.Parsec) *txn {
	ctx := t.Context()
	queued := func(result parsec.Result, err error) (string, error) {
		if err == nil {
			equal(t, "the outcome", result.Outcome, dlq.Queued)
		}
		return result.MessageID, err
	}
	if way == viaPgx {
		tx := must(db.pool.Begin(ctx))
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		return &txn{
			t: t, commit: func() { equal(t, "Commit", tx.Commit(ctx), nil) }, rollback: func() { equal(t, "Rollback", tx.Rollback(ctx), nil) },
			exec: func(statements string) { must(tx.Exec(ctx, statements)) },
			enqueue: func(sinkName string, m sink.Message, at time.Time) (string, error) {
				return queued(p.EnqueueTx(ctx, tx, sinkName, m, parsec.At(at)))
			},
		}
	}
	tx := must(db.std.BeginTx(ctx, nil))
	t.Cleanup(func() { _ = tx.Rollback() })
	return &txn{
		t: t, commit: func() { equal(t, "Commit", tx.Commit(), nil) }, rollback: func() { equal(t, "Rollback", tx.Rollback(), nil) },
		exec: func(statements string) { must(tx.ExecContext(ctx, statements)) },
		enqueue: func(sinkName string, m sink.Message, at time.Time) (id string, err error) {
			if way == viaDatabaseSQL {
				return queued(p.EnqueueSQLTx(ctx, tx, sinkName, m, parsec.At(at)))
			}
			body := "$2::bytea"
			if way == viaEnqueue {
				body = "convert_from($2::bytea, 'UTF8')"
			}
			err = tx.QueryRowContext(ctx, "SELECT "+db.schema+"_outbox."+string(way)+"($1, "+body+`, tenant => $3, order_key => $4,
				message_id => $5, subject => $6, recipient => nullif($7::jsonb, 'null'), headers => nullif($8::jsonb, 'null'), send_at => $9)`,
				sinkName, append([]byte{}, m.Body...), m.Tenant, m.OrderKey, m.ID, m.Subject,
				string(must(json.Marshal(m.Recipient))), string(must(json.Marshal(m.Headers))), sql.NullTime{Time: at, Valid: !at.IsZero()},
			).Scan(&id)
			return id, err
		},
	}
}

// txApp is a process that enqueues, another that sends, and their sink "orders".
type txApp struct {
	*txDatabase
	producer, worker *parsec.Parsec

	mu   sync.Mutex
	sent []sink.Message
}

// start opens the store in a schema, which further options of its URL may follow.
func (db *txDatabase) start(t *testing.T, schema string) *txApp {
	a := &txApp{txDatabase: db}
	opts := guarded(parsec.SinkOptions{UniqueFor: time.Hour})
	opts.DLQURL, opts.MaxBodyBytes, opts.StoreTimeout = db.url+"&schema="+schema, txMaxBody, time.Minute
	a.worker = open(t, opts, a)
	opts.NoWorkers = true
	a.producer = open(t, opts, a)
	return a
}

func (a *txApp) begin(t *testing.T, way txWay) *txn { return a.beginWith(t, way, a.producer) }

func (*txApp) Name() string { return "orders" }

func (a *txApp) Send(_ context.Context, m sink.Message) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sent = append(a.sent, m)
	return nil
}

// wantSent checks the bodies of all that is sent until the outbox is empty, and returns the messages.
func (a *txApp) wantSent(t *testing.T, bodies ...string) (sent []sink.Message) {
	t.Helper()
	// Status takes in what has been committed, so it comes second: the worker must do that by itself.
	pollUntil(t, fmt.Sprintf("%q are sent, and the outbox is empty", bodies), func() bool {
		a.mu.Lock()
		n := len(a.sent)
		a.mu.Unlock()
		return n >= len(bodies) && statusOf(t, a.worker, "orders").OutboxCount == 0
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	sent, a.sent = a.sent, nil
	if !slices.EqualFunc(sent, bodies, func(m sink.Message, body string) bool { return string(m.Body) == body }) {
		t.Fatalf("sent %q, want the bodies %q", sent, bodies)
	}
	return sent
}

func pollUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
