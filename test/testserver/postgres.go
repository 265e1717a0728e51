package testserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// OwnPostgres starts a private Postgres of default durability, with extra
// arguments such as "-c", "max_connections=20". It checks passwords; the user
// in its URL is a superuser.
func OwnPostgres(tb TB, args ...string) *Server {
	tb.Helper()
	s := newLocal(tb, "initdb")
	password := rand.Text()
	s.runPostgresTool("initdb", "--no-sync", "--encoding=UTF8", "--no-locale",
		"--auth=scram-sha-256", "--username=postgres", "--pwfile="+s.writeFile("password", password))
	s.startPostgres(password, args)
	return s
}

// dataDir is a Postgres server's data directory, within its own.
const dataDir = "data"

// postgresProgram returns the path of another program of the server's version.
func (s *Server) postgresProgram(name string) string {
	s.tb.Helper()
	installed, err := filepath.EvalSymlinks(s.argv[0])
	must(s.tb, err)
	return filepath.Join(filepath.Dir(installed), name)
}

// runPostgresTool runs a program on the server's data directory.
func (s *Server) runPostgresTool(name string, args ...string) {
	s.tb.Helper()
	cmd, err := unprivileged(s.dir, append([]string{s.postgresProgram(name), "--pgdata=" + dataDir}, args...)...)
	must(s.tb, err)
	if output, err := cmd.CombinedOutput(); err != nil {
		s.tb.Fatalf("testserver: %s: %v\n%s", name, err, output)
	}
}

func (s *Server) startPostgres(password string, args []string) {
	s.tb.Helper()
	s.argv[0] = s.postgresProgram("postgres")
	s.stop = syscall.SIGQUIT // SIGKILL would leave its shared memory behind.
	s.speakPostgres("postgres", password, "postgres")
	s.start(append([]string{
		"-D", dataDir, "-h", loopback, "-p", s.port, "-c", "unix_socket_directories=", "-c", "max_connections=300",
	}, args...)...)
}

// PgBouncer starts a pooler in transaction mode in front of pg.
func PgBouncer(tb TB, pg *Server) *Server {
	tb.Helper()
	target, err := pgconn.ParseConfig(pg.URL)
	must(tb, err)
	s := newLocal(tb, "pgbouncer")
	quote := func(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }
	users := s.writeFile("users.txt", quote(target.User)+" "+quote(target.Password)+"\n")
	s.speakPostgres(target.User, target.Password, target.Database)
	s.start(s.writeFile("pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=%s port=%d
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
max_client_conn = 500
server_login_retry = 1
`, target.Host, target.Port, loopback, s.port, users)))
	return s
}

func (s *Server) speakPostgres(user, password, database string) {
	dsn := (&url.URL{
		Scheme: "postgres", User: url.UserPassword(user, password),
		Host: s.Addr, Path: "/" + database, RawQuery: "sslmode=disable",
	}).String()
	s.URL = dsn
	s.ready = func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, dsn)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		return conn.Ping(ctx)
	}
}
