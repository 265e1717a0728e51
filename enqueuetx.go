package parsec

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/codes"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/tracing"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// txOutbox is an outbox that can take a message in a sender's transaction.
type txOutbox interface {
	AddTx(context.Context, pgx.Tx, outbox.Arrival) error
	AddSQLTx(context.Context, *sql.Tx, outbox.Arrival) error
}

// EnqueueTx is Enqueue within the caller's transaction on the outbox's own
// Postgres database: the message is sent only if that commits. A message that is
// refused for what it holds leaves the transaction untouched.
//
// The outcome is always dlq.Queued. A committed message is never refused, even
// at capacity, and a repeat under UniqueFor is dropped after the commit.
func (p *Parsec) EnqueueTx(ctx context.Context, tx pgx.Tx, sinkName string, m sink.Message, opts ...EnqueueOption) (Result, error) {
	return p.enqueueIn(ctx, tx == nil, sinkName, m, opts, func(o txOutbox, a outbox.Arrival) error { return o.AddTx(ctx, tx, a) })
}

// EnqueueSQLTx is EnqueueTx for package database/sql.
func (p *Parsec) EnqueueSQLTx(ctx context.Context, tx *sql.Tx, sinkName string, m sink.Message, opts ...EnqueueOption) (Result, error) {
	return p.enqueueIn(ctx, tx == nil, sinkName, m, opts, func(o txOutbox, a outbox.Arrival) error { return o.AddSQLTx(ctx, tx, a) })
}

func (p *Parsec) enqueueIn(
	ctx context.Context, noTx bool, sinkName string, m sink.Message, opts []EnqueueOption, add func(txOutbox, outbox.Arrival) error,
) (Result, error) {
	o, ok := p.stores.outbox.(txOutbox)
	switch {
	case !ok:
		return Result{}, errcode.ConfigInvalid.Errorf("the outbox is not on Postgres, so a message cannot join a transaction; use Enqueue, or a postgres:// store")
	case noTx:
		return Result{}, errcode.InvalidArgument.Errorf("the transaction is nil")
	}
	r, err := p.route(sinkName)
	if err != nil {
		return Result{}, err
	}
	ctx, span := tracing.Start(ctx, p.tracer, "parsec.enqueue", sinkName, "", "")
	defer span.End()
	a, err := p.arrival(r, &m, opts, p.engine.Now(), tracing.Parent(ctx))
	if err != nil {
		return Result{}, err
	}
	tracing.SetMessageID(span, m.ID)
	if err := add(o, a); err != nil {
		span.SetStatus(codes.Error, Code(err))
		return Result{MessageID: m.ID}, errcode.Unavailable.Default(err)
	}
	r.Guard.CountEnqueued(1, 0)
	return Result{Outcome: dlq.Queued, MessageID: m.ID}, nil
}
