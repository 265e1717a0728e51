// Package redisdlq is a [dlq.Store], with an outbox beside it, on Redis 7.0 or
// later: one server, a master watched by Sentinel, or a Cluster. Any number of
// processes may share it.
//
// Each sink's items are the entries of the stream "parsec:dlq:<sink>", and an
// item's id is its entry's id. What survives a crash depends on the server's
// settings; docs/store-redis.md lists them.
package redisdlq

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisurl"
)

// Store keeps records in Redis. It is safe for concurrent use.
type Store struct {
	*handle
	scripts  scripts
	registry registry
	// smallBelow has, by sink, a dlq.ID below which no record is large.
	smallBelow sync.Map
	adds       [sharedTrips]*batch.Group[sharedAdd]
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

func newStore(conn *conn, c config) *Store {
	s := &Store{
		handle:   newHandle(conn, c),
		scripts:  newScripts(),
		registry: registry{key: c.prefix + ":@store", numbers: map[string]int64{}, names: map[int64]string{}},
	}
	for i := range s.adds {
		s.adds[i] = batch.New(sharedAdds, sharedAdds, s.flushAdds)
	}
	return s
}

func open(ctx context.Context, conn *conn, c config) (*Store, error) {
	s := newStore(conn, c)
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(s.failed(ctx, "opening the store", err), s.Close())
	}
	return s, nil
}
