package pgdlq_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

func TestFailover(t *testing.T) {
	db := connect(t, testserver.OwnPostgres(t, "-c", "fsync=off").URL)
	t.Run("stale sessions", db.staleSessions)
	t.Run("read-only server", db.readOnlyServer)
	t.Run("absent standby", db.outboxWithoutStandby)
	t.Run("no TLS", func(t *testing.T) {
		_, err := pgdlq.OpenURL(t.Context(), strings.Replace(db.url, "sslmode=disable", "sslmode=require", 1))
		wantError(t, err, dlq.ErrUnavailable, "lower sslmode")
	})
}

// A server that loses the end of its log gives those transactions' ids out again.
func TestArrivalAfterLostTransactions(t *testing.T) {
	server := testserver.OwnPostgres(t, "-c", "fsync=off", "-c", "wal_writer_delay=10s")
	db := connect(t, server.URL)
	useIDs := func(n int) {
		for range n {
			db.exec(t, "SELECT pg_current_xact_id()")
		}
	}
	for name, crash := range map[string]func(){
		"the server is replaced": server.Restart,
		"a connection's process dies": func() {
			var pid int
			check(t, db.pool.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
			backend, err := os.FindProcess(pid)
			check(t, err)
			other := connect(t, server.URL)
			conn, err := other.pool.Acquire(t.Context())
			check(t, err)
			defer conn.Release()
			check(t, backend.Kill())
			eventually(t, "the server drops every connection", func() bool { return conn.Ping(t.Context()) != nil })
		},
	} {
		b := openBox(t, open(t, db.url, db.schema(t)))
		useIDs(10)
		moveAll(t, b)
		crash()
		db.pool.Reset()
		eventually(t, "the server is back", func() bool { return db.pool.Ping(t.Context()) == nil })
		check(t, addTx(t, db, b, name))
		useIDs(20)
		wantStored(t, b, name)
	}
}

func (db database) staleSessions(t *testing.T) {
	own := connect(t, db.url+"&pool_max_conns=3")
	store, err := pgdlq.New(t.Context(), own.pool, pgdlq.WithSchema(db.schema(t)))
	check(t, err)
	b := openBox(t, store)
	for name, call := range map[string]func(){
		"Add":         func() { add(t, store, 1) },
		"Put":         func() { b.put(message("a", "")) },
		"outbox Stat": func() { b.count() },
		"DLQ Stat": func() {
			_, err := store.Stat(t.Context(), "")
			check(t, err)
		},
	} {
		eachConn := func(sql string) (values []string) {
			conns := make([]*pgxpool.Conn, 3)
			for i := range conns {
				var value string
				conns[i], err = own.pool.Acquire(t.Context())
				check(t, err)
				check(t, conns[i].QueryRow(t.Context(), sql).Scan(&value))
				values = append(values, value)
			}
			for _, conn := range conns {
				conn.Release()
			}
			return values
		}
		eachConn("SELECT set_config('default_transaction_read_only', 'on', false)")
		call()
		if got := strings.Join(eachConn("SHOW transaction_read_only"), " "); got != "off off off" {
			t.Errorf("after %s, the sessions' read-only settings are %s", name, got)
		}
	}
}

func (db database) readOnlyServer(t *testing.T) {
	schema := db.schema(t)
	role, asRole := db.role(t)
	db.exec(t, "GRANT CREATE ON DATABASE postgres TO "+role)
	own := connect(t, asRole)
	store, err := pgdlq.New(t.Context(), own.pool, pgdlq.WithSchema(schema))
	check(t, err)
	b := openBox(t, store)
	add(t, store, 1)
	b.put(message("a", ""))

	db.exec(t, "ALTER ROLE "+role+" SET default_transaction_read_only = on")
	own.pool.Reset()
	_, err = store.Add(t.Context(), batch(1, nil))
	wantError(t, err, dlq.ErrUnavailable, "connect to the primary")
	_, err = b.Put(t.Context(), b.request(message("a", "")))
	wantError(t, err, dlq.ErrUnavailable, "connect to the primary")
	_, err = store.Stat(t.Context(), "")
	wantError(t, err, dlq.ErrUnavailable, "read-only")
	_, err = b.Stat(t.Context())
	wantError(t, err, dlq.ErrUnavailable, "read-only")

	operator := open(t, asRole, schema, pgdlq.MustExist())
	stats, err := operator.Stat(t.Context(), "")
	check(t, err)
	if len(stats.Sinks) != 1 || !strings.Contains(stats.Warnings[0], "read-only") || openBox(t, operator).count() != 1 {
		t.Errorf("an operator sees %+v", stats)
	}

	db.exec(t, "ALTER ROLE "+role+" RESET ALL")
	add(t, store, 1)
	b.put(message("a", ""))
}

// Postgres ends a commit's wait for its standby at statement_timeout, with only a warning.
func (db database) outboxWithoutStandby(t *testing.T) {
	schema := db.schema(t)
	patient := openBox(t, open(t, db.url, schema))
	patient.put(message("a", ""))
	settle := removal(patient.take(1, queue{tenant: "a"}))
	b := openBox(t, open(t, db.url+"&options=-c%20statement_timeout%3D300", schema))
	requireStandby := func(name string) {
		db.exec(t, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'")
		db.exec(t, "SELECT pg_reload_conf()")
	}
	requireStandby("absent")
	defer requireStandby("")
	eventually(t, "a Put that no standby has fails", func() bool {
		_, err := b.Put(t.Context(), b.request(message("b", "")))
		return err != nil
	})
	put := b.request(message("b", ""))
	for range 2 { // the second try finds the work done, and must still fail
		_, err := b.Put(t.Context(), put)
		wantError(t, err, dlq.ErrUnavailable, "statement")
		_, err = b.Settle(t.Context(), settle)
		wantError(t, err, dlq.ErrUnavailable, "statement")
		_, err = b.Sync(t.Context(), outbox.SyncRequest{Writes: []outbox.Write{{Entry: outbox.Entry{Name: "pause"}}}})
		wantError(t, err, dlq.ErrUnavailable, "statement")
	}
	requireStandby("")
	eventually(t, "the Put is confirmed", func() bool {
		_, err := b.Put(t.Context(), put)
		return err == nil
	})
}

// TestTLSErrors connects to a listener that takes a Postgres client only as far as the handshake.
func TestTLSErrors(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	web.Close()
	root := filepath.Join(t.TempDir(), "root.pem")
	check(t, os.WriteFile(root, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o600))
	config := &tls.Config{Certificates: web.TLS.Certificates, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(), MaxVersion: tls.VersionTLS13}

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer listener.Close()
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.CopyN(io.Discard, conn, 8)
			_, _ = conn.Write([]byte("S"))
			_ = tls.Server(conn, config).HandshakeContext(t.Context())
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	})
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	for address, want := range map[string]string{
		"127.0.0.1:" + port + "/db?sslmode=verify-full":                     "set sslrootcert",
		"localhost:" + port + "/db?sslmode=verify-full&sslrootcert=" + root: "sslmode=verify-ca",
		"127.0.0.1:" + port + "/db?sslmode=verify-full&sslrootcert=" + root: "set sslcert and sslkey",
	} {
		_, err := pgdlq.OpenURL(t.Context(), "postgres://u@"+address)
		wantError(t, err, dlq.ErrUnavailable, want)
	}
}
