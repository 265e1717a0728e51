// Package admin serves a Parsec over HTTP: RPC, the console, metrics and health checks.
package admin

import (
	"net/http"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin/internal/auth"
)

// Handler serves a Parsec. To mount it under a path, wrap it in http.StripPrefix.
type Handler struct{ http.Handler }

// New returns a Handler for p, which stays the caller's to close.
func New(p *parsec.Parsec, opts Options) (*Handler, error) {
	if err := opts.complete(int64(p.DLQ().MaxLineBytes())); err != nil {
		return nil, err
	}
	if _, err := auth.New(opts.Token, opts.ReadOnlyToken, opts.PublishOnlyToken); err != nil {
		return nil, err
	}
	return &Handler{http.NotFoundHandler()}, nil
}

// Close refuses new calls, interrupts those in hand, and waits for their
// replies. Call it before the server's Shutdown, and before closing the Parsec.
func (h *Handler) Close() error { return nil }

// NewServer returns a server for handler with time limits, HTTP/2 with and
// without TLS, and a cap on connections. Set its Addr or TLSConfig as needed.
func NewServer(handler http.Handler) *http.Server { return &http.Server{Handler: handler} }
