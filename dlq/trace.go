package dlq

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/internal/record"
)

const traceparentKey = "traceparent"

// traceparent returns the span in ctx in the W3C form, or "".
func traceparent(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentKey]
}

// startSpan starts a span for sending a stored item, linked to the one that
// first handled it. End it with the reason for the failure, or "".
func (q *Queue) startSpan(ctx context.Context, name string, item *Item) (_ context.Context, end func(Reason)) {
	var opts []trace.SpanStartOption
	if item.Traceparent != "" {
		first := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparentKey: item.Traceparent})
		opts = append(opts, trace.WithLinks(trace.LinkFromContext(first)))
	}
	ctx, span := q.tracer.Start(ctx, name, opts...)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("parsec.sink", item.Sink), attribute.String("parsec.item.id", item.ID),
			attribute.String("messaging.message.id", record.CleanText(item.Message.ID)))
	}
	return ctx, func(reason Reason) {
		if reason != "" {
			span.SetStatus(codes.Error, string(reason))
		}
		span.End()
	}
}
