package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
)

// startTracing returns nil unless the OTEL_ variables ask for OTLP. It reads those
// that choose the exporter, and the library reads the rest.
func (s *server) startTracing(ctx context.Context) (*sdktrace.TracerProvider, error) {
	variable := func(name string) string {
		value, _ := s.LookupEnv("OTEL_" + name)
		return strings.ToLower(config.Trim(value))
	}
	kind, endpoint := variable("TRACES_EXPORTER"), cmp.Or(variable("EXPORTER_OTLP_TRACES_ENDPOINT"), variable("EXPORTER_OTLP_ENDPOINT"))
	if variable("SDK_DISABLED") == "true" || kind == "none" || kind == "" && endpoint == "" {
		return nil, nil
	}
	// The variables may be meant for another program on the machine, so they stop no server.
	if kind != "" && !strings.Contains(kind, "otlp") {
		s.logger.Warn("no spans are exported, since OTEL_TRACES_EXPORTER is not otlp", "value", kind)
		return nil, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { s.logger.Warn("exporting spans failed", "error", err) }))
	var exporter sdktrace.SpanExporter
	var err error
	if cmp.Or(variable("EXPORTER_OTLP_TRACES_PROTOCOL"), variable("EXPORTER_OTLP_PROTOCOL")) == "grpc" {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, errcode.ConfigInvalid.Errorf("cannot export spans as the OTEL_ variables ask: %w", err)
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "parsec"), attribute.String("service.version", s.Version)),
		resource.WithFromEnv())
	if err != nil {
		s.logger.Warn("a part of OTEL_RESOURCE_ATTRIBUTES is left out", "error", err)
	}
	return sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service)), nil
}

// stopTracing sends the last spans, if the collector takes them within a second.
func (s *server) stopTracing() {
	if s.tracing == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := s.tracing.Shutdown(ctx); err != nil {
		s.logger.Warn("the last spans were not exported", "error", err)
	}
}
