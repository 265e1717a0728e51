package pgdlq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// tidyInterval is how long after a write the outbox folds its counts and deletes what has expired.
const tidyInterval = time.Second

// outboxStore is the outbox beside a Store.
type outboxStore struct {
	*client
	capacity int64
	// identity is nil until the schema has been found up to date.
	identity atomic.Pointer[string]
	inbox    inboxState

	tidyWanted chan struct{}
	tidyErr    atomic.Pointer[error] // the result of the last tidy
	stopTidy   func()
}

var _ outbox.Opener = (*Store)(nil)

// Outbox opens the outbox in the schema "<schema>_outbox", and creates or
// upgrades it if need be. If the role may not, its methods fail with
// dlq.ErrConfigInvalid until the script from SQL has been run. The outbox shares
// this store's connections, and either may be closed first.
//
// The result is also an outbox.Inbox and a TxOutbox.
func (s *Store) Outbox(ctx context.Context) (outbox.Store, error) {
	name, err := s.outboxSchema()
	if err != nil {
		return nil, err
	}
	o := &outboxStore{
		client:     newClient(s.pool, outboxLayout(name), s.admitReadOnly),
		capacity:   s.retention.Capacity,
		tidyWanted: make(chan struct{}, 1),
	}
	found, err := o.findFormat(ctx)
	if err == nil && !found.isCurrent(o.layout) {
		found, err = o.migrate(ctx)
	}
	if err == nil {
		o.identity.Store(&found.identity)
	} else if !mayNotMigrate(err) {
		o.close()
		return nil, err
	}
	o.startTidy(context.WithoutCancel(ctx))
	return o, nil
}

// ready returns the outbox's identity, or an error while its schema is not up to date.
func (o *outboxStore) ready(ctx context.Context) (identity string, err error) {
	if known := o.identity.Load(); known != nil {
		return *known, nil
	}
	found, err := o.findFormat(ctx)
	switch {
	case sqlState(err) == insufficientPrivilege:
		return "", errcode.ConfigInvalid.Errorf("%w; %s, and the grants at its top", err, runTheScript)
	case err != nil:
		return "", err
	case !found.isCurrent(o.layout):
		return "", errcode.ConfigInvalid.Errorf("the outbox at %s must be created or upgraded, which this connection may not do; %s", o.location, runTheScript)
	}
	o.identity.Store(&found.identity)
	return found.identity, nil
}

// callProcedure calls a routine, written with its arguments, that writes. It reports
// whether the call was sent more than once.
func (o *outboxStore) callProcedure(ctx context.Context, action, call string, args []arg, into ...any) (repeated bool, _ error) {
	if _, err := o.ready(ctx); err != nil {
		return false, err
	}
	tries := 0
	err := o.query(ctx, action, "CALL "+o.schema.quoted()+"."+call, args, func(rows pgx.Rows, _ *pgtype.Map) error {
		tries++
		return scanFirst(rows, into)
	})
	return tries > 1, err
}

// callFunction calls a routine that returns rows. As with query, read must start afresh each time.
func (o *outboxStore) callFunction(ctx context.Context, action, call string, args []arg, read func(pgx.Rows) error) error {
	if _, err := o.ready(ctx); err != nil {
		return err
	}
	return o.query(ctx, action, "SELECT * FROM "+o.schema.quoted()+"."+call, args,
		func(rows pgx.Rows, _ *pgtype.Map) error { return read(rows) })
}

// wantTidy is for the calls that write. A process with workers makes one with each heartbeat.
func (o *outboxStore) wantTidy() {
	select {
	case o.tidyWanted <- struct{}{}:
	default:
	}
}

// startTidy tidies in the background, so that no caller waits for it.
func (o *outboxStore) startTidy(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	closing := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-o.tidyWanted:
			case <-closing:
				return
			}
			select {
			case <-time.After(tidyInterval):
			case <-closing:
				return
			}
			err := o.query(ctx, "tidy the outbox", "CALL "+o.schema.quoted()+".tidy()", nil, func(pgx.Rows, *pgtype.Map) error { return nil })
			o.tidyErr.Store(&err)
		}
	})
	o.stopTidy = sync.OnceFunc(func() {
		defer cancel()
		defer time.AfterFunc(closeGrace, cancel).Stop()
		close(closing)
		running.Wait()
	})
}

// Close implements outbox.Store.
func (o *outboxStore) Close() error {
	o.stopTidy()
	o.close()
	return nil
}
