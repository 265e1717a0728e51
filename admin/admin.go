// Package admin serves a Parsec over HTTP, as one handler:
//
//	/parsec.v1.ParsecService/  RPC, for curl, Connect and gRPC
//	/metrics                   Prometheus metrics
//	/healthz, /readyz          health checks, which need no token
//	/                          the console
package admin

import (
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
	svc := limit(service.Local(p, reports(h.work, opts.Reporters, opts.Logger)), opts.MaxSends)
	status := statusProbe(h.work, svc)
	bytes := newBudget(opts.MaxBytesInFlight)

	h.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	h.mux.Handle("GET /readyz", readiness(status, tokens))
	h.mux.Handle("GET /metrics", metrics(status, tokens))
	h.mux.Handle(rpcPrefix, h.untilClosed(newRPC(svc, tokens, p.DLQ(), bytes, &opts)))
	// The console serves all remaining paths.
	h.mux.Handle("/", h.untilClosed(console.New(svc, tokens, bytes)))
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
	defer pw.hurry() // for what is still buffered
	h.mux.ServeHTTP(pw, r)
}

var errClosed = errcode.Unavailable.Errorf("the server is shutting down")

// untilClosed lets Close interrupt next's requests and wait for them.
func (h *Handler) untilClosed(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, end, ok := h.work.Begin(r.Context())
		if !ok {
			refuse(w, r, errClosed)
			return
		}
		defer end()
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
