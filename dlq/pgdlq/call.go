package pgdlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// callLimit bounds a call whose context has no deadline.
const callLimit = 30 * time.Second

// arg is a statement's parameter. Naming its type saves asking the server, which
// would take a second round trip that PgBouncer may send elsewhere.
type arg struct {
	oid   uint32
	value any
}

func encode(types *pgtype.Map, args []arg) (oids []uint32, values [][]byte, err error) {
	oids, values = make([]uint32, len(args)), make([][]byte, len(args))
	buf := make([]byte, 0, 1024)
	for i, a := range args {
		oids[i] = a.oid
		if bodies, ok := a.value.(pgtype.FlatArray[[]byte]); ok { // growing by steps would copy them many times
			size := 32
			for _, body := range bodies {
				size += 4 + len(body)
			}
			buf = slices.Grow(buf, size)
		}
		if values[i], err = types.Encode(a.oid, pgtype.BinaryFormatCode, a.value, buf); err != nil {
			return nil, nil, err
		}
		if values[i] != nil {
			buf = values[i][len(values[i]):]
		}
	}
	return oids, values, nil
}

// withConn runs use on a pooled connection. All calls are safe to repeat, so it
// does that when the connection was at fault. A server's restart breaks every
// idle connection, so after a broken one it tries the others, and then a new one.
// A failover can leave them all on a server that is now read-only, so after such
// an answer it drops them all, and tries a new one.
func (s *client) withConn(ctx context.Context, action string, use func(context.Context, *pgx.Conn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.closed.Load() {
		return s.errClosed()
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callLimit)
		defer cancel()
	}
	for retries, allowed, renewed := 0, 0, false; ; retries++ {
		broken := false
		conn, err := s.pool.Acquire(ctx)
		if err == nil {
			if err = pingIfMarked(ctx, conn.Conn()); err == nil {
				err = use(ctx, conn.Conn())
			}
			if broken = conn.Conn().IsClosed(); broken {
				// pgx closes it, but would keep its place in the pool for fifteen
				// seconds while it waits for a server that cannot hear.
				conn.Hijack()
			}
			conn.Release()
		}
		if err == nil {
			return nil
		}
		if retries == 0 {
			allowed = int(s.pool.Stat().IdleConns()) + 1
		}
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		if sqlState(err) == readOnlyTransaction && !renewed && !s.admitReadOnly && ctx.Err() == nil {
			s.pool.Reset()
			renewed = true
			continue
		}
		if !broken || ctx.Err() != nil || retries >= allowed {
			return s.failure(action, err)
		}
	}
}

// query runs one unnamed statement in one round trip, with binary values both
// ways, whatever query mode the pool has. It may call read more than once, so
// read must start afresh each time.
func (s *client) query(ctx context.Context, action, sql string, args []arg, read func(pgx.Rows, *pgtype.Map) error) error {
	return s.withConn(ctx, action, func(ctx context.Context, conn *pgx.Conn) error {
		oids, values, err := encode(conn.TypeMap(), args)
		if err != nil {
			return err
		}
		binary := []int16{pgtype.BinaryFormatCode}
		rows := pgx.RowsFromResultReader(conn.TypeMap(), conn.PgConn().ExecParams(ctx, sql, values, oids, binary, binary))
		err = read(rows, conn.TypeMap())
		rows.Close()
		if rows.Err() != nil {
			return rows.Err()
		}
		return err
	})
}

// queryRow is query for a statement that returns one row.
func (s *client) queryRow(ctx context.Context, action, sql string, args []arg, into ...any) error {
	return s.query(ctx, action, sql, args, func(rows pgx.Rows, _ *pgtype.Map) error { return scanFirst(rows, into) })
}

func scanFirst(rows pgx.Rows, into []any) error {
	if !rows.Next() {
		return pgx.ErrNoRows
	}
	return rows.Scan(into...)
}
