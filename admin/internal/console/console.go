// Package console serves the operator's pages.
//
// All pages sit side by side in one directory and refer to each other by
// relative URLs, so the console need not know the prefix that it is mounted under.
package console

import (
	"context"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"sync"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

//go:embed static templates
var files embed.FS

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Bounds on a request's body.
const (
	maxFormBytes = 16 << 10
	maxEditBytes = 8 << 20
)

// Charge counts a request's body against the server's memory until the request
// ends, or fails at once.
type Charge func(ctx context.Context, bodyBytes int64) error

type console struct {
	charge    Charge
	service   service.Service
	tokens    *auth.Tokens
	templates map[string]*template.Template
	pages     map[string]handler // by path, without the slash

	mu   sync.Mutex
	runs map[string]context.CancelFunc // the bulk runs in hand, by id
}

// handler serves a request, or returns an error to be shown in its place.
type handler func(http.ResponseWriter, *http.Request) error

// New returns the console of a service.
func New(s service.Service, tokens *auth.Tokens, charge Charge) http.Handler {
	c := &console{charge: charge, service: s, tokens: tokens, templates: parseTemplates(), runs: map[string]context.CancelFunc{}}
	c.pages = map[string]handler{
		"": c.overview, "causes": c.causes, "items": c.list, "item": c.item,
		"find": c.find, "message": c.message, "waiting": c.waiting, "receipt": c.receipt,
		"tenants": c.tenants, "tenant": c.tenant, "history": c.history,
		"edit": managing(c.editForm), "bulk": managing(c.confirm), "erase": managing(c.confirmErase),
	}
	mux := http.NewServeMux()
	route := func(pattern string, h handler) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := h(w, r); err != nil {
				c.fail(w, r, err)
			}
		})
	}
	route("/", func(http.ResponseWriter, *http.Request) error { return errNoPage })
	route("GET /console.css", static)
	route("GET /icon.svg", static)
	route("GET /sign-in", c.signInForm)
	route("POST /sign-in", withForm(maxFormBytes, c.signIn))
	route("POST /sign-out", signOut)

	route("GET /console.js", c.signedIn(static))
	for path, page := range c.pages {
		if path == "" {
			path = "{$}"
		}
		route("GET /"+path, c.signedIn(page))
	}
	route("POST /edit", c.signedIn(managing(c.withChargedForm(maxEditBytes, c.edit))))
	for path, action := range map[string]handler{
		"replay": c.replay, "discard": c.discard, "run": c.run, "cancel": c.cancel, "send-now": c.sendNow,
		"pause": c.pause, "resume": c.resume, "erase": c.erase,
	} {
		route("POST /"+path, c.signedIn(managing(c.withChargedForm(maxFormBytes, action))))
	}
	route("POST /stop", c.signedIn(managing(withForm(maxFormBytes, c.stop))))

	sameOrigin := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("Cache-Control", "no-store")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		if caller, ok := c.session(r); ok {
			r = r.WithContext(auth.With(r.Context(), caller))
		}
		if sameOrigin.Check(r) != nil {
			c.fail(w, r, errcode.AuthDenied.Errorf("the request came from another site, so nothing was changed"))
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func static(w http.ResponseWriter, r *http.Request) error {
	http.ServeFileFS(w, r, files, "static"+r.URL.Path)
	return nil
}

// withForm reads a posted form of at most limit bytes into r.PostForm.
func withForm(limit int64, next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		err := r.ParseForm()
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return errcode.InvalidArgument.Errorf("the form is over the limit of %s: %w", size(int(limit)), err)
		} else if err != nil {
			return errcode.InvalidArgument.Errorf("the form cannot be read: %w", err)
		}
		return next(w, r)
	}
}

// withChargedForm is withForm within the server's memory. Signing in is not charged, or
// strangers could use it up, nor is a stop, which must reach a busy server.
func (c *console) withChargedForm(limit int64, next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		n := limit
		if r.ContentLength >= 0 {
			n = min(r.ContentLength, limit)
		}
		if err := c.charge(r.Context(), n); err != nil {
			return err
		}
		return withForm(limit, next)(w, r)
	}
}

// redirect sends the browser to a URL relative to the page. http.Redirect would
// make it absolute, without the prefix.
func redirect(w http.ResponseWriter, to string) error {
	w.Header().Set("Location", "./"+to)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}
