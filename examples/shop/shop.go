package main

import (
	"embed"
	"encoding/json"
	"html/template"
	"log/slog"
	"net/http"
	"strings"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

//go:embed shop.html
var files embed.FS

const maxOrderBytes = 4 << 10

type order struct {
	Product string `json:"product"`
}

type shop struct {
	parsec    *parsec.Parsec
	page      *template.Template
	warehouse *warehouse
}

func newShop(p *parsec.Parsec) *shop {
	return &shop{parsec: p, page: template.Must(template.ParseFS(files, "shop.html")), warehouse: &warehouse{orders: map[string]order{}}}
}

func (s *shop) show(w http.ResponseWriter, r *http.Request) {
	if err := s.page.Execute(w, s.warehouse); err != nil {
		slog.ErrorContext(r.Context(), "showing the shop", "error", err)
	}
}

// placeOrder answers once the order is stored, whether or not the warehouse is up.
func (s *shop) placeOrder(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxOrderBytes)
	o := order{Product: strings.TrimSpace(r.PostFormValue("product"))}
	if o.Product == "" {
		http.Error(w, "Name a product, in under 4 KiB.", http.StatusBadRequest)
		return
	}
	body, err := json.Marshal(o)
	if err == nil {
		_, err = s.parsec.Enqueue(r.Context(), "warehouse", sink.Message{Subject: "Order of " + o.Product, Body: body})
	}
	if err != nil {
		// Parsec did not take the message, so the order must not be confirmed.
		slog.ErrorContext(r.Context(), "placing an order", "error", err)
		http.Error(w, "The order was not placed. Please try again.", http.StatusServiceUnavailable)
		return
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
