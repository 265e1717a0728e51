package main

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/test/testserver"
)

func startPostgres(s *scope) backend { return postgresAt(s, testserver.OwnPostgres(s).URL) }

// postgresAt makes each place a new database. Dropping one forces a
// checkpoint, so no run pays for the writes of the run before it.
func postgresAt(s *scope, server string) backend {
	admin := dialPostgres(s, server, 1)
	return func(s *scope) place {
		name := "bench_" + strings.ToLower(rand.Text())
		must(admin.Exec(s.ctx, "CREATE DATABASE "+name))
		s.Cleanup(func() { _, _ = admin.Exec(context.WithoutCancel(s.ctx), "DROP DATABASE "+name+" WITH (FORCE)") })
		address := must(url.Parse(server))
		address.Path = "/" + name
		return postgresPlace{s.ctx, address.String(), dialPostgres(s, address.String(), 1)}
	}
}

// dialPostgres returns a pool whose connections are already open.
func dialPostgres(s *scope, url string, connections int) *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = int32(connections)
	pool := must(pgxpool.NewWithConfig(s.ctx, config))
	s.Cleanup(pool.Close)
	held := make([]*pgxpool.Conn, connections)
	defer func() {
		for _, conn := range held {
			if conn != nil {
				conn.Release()
			}
		}
	}()
	share(connections, 4, func(i int) { held[i] = must(pool.Acquire(s.ctx)) })
	return pool
}

// number runs a query whose answer is one integer.
func number(ctx context.Context, pool *pgxpool.Pool, query string, args ...any) (n int) {
	check(pool.QueryRow(ctx, query, args...).Scan(&n))
	return n
}

type postgresPlace struct {
	ctx     context.Context
	address string
	pool    *pgxpool.Pool
}

func (p postgresPlace) url() string { return p.address }
func (p postgresPlace) analyze()    { must(p.pool.Exec(p.ctx, "ANALYZE")) }

func (p postgresPlace) open(s *scope) stores {
	return withOutbox(s, must(pgdlq.OpenURL(s.ctx, p.address)))
}

func (p postgresPlace) bytes() int64 {
	return int64(number(p.ctx, p.pool, "SELECT pg_database_size(current_database())"))
}

func (p postgresPlace) plain(s *scope, goroutines int) plain {
	must(p.pool.Exec(s.ctx, "CREATE TABLE plain (id bigserial PRIMARY KEY, body bytea)"))
	return &plainTable{ctx: s.ctx, pool: dialPostgres(s, p.address, goroutines)}
}

// plainTable keeps each body in a row with only a primary key beside it.
type plainTable struct {
	ctx   context.Context
	pool  *pgxpool.Pool
	taken int64
}

func (p *plainTable) write(bodies [][]byte) {
	if len(bodies) == 1 {
		must(p.pool.Exec(p.ctx, "INSERT INTO plain (body) VALUES ($1)", bodies[0]))
		return
	}
	must(p.pool.Exec(p.ctx, "INSERT INTO plain (body) SELECT unnest($1::bytea[])", bodies))
}

func (p *plainTable) count() int { return number(p.ctx, p.pool, "SELECT count(*) FROM plain") }

func (p *plainTable) newest(n int, each func([]byte)) {
	p.read(each, "SELECT id, body FROM plain ORDER BY id DESC LIMIT $1", n)
}

func (p *plainTable) take(n int, each func([]byte)) int {
	last := p.read(each, "SELECT id, body FROM plain WHERE id > $1 ORDER BY id LIMIT $2", p.taken, n)
	deleted := must(p.pool.Exec(p.ctx, "DELETE FROM plain WHERE id > $1 AND id <= $2", p.taken, last))
	p.taken = max(p.taken, last)
	return int(deleted.RowsAffected())
}

// read returns the last row's id.
func (p *plainTable) read(each func([]byte), query string, args ...any) (id int64) {
	var body pgtype.DriverBytes
	must(pgx.ForEachRow(must(p.pool.Query(p.ctx, query, args...)), []any{&id, &body}, func() error {
		each(body)
		return nil
	}))
	return id
}
