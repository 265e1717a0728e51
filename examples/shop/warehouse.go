package main

import (
	"encoding/json"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
)

// warehouse plays the other company's server, with a door to cause an outage.
type warehouse struct {
	closed atomic.Bool

	mu     sync.Mutex
	orders map[string]order // by message id
}

func (h *warehouse) receive(w http.ResponseWriter, r *http.Request) {
	if h.Closed() {
		http.Error(w, "closed for stocktaking", http.StatusServiceUnavailable)
		return
	}
	var o order
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 8*maxOrderBytes)).Decode(&o); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// Delivery is at least once. A repeat has the same id, so it ships nothing twice.
	h.orders[r.Header.Get("webhook-id")] = o
}

func (h *warehouse) toggle(w http.ResponseWriter, r *http.Request) {
	h.closed.Store(!h.Closed())
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

func (h *warehouse) Closed() bool { return h.closed.Load() }

func (h *warehouse) Orders() map[string]order {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.orders)
}
