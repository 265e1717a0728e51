package parsec

import (
	"context"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
)

// Result is what became of a message.
type Result struct {
	// Outcome is dlq.Delivered, dlq.DeadLettered or dlq.Queued.
	Outcome   dlq.Outcome
	Delivered bool
	Attempts  int
	MessageID string
	// ItemID names the dead letter, if the message was parked.
	ItemID string
	// Reason and Err say why it was not delivered. Err wraps the sink's own
	// error, and its text has the message's credentials masked.
	Reason dlq.Reason
	Err    error
}

// PublishOrSink sends a message, with retries, and parks it if that fails. A
// nil error means delivered, or safely in the DLQ, even if ctx ended meanwhile.
//
// An unknown sink or an oversized message is refused before any attempt. After
// that the only error is ErrDLQOverflow, which wraps the sink's error and the
// store's: the caller still owns the message.
func (p *Parsec) PublishOrSink(ctx context.Context, sinkName string, m sink.Message) (Result, error) {
	r, err := p.accept(sinkName, &m)
	if err != nil {
		return Result{}, err
	}
	ctx, end, ok := p.publishing.Begin(ctx)
	if !ok {
		return Result{}, errClosed
	}
	defer end()
	ctx, span := p.startSpan(ctx, "parsec.publish", sinkName, &m)
	defer span.End()

	attempts, failure := r.retrier.Deliver(ctx, m)
	result := Result{Attempts: attempts, MessageID: m.ID}
	if failure == nil {
		result.Outcome, result.Delivered = dlq.Delivered, true
		return result, nil
	}
	span.SetStatus(codes.Error, string(failure.Reason))
	result.Reason, result.Err = failure.Reason, &maskedError{failure, m.Recipient, m.Headers}
	if result.ItemID, err = p.dlq.Park(context.WithoutCancel(ctx), sinkName, m, dlq.Failure{Reason: failure.Reason, Attempts: failure.Attempts, Error: failure.Cause().Error(), History: failure.History}); err != nil {
		p.logger.ErrorContext(ctx, "a message was neither delivered nor parked", "sink", sinkName, "message_id", m.ID, "error", err)
		return result, errcode.Overflow.Errorf("the message was not delivered (%w) and not parked: %w", result.Err, err)
	}
	result.Outcome = dlq.DeadLettered
	return result, nil
}

// Enqueue stores a message in the outbox and returns. Workers deliver it, with
// the same retries and DLQ as PublishOrSink. After an error the caller still
// owns the message.
func (p *Parsec) Enqueue(ctx context.Context, sinkName string, m sink.Message) (Result, error) {
	if p.outbox == nil {
		return Result{}, errcode.ConfigInvalid.Errorf("there is no outbox: with Options.DLQ, also set Outbox or OutboxURL")
	}
	if _, err := p.accept(sinkName, &m); err != nil {
		return Result{}, err
	}
	ctx, span := p.startSpan(ctx, "parsec.enqueue", sinkName, &m)
	defer span.End()
	if _, err := p.outbox.Park(ctx, sinkName, m, dlq.Failure{}); err != nil {
		span.SetStatus(codes.Error, Code(err))
		return Result{MessageID: m.ID}, fmt.Errorf("the outbox did not take the message: %w", err)
	}
	p.dispatcher.Wake(sinkName)
	return Result{Outcome: dlq.Queued, MessageID: m.ID}, nil
}

var errClosed = errcode.Unavailable.Errorf("parsec is closed, and takes no more messages")

// accept checks a message and gives it an id.
func (p *Parsec) accept(sinkName string, m *sink.Message) (*route, error) {
	r, err := p.route(sinkName)
	if err != nil {
		return nil, err
	}
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	return r, p.dlq.Check(*m)
}

func (p *Parsec) route(sinkName string) (*route, error) {
	if r := p.routes[sinkName]; r != nil {
		return r, nil
	}
	if len(p.routes) == 0 {
		return nil, errcode.NoSink.Errorf("no sink is named %.140q; none is configured", sinkName)
	}
	return nil, errcode.NoSink.Errorf("no sink is named %.140q (sinks: %.300s)", sinkName, strings.Join(p.dlq.Sinks(), ", "))
}

func (p *Parsec) startSpan(ctx context.Context, name, sinkName string, m *sink.Message) (context.Context, trace.Span) {
	ctx, span := p.tracer.Start(ctx, name)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("parsec.sink", sinkName), attribute.String("messaging.message.id", strings.ToValidUTF8(m.ID, "\uFFFD")))
	}
	return ctx, span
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
