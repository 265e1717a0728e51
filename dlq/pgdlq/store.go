// Package pgdlq is a dlq.Store and an outbox in PostgreSQL 14 or later, for any number of
// processes. It creates and migrates its own tables in two schemas, and works
// behind PgBouncer in transaction mode.
//
// Every write is one statement that commits before the server replies, so a
// client that freezes or is cut off blocks nobody.
package pgdlq

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// Store keeps records in one Postgres schema.
type Store struct {
	*client
	retention dlq.Retention
	identity  string
}

var _ dlq.Store = (*Store)(nil)

// New opens a store on the caller's pool, which it never closes. It creates or
// migrates the tables if they need it, and otherwise needs no right to.
func New(ctx context.Context, pgxPool *pgxpool.Pool, opts ...Option) (*Store, error) {
	if pgxPool == nil {
		return nil, errcode.ConfigInvalid.Errorf("pgdlq.New was given a nil pool; pass one, or use pgdlq.OpenURL")
	}
	set, err := settings{schema: defaultSchema}.with(opts)
	if err != nil {
		return nil, err
	}
	return open(ctx, &pool{Pool: pgxPool}, set)
}

// OpenURL is New on a pool of the store's own, from a postgres:// or
// postgresql:// URL. Beside the connection options of libpq and pgx, the URL may
// have schema, capacity, max_len and max_age, which opts override.
func OpenURL(ctx context.Context, url string, opts ...Option) (*Store, error) {
	config, set, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if set, err = set.with(opts); err != nil {
		return nil, err
	}
	own, err := newPool(ctx, config)
	if err != nil {
		return nil, err
	}
	return open(ctx, own, set)
}

func (s *Store) outboxSchema() (schema, error) {
	if s.closed.Load() {
		return "", s.errClosed()
	}
	return s.schema.outbox(), s.schema.outbox().validate(maxIdentifier)
}

func open(ctx context.Context, p *pool, set settings) (*Store, error) {
	s := &Store{client: newClient(p, dlqLayout(set.schema), set.admitReadOnly), retention: set.retention}
	if err := s.prepare(ctx, set.mustExist); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// Close implements dlq.Store. A pool that OpenURL made closes with the last
// store that uses it.
func (s *Store) Close() error {
	s.close()
	return nil
}
