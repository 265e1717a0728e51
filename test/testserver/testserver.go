// Package testserver starts real Redis, Postgres and PgBouncer servers on
// loopback for tests, benchmarks and fault runs, and stops them afterwards,
// even when the calling program is killed.
//
// [Redis] and [Postgres] use the first of these ways that is available:
//
//	url        the server at PARSEC_TEST_REDIS_URL or PARSEC_TEST_POSTGRES_URL
//	local      the server program installed on this machine
//	container  PARSEC_TEST_REDIS_IMAGE or PARSEC_TEST_POSTGRES_IMAGE, by default
//	           the official image, run by testcontainers
//
// PARSEC_TEST_SERVERS, set to one of the three names, forces that way. Every
// other function always runs local programs. A server that cannot be had fails
// the test: nothing is skipped.
package testserver

import (
	"context"
	"fmt"
	"os"
	"time"
)

// TB is the part of testing.TB that servers need, so that a main program can
// supply its own. Fatalf must not return.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

const (
	wayVariable = "PARSEC_TEST_SERVERS"
	installHint = "run scripts/install-test-servers.sh, as `make test` does"

	// patience bounds every wait. Only a broken server should reach it, not a
	// busy machine.
	patience = 2 * time.Minute
)

// Redis returns a Redis that others may be using too: keep to a unique key
// prefix, and neither flush, reconfigure nor kill it.
func Redis(tb TB) *Server {
	tb.Helper()
	return ways{
		urlVariable: "PARSEC_TEST_REDIS_URL",
		program:     "redis-server",
		local:       func() *Server { return OwnRedis(tb) },
		container:   func() (*Server, error) { return redisContainer(tb) },
	}.first(tb)
}

// Postgres returns a Postgres that others may be using too: keep to a unique
// schema, and neither reconfigure nor kill it. It may run without fsync, so
// measure speed on [OwnPostgres].
func Postgres(tb TB) *Server {
	tb.Helper()
	return ways{
		urlVariable: "PARSEC_TEST_POSTGRES_URL",
		program:     "initdb",
		local:       func() *Server { return OwnPostgres(tb, "-c", "fsync=off") },
		container:   func() (*Server, error) { return postgresContainer(tb) },
	}.first(tb)
}

// ways holds the three ways to get one kind of server.
type ways struct {
	urlVariable string
	program     string
	local       func() *Server
	container   func() (*Server, error)
}

func (w ways) first(tb TB) *Server {
	tb.Helper()
	way, given := os.Getenv(wayVariable), os.Getenv(w.urlVariable)
	_, missing := findProgram(w.program)
	switch {
	case way == "url", way == "" && given != "":
		return givenServer(tb, w.urlVariable, given)
	case way == "local", way == "" && missing == nil:
		return w.local()
	case way != "container" && way != "":
		tb.Fatalf("testserver: %s is %q: use url, local or container", wayVariable, way)
	}
	s, err := w.container()
	if err != nil {
		tb.Fatalf("testserver: %v\nStart a Docker engine, set %s, or %s.", err, w.urlVariable, installHint)
	}
	return s
}

func must(tb TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("testserver: %v", err)
	}
}

// await polls check until it returns nil.
func await(tb TB, what string, check func(context.Context) error) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for err := check(ctx); err != nil; err = check(ctx) {
		select {
		case <-ctx.Done():
			must(tb, fmt.Errorf("waited %v for %s: %w", patience, what, err))
		case <-time.After(20 * time.Millisecond):
		}
	}
}
