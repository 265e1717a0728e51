// Package redisdlq is a [dlq.Store] on Redis 7.0 or later: one server, a master
// watched by Sentinel, or a Cluster. Any number of processes may share it.
//
// Each sink's items are the entries of the stream "parsec:dlq:<sink>", and an
// item's id is its entry's id. What survives a crash depends on the server's
// settings; docs/store-redis.md lists them.
package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisurl"
)

// Store keeps records in Redis. It is safe for concurrent use.
type Store struct {
	config   config
	conn     *conn
	scripts  scripts
	registry registry
	// smallBelow has, by sink, a dlq.ID below which no record is large.
	smallBelow sync.Map
	closed     atomic.Bool
}

var _ dlq.Store = (*Store)(nil)

// New opens a store through the caller's client, which it never closes. The
// client is a single, failover or cluster client that reads from masters.
func New(ctx context.Context, client redis.UniversalClient, opts ...Option) (*Store, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	conn, err := newConn(client, c.replicas)
	if err != nil {
		return nil, err
	}
	return open(ctx, conn, c)
}

// OpenURL opens a store with a client of its own. The URL starts with redis://,
// redis+sentinel://, redis+cluster:// or redis+unix://, or with rediss for TLS.
// The given options apply after those in the URL.
func OpenURL(ctx context.Context, url string, opts ...Option) (*Store, error) {
	parsed, err := redisurl.Parse(url)
	if err != nil {
		return nil, errcode.ConfigInvalid.Default(err)
	}
	fromURL, err := urlOptions(parsed.Extra)
	if err != nil {
		return nil, err
	}
	c, err := newConfig(append(fromURL, opts...))
	if err != nil {
		return nil, err
	}
	client := parsed.Client()
	conn, err := newConn(client, c.replicas)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	conn.owned, conn.address = true, parsed.String()
	return open(ctx, conn, c)
}

// Format1Outbox opens the sibling store under the prefix "<prefix>:outbox", creating it
// if it is missing. It shares the client, waits for the same replicas, and never
// trims. Either store may be closed first.
func (s *Store) Format1Outbox(ctx context.Context) (*Store, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	c := s.config
	c.prefix += ":outbox"
	c.mustExist = false
	if c.retention.MaxLen > 0 {
		c.retention = dlq.Retention{Capacity: dlq.DefaultCapacity}
	}
	return open(ctx, s.conn, c)
}

func open(ctx context.Context, conn *conn, c config) (*Store, error) {
	conn.users.Add(1)
	s := &Store{
		config:   c,
		conn:     conn,
		scripts:  newScripts(),
		registry: registry{key: c.prefix + ":@store", numbers: map[string]int64{}, names: map[int64]string{}},
	}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(s.failed(ctx, "opening the store", err), s.Close())
	}
	return s, nil
}

// Close closes the client that OpenURL made, once the outbox is closed too.
func (s *Store) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	return s.conn.release()
}

func (s *Store) location() string {
	if strings.Contains(s.conn.address, "?") {
		return s.conn.address + "&prefix=" + s.config.prefix
	}
	return s.conn.address + "?prefix=" + s.config.prefix
}

// ready returns the reason, if any, why a call must not start.
func (s *Store) ready(ctx context.Context) error {
	if s.closed.Load() {
		return errcode.Unavailable.Errorf("the store at %s is closed", s.location())
	}
	return ctx.Err()
}

// failed gives an error its code, its place, and a remedy where one is known.
func (s *Store) failed(ctx context.Context, doing string, err error) error {
	code, remedy := errcode.Unavailable, redisurl.TLSRemedy(err)
	switch {
	case errcode.Of(err) != "":
		code = errcode.Of(err)
	case redis.IsOOMError(err):
		code, remedy = errcode.Overflow, "; replay or discard some items, or raise maxmemory"
	case redis.IsReadOnlyError(err):
		remedy = "; the server is now a replica, so point its address at the master, or use Sentinel"
	case redis.IsAuthError(err):
		code, remedy = errcode.ConfigInvalid, "; check the user name and password"
	case redis.IsPermissionError(err):
		code, remedy = errcode.ConfigInvalid, "; widen the user's ACL"
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		code, remedy = errcode.ConfigInvalid, "; rename that key, or choose another prefix"
	case redis.HasErrorPrefix(err, "FORMAT"), redis.HasErrorPrefix(err, "DB index"), redis.HasErrorPrefix(err, "This instance has cluster support disabled"):
		code = errcode.ConfigInvalid
	default:
		if ended := contextError(ctx); ended != nil && !errors.Is(err, ended) {
			err = fmt.Errorf("%w: %w", ended, err)
		}
	}
	return code.Errorf("%s at %s: %w%s", doing, s.location(), oneLine{err}, remedy)
}

// oneLine is for go-redis's errors that have a line for each Sentinel.
type oneLine struct{ error }

func (e oneLine) Error() string { return strings.ReplaceAll(e.error.Error(), "\n", "; ") }
func (e oneLine) Unwrap() error { return e.error }
