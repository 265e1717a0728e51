package pgdlq

import (
	"cmp"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/internal/errcode"
)

const (
	connectTimeout = 5 * time.Second
	// pingTimeout lets a call get past an idle connection that is half open.
	pingTimeout = 2 * time.Second
	// closeGrace is how long closing waits for calls in flight and for the server.
	closeGrace = time.Second
)

// pool is the connections that a store and its outbox share.
type pool struct {
	*pgxpool.Pool
	// cut closes every socket. It is nil if the pool is the caller's.
	cut   context.CancelFunc
	users atomic.Int32
}

func newPool(ctx context.Context, config *pgxpool.Config) (*pool, error) {
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	config.PingTimeout = cmp.Or(config.PingTimeout, pingTimeout)
	// The ping is left to withConn, which frees a dead connection's place at once.
	config.ShouldPing = func(_ context.Context, p pgxpool.ShouldPingParams) bool {
		if p.IdleDuration > time.Second {
			p.Conn.PgConn().CustomData()[pingKey] = config.PingTimeout
		}
		return false
	}

	life, cut := context.WithCancel(context.WithoutCancel(ctx))
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &socket{Conn: conn, forget: context.AfterFunc(life, func() { _ = conn.Close() })}, nil
	}
	pgxPool, err := pgxpool.NewWithConfig(life, config)
	if err != nil {
		cut()
		return nil, errcode.ConfigInvalid.Errorf("the Postgres URL's pool options: %w", err)
	}
	return &pool{Pool: pgxPool, cut: cut}, nil
}

// pingKey marks a connection that has been idle, with the time limit of its ping.
const pingKey = "parsec.ping"

func pingIfMarked(ctx context.Context, conn *pgx.Conn) error {
	limit, marked := conn.PgConn().CustomData()[pingKey].(time.Duration)
	if !marked {
		return nil
	}
	delete(conn.PgConn().CustomData(), pingKey)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return conn.Ping(ctx)
}

func (p *pool) retain() { p.users.Add(1) }

// release closes the pool after its last user, unless it is the caller's. Left
// to itself, pgx would wait a quarter of a minute for a stalled server.
func (p *pool) release() {
	if p.users.Add(-1) > 0 || p.cut == nil {
		return
	}
	defer p.cut()
	defer time.AfterFunc(closeGrace, p.cut).Stop()
	p.Close()
}

// socket is a connection that its pool can cut.
type socket struct {
	net.Conn
	forget func() bool
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}
