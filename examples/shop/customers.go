package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

//go:embed shop.html
var pageText string

// customer plays another company's server, which can be taken down.
type customer struct {
	Name     string
	Down     atomic.Bool
	verifier *webhooks.Webhook

	mu     sync.Mutex
	ids    map[string]bool
	events []event
}

// addCustomers signs up two customers, each with a secret of its own, and serves a page that shows what they receive.
func addCustomers(ctx context.Context, s *shop, mux *http.ServeMux, base string) (err error) {
	customers := []*customer{{Name: "acme"}, {Name: "globex"}}
	for _, c := range customers {
		path, secret := "/customers/"+c.Name, "whsec_"+base64.StdEncoding.EncodeToString([]byte(rand.Text()))
		const signUp = "INSERT INTO shop.customers VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET hook_url = $2, hook_secret = $3"
		if _, err = s.db.Exec(ctx, signUp, c.Name, base+path+"/hook", secret); err != nil {
			return err
		}
		if c.verifier, err = webhooks.NewWebhook(secret); err != nil {
			return err
		}
		c.ids = map[string]bool{}
		mux.HandleFunc("POST "+path+"/hook", c.receive)
		mux.HandleFunc("POST "+path+"/toggle", func(w http.ResponseWriter, r *http.Request) {
			c.Down.Store(!c.Down.Load())
			http.Redirect(w, r, "/", http.StatusSeeOther)
		})
	}
	page := template.Must(template.New("").Parse(pageText))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		if err := page.Execute(w, customers); err != nil {
			slog.ErrorContext(r.Context(), "showing the shop", "error", err)
		}
	})
	return nil
}

func (c *customer) receive(w http.ResponseWriter, r *http.Request) {
	if c.Down.Load() {
		http.Error(w, "down for maintenance", http.StatusServiceUnavailable)
		return
	}
	var e event
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
	if err != nil || c.verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &e) != nil {
		http.Error(w, "not a signed event", http.StatusUnauthorized)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Delivery is at least once, and a repeat has the same id.
	if id := r.Header.Get("webhook-id"); !c.ids[id] {
		c.ids[id], c.events = true, append(c.events, e)
	}
}

func (c *customer) Events() []event {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.events)
}
