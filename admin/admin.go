// Package admin serves a Parsec over HTTP, as one handler:
//
//	/parsec.v1.ParsecService/  RPC, for curl, Connect and gRPC
//	/parsec.v1.BackupService/  backup and restore, in the same protocols
//	/v1/send/SINK              the intake, which enqueues a plain POST
//	/grpc.health.v1.Health/    gRPC's health check; its reflection is served too
//	/metrics                   Prometheus metrics
//	/healthz, /readyz          health checks, which need no token
//	/                          the console
package admin

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/admin/internal/console"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
)

// Handler serves a Parsec. To mount it under a path, wrap it in http.StripPrefix.
type Handler struct {
	mux         *http.ServeMux
	work        *work.Set
	memory      *memory
	bodyTimeout time.Duration
	queue       *dlq.Queue
	tokens      *auth.Tokens
	limits      *limited
	intake      *intake
}

// New returns a Handler for p, which stays the caller's to close.
func New(p *parsec.Parsec, opts Options) (*Handler, error) {
	if err := opts.complete(p.DLQ()); err != nil {
		return nil, err
	}
	tokens, err := auth.New(opts.signIn(), opts.tokens()...)
	if err != nil {
		return nil, err
	}
	h := &Handler{mux: http.NewServeMux(), work: work.NewSet(), bodyTimeout: opts.BodyTimeout, queue: p.DLQ(), tokens: tokens}
	h.memory = newMemory(opts.MaxBytesInFlight, p.DLQ().MaxBodyBytes())
	h.limits = limit(service.Local(p, reports(h.work, opts.Reporters, opts.Logger)), p.DLQ())
	svc := scoped{h.limits}
	status := statusProbe(h.work, svc)
	h.intake = &intake{svc: svc, tokens: tokens, maxBodyBytes: int64(p.DLQ().MaxBodyBytes()), dropCookies: opts.Authenticate != nil}
	h.apply(&opts)
	chargeForm := func(ctx context.Context, size int64) error { return usageOf(ctx).charge(callBytes + size) }

	h.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	h.mux.Handle("GET /readyz", readiness(status, tokens))
	h.mux.Handle("GET /metrics", requiring(tokens, auth.Readers, "/metrics", scopedMetrics(status)))
	methods := h.tracked(newRPC(svc, tokens, p.DLQ(), &opts), refuse)
	h.mux.Handle(rpcPrefix, methods)
	h.mux.Handle(backupPrefix, methods)
	h.mux.Handle(intakePrefix, h.tracked(h.intake, refuseIntake))
	h.addStandardServices(status)
	// The console serves all remaining paths.
	h.mux.Handle("/", h.tracked(console.New(svc, tokens, chargeForm), refuse))
	return h, nil
}

// Reload replaces the tokens, IDHeaders and MaxSends with those of opts, and
// keeps the rest. Call it after the Parsec's own Reload. A token that is left out
// starts no more calls, and its console sessions, bulk runs, exports and backups
// end. So do the runs of one that changes its role or loses a sink. After an error
// nothing has changed.
func (h *Handler) Reload(opts Options) error {
	if err := opts.complete(h.queue); err != nil {
		return err
	}
	if err := h.tokens.Replace(opts.tokens()); err != nil {
		return err
	}
	h.apply(&opts)
	return nil
}

func (h *Handler) apply(opts *Options) {
	h.intake.setIDHeaders(opts.IDHeaders)
	h.limits.sends.size.Store(int64(opts.MaxSends))
	h.limits.oneSink.Store(len(h.queue.Sinks()) < 2)
}

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !strings.HasPrefix(r.URL.Path, "/") { // the prefix was stripped with its last slash
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
	}
	pw, r := pace(w, r, h.bodyTimeout)
	defer pw.setDeadline() // for what is still buffered
	h.mux.ServeHTTP(pw, r)
}

var errClosed = errcode.Unavailable.Errorf("the server is shutting down")

// tracked counts the memory of next's requests, continues their callers' traces,
// and lets Close interrupt them and wait.
func (h *Handler) tracked(next http.Handler, refuse func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end, ok := h.work.Begin(r.Context())
		if !ok {
			refuse(w, r, errClosed)
			return
		}
		defer end()
		ctx, release := h.memory.track(ctx)
		defer release()
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(r.Header))
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

const closeGrace = 6 * time.Second

// Close refuses new calls, interrupts those in hand, and waits for their
// replies. Call it before the server's Shutdown, and before closing the Parsec.
func (h *Handler) Close() error {
	if !h.work.Close(closeGrace) {
		return errcode.Unavailable.Errorf("closing the admin handler: a request was still busy after %s", closeGrace)
	}
	return nil
}
