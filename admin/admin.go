// Package admin serves a Parsec over HTTP, as one handler:
//
//	/parsec.v1.ParsecService/  RPC, for curl, Connect and gRPC
//	/parsec.v1.BackupService/  backup and restore, in the same protocols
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

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/admin/internal/console"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
)

// Handler serves a Parsec. To mount it under a path, wrap it in http.StripPrefix.
type Handler struct {
	mux         *http.ServeMux
	work        *work.Set
	memory      *memory
	bodyTimeout time.Duration
}

// New returns a Handler for p, which stays the caller's to close.
func New(p *parsec.Parsec, opts Options) (*Handler, error) {
	if err := opts.complete(int64(jsonl.MaxLineBytes(p.DLQ().MaxBodyBytes())) + callBytes); err != nil {
		return nil, err
	}
	tokens, err := auth.New(opts.Token, opts.ReadOnlyToken, opts.PublishOnlyToken)
	if err != nil {
		return nil, err
	}
	h := &Handler{mux: http.NewServeMux(), work: work.NewSet(), bodyTimeout: opts.BodyTimeout}
	h.memory = newMemory(opts.MaxBytesInFlight, p.DLQ().MaxBodyBytes())
	svc := limit(service.Local(p, reports(h.work, opts.Reporters, opts.Logger)), p.DLQ(), opts.MaxSends)
	status := statusProbe(h.work, svc)
	chargeForm := func(ctx context.Context, size int64) error { return usageOf(ctx).charge(callBytes + size) }

	h.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	h.mux.Handle("GET /readyz", readiness(status, tokens))
	h.mux.Handle("GET /metrics", metrics(status, tokens))
	methods := h.tracked(newRPC(svc, tokens, p.DLQ(), &opts))
	h.mux.Handle(rpcPrefix, methods)
	h.mux.Handle(backupPrefix, methods)
	// The console serves all remaining paths.
	h.mux.Handle("/", h.tracked(console.New(svc, tokens, chargeForm)))
	return h, nil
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

// tracked counts the memory of next's requests, and lets Close interrupt them and wait.
func (h *Handler) tracked(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end, ok := h.work.Begin(r.Context())
		if !ok {
			refuse(w, r, errClosed)
			return
		}
		defer end()
		ctx, release := h.memory.track(ctx)
		defer release()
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
