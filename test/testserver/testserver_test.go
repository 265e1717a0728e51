//go:build unix

package testserver

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/redis/go-redis/v9"
)

// query returns the first value of the last statement's result.
func query(t *testing.T, s *Server, sql string) string {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), s.URL)
	must(t, err)
	defer conn.Close(t.Context())
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	must(t, err)
	return string(results[len(results)-1].Rows[0][0])
}

func TestSharedServersAnswer(t *testing.T) {
	t.Parallel()
	rds, pg := Redis(t), Postgres(t)
	options, err := redis.ParseURL(rds.URL)
	must(t, err)
	client := redis.NewClient(options)
	defer client.Close()
	must(t, client.Ping(t.Context()).Err())
	if got := query(t, pg, "SELECT 6 * 7"); got != "42" {
		t.Errorf("Postgres answered %q", got)
	}
	if os.Getenv(wayVariable) == "container" && (rds.PID() != 0 || pg.PID() != 0) {
		t.Error("asked for containers, got local programs")
	}
}

func TestRedisKeepsItsDataAcrossAKill(t *testing.T) {
	t.Parallel()
	s := OwnRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	s.tell("SET", "k", "kept")
	pid := s.PID()
	s.Kill()
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) || s.PID() != 0 {
		t.Fatalf("after Kill: probing pid %d gave %v, and PID() is %d", pid, err, s.PID())
	}
	s.Restart()
	if got := ask(t.Context(), s, redis.NewStringCmd(t.Context(), "GET", "k")); got.Val() != "kept" {
		t.Fatal(got)
	}
}

func TestRedisTLSIsTrustedThroughItsCAFile(t *testing.T) {
	t.Parallel()
	s := RedisTLS(t)
	authority, err := os.ReadFile(s.CAFile)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	must(t, pingRedis(t.Context(), &tls.Dialer{Config: &tls.Config{RootCAs: roots}}, s.Addr))
}

func TestPostgresKeepsItsDataAcrossAKill(t *testing.T) {
	t.Parallel()
	s := OwnPostgres(t)
	if got := query(t, s, "CREATE TABLE t AS SELECT 'kept' AS v; SHOW fsync"); got != "on" {
		t.Errorf("fsync is %s", got)
	}
	s.Kill()
	s.Restart()
	if got := query(t, PgBouncer(t, s), "SELECT v FROM t"); got != "kept" {
		t.Errorf("read %q through PgBouncer", got)
	}
}

func TestFailoverMovesTheDataToAnotherMaster(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *Group{
		"sentinel": func(t *testing.T) *Group { return RedisSentinel(t) },
		"cluster":  func(t *testing.T) *Group { return RedisCluster(t, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := start(t)
			client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: g.Addrs, MasterName: g.MasterName})
			must(t, client.Set(t.Context(), "k", "kept", 0).Err())
			must(t, client.Close())
			// Twice, to show that the victim comes back fit to take over.
			for range 2 {
				before := g.Master()
				await(t, "the key to be replicated", func(ctx context.Context) error {
					var copies int64
					for _, node := range g.Nodes {
						copies += ask(ctx, node, redis.NewIntCmd(ctx, "DBSIZE")).Val()
					}
					if copies != 2 {
						return fmt.Errorf("%d copies", copies)
					}
					return nil
				})
				g.Failover()
				after := g.Master()
				got := ask(t.Context(), after, redis.NewStringCmd(t.Context(), "GET", "k"))
				if after == before || got.Val() != "kept" {
					t.Fatalf("master went from %s to %s, which says %v", before.Addr, after.Addr, got)
				}
			}
		})
	}
}

func TestServersDieWithTheirProgram(t *testing.T) {
	const asChild = "PARSEC_TEST_ABANDON"
	if os.Getenv(asChild) != "" {
		s := OwnRedis(t)
		fmt.Println(s.Addr, s.dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	t.Parallel()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), asChild+"=1")
	_, err := child.StdinPipe()
	must(t, err)
	stdout, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	addr, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
	must(t, pingRedis(t.Context(), &net.Dialer{}, addr))

	must(t, child.Process.Kill())
	_ = child.Wait()
	await(t, "the server and its directory to go", func(ctx context.Context) error {
		if _, err := os.Stat(dir); err == nil || pingRedis(ctx, &net.Dialer{}, addr) == nil {
			return errors.New("still there")
		}
		return nil
	})
}

func TestAGivenURLComesFirst(t *testing.T) {
	own := OwnRedis(t)
	t.Setenv("PARSEC_TEST_REDIS_URL", own.URL)
	t.Setenv(wayVariable, "")
	if got := Redis(t); got.URL != own.URL || got.Addr != own.Addr {
		t.Errorf("got %s at %s, want %s", got.URL, got.Addr, own.URL)
	}
	t.Setenv(wayVariable, "local")
	if got := Redis(t); got.URL == own.URL {
		t.Error("forcing a local program still gave the URL")
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	for _, c := range []struct {
		way, url string
		use      func(TB)
		want     string
	}{
		{"podman", "", func(tb TB) { Redis(tb) }, "use url, local or container"},
		{"url", "", func(tb TB) { Redis(tb) }, "PARSEC_TEST_REDIS_URL must hold a URL"},
		{"url", "redis://127.0.0.1:1", func(tb TB) { Redis(tb).Kill() }, "not this test's to kill"},
		{"", "", func(tb TB) { OwnRedis(tb, "--no-such-setting", "1") }, "no-such-setting"},
		{"", "", func(tb TB) { newLocal(tb, "no-such-server") }, "no-such-server is not installed"},
	} {
		t.Setenv(wayVariable, c.way)
		t.Setenv("PARSEC_TEST_REDIS_URL", c.url)
		tb, done := &failureRecorder{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			c.use(tb)
		}()
		<-done
		if !strings.Contains(tb.failure, c.want) {
			t.Errorf("failed with %q, want it to contain %q", tb.failure, c.want)
		}
	}
}

type failureRecorder struct {
	TB
	failure string
}

func (r *failureRecorder) Fatalf(format string, args ...any) {
	r.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}
