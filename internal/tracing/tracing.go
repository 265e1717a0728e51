// Package tracing links the spans of a stored message to the one that first handled it.
package tracing

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/record"
)

const parentKey = "traceparent"

// Parent returns the span in ctx in the W3C form, or "".
func Parent(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[parentKey]
}

// Start starts a span for a message, linked to parent unless that is empty.
func Start(ctx context.Context, tracer trace.Tracer, name, sinkName, messageID, parent string) (context.Context, trace.Span) {
	var opts []trace.SpanStartOption
	if parent != "" {
		first := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{parentKey: parent})
		opts = append(opts, trace.WithLinks(trace.LinkFromContext(first)))
	}
	ctx, span := tracer.Start(ctx, name, opts...)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("parsec.sink", sinkName))
		SetMessageID(span, messageID)
	}
	return ctx, span
}

// SetMessageID names a span's message, unless the id is empty.
func SetMessageID(span trace.Span, id string) {
	if id != "" && span.IsRecording() {
		span.SetAttributes(attribute.String("messaging.message.id", record.CleanText(id)))
	}
}

// End ends a span, with the reason for its failure unless that is empty.
func End(span trace.Span, reason attempt.Reason) {
	if reason != "" {
		span.SetStatus(codes.Error, string(reason))
	}
	span.End()
}
