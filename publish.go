package parsec

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/codes"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/tracing"
	"github.com/parsec/parsec/sink"
)

// Result is what became of a message.
type Result struct {
	// Outcome is dlq.Delivered, dlq.DeadLettered, dlq.Queued or dlq.Duplicate.
	Outcome   dlq.Outcome
	Delivered bool
	Attempts  int
	MessageID string
	// ItemID names the dead letter, if the message was parked.
	ItemID string
	// Reason and Err say why it was not delivered. Err wraps the sink's own
	// error, and its text has the message's credentials masked. From EnqueueMany,
	// Err says why the message was not accepted.
	Reason dlq.Reason
	Err    error
}

// PublishOrSink sends a message, with retries, and parks it if that fails. A
// nil error means delivered, or safely in the DLQ, even if ctx ended meanwhile.
//
// An unknown sink, an oversized message or an OrderKey is refused before any
// attempt. After that the only error is ErrDLQOverflow, which wraps the sink's error and the
// store's: the caller still owns the message.
func (p *Parsec) PublishOrSink(ctx context.Context, sinkName string, m sink.Message) (Result, error) {
	r, err := p.route(sinkName)
	if err == nil {
		err = p.accept(r, &m)
	}
	if err != nil {
		return Result{}, err
	}
	if m.OrderKey != "" {
		return Result{}, errcode.InvalidArgument.Errorf("only the outbox keeps order; enqueue a message that has an order key")
	}
	ctx, end, ok := p.publishing.Begin(ctx)
	if !ok {
		return Result{}, delivery.ErrClosed
	}
	defer end()
	ctx, span := tracing.Start(ctx, p.tracer, "parsec.publish", sinkName, m.ID, "")
	defer span.End()

	var trail record.Trail
	attempts, failure := r.retrier.Deliver(record.WithTrail(ctx, &trail), m)
	result := Result{Attempts: attempts, MessageID: m.ID}
	if failure == nil {
		result.Outcome, result.Delivered = dlq.Delivered, true
		return result, nil
	}
	span.SetStatus(codes.Error, string(failure.Reason))
	result.Reason, result.Err = failure.Reason, &maskedError{failure, m.Recipient, m.Headers}
	parked := dlq.Failure{Reason: failure.Reason, Attempts: failure.Attempts, Error: failure.Cause().Error(), History: trail.History}
	if result.ItemID, err = p.dlq.Park(context.WithoutCancel(ctx), sinkName, m, parked); err != nil {
		p.logger.ErrorContext(ctx, "a message was neither delivered nor parked", "sink", sinkName, "message_id", m.ID, "error", err)
		return result, errcode.Overflow.Errorf("the message was not delivered (%w) and not parked: %w", result.Err, err)
	}
	result.Outcome = dlq.DeadLettered
	return result, nil
}

// accept checks a message, and gives it an id and its tenant.
func (p *Parsec) accept(r *route, m *sink.Message) error {
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	m.Tenant = p.engine.TenantOf(r.Name(), m)
	return p.dlq.Check(*m)
}

func (p *Parsec) route(sinkName string) (*route, error) {
	routes := p.routes.Load().byName
	if r := routes[sinkName]; r != nil {
		return r, nil
	}
	if len(routes) == 0 {
		return nil, errcode.NoSink.Errorf("no sink is named %.140q; none is configured", sinkName)
	}
	return nil, errcode.NoSink.Errorf("no sink is named %.140q (sinks: %.300s)", sinkName, strings.Join(p.dlq.Sinks(), ", "))
}

// maskedError is a sink's error without the credentials of the message.
type maskedError struct {
	err                error
	recipient, headers map[string]string
}

func (e *maskedError) Error() string {
	return secret.Scrub(e.err.Error(), secret.InMessage(e.recipient, e.headers))
}

func (e *maskedError) Unwrap() error { return e.err }
