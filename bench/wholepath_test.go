package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/parsec/parsec/sink"
)

const signingSecret = "whsec_YSBzZWNyZXQgZm9yIGEgYmVuY2htYXJr"

// BenchmarkWholePath times what users run: POSTs to the intake of parsec serve, with
// default settings, until the last signed webhook has arrived. The baseline is a
// relay with no store. The goal on Postgres is a ratio of at least 0.67.
func BenchmarkWholePath(b *testing.B) {
	scoped(b, func(s *scope) {
		parsec, bareRelay := parsecBinary(s), built(s, "relay")
		on(b, nearAndDistantStores(), func(b *testing.B, s *scope, server backend) {
			dir, store := s.tempDir(), server(s).url()
			ours := newHop(s, func(address, to string) *exec.Cmd {
				config := filepath.Join(dir, "parsec.yaml")
				check(os.WriteFile(config, fmt.Appendf(nil, "sinks:\n  %s: {type: webhook, url: %q, secret: %s}\n", topic, to, signingSecret), 0o600))
				return program(s, parsec(), "serve", "--listen", address, "--config", config, "--dlq", store, "--data-dir", dir, "--token", token)
			})
			bare := newHop(s, func(address, to string) *exec.Cmd { return program(s, bareRelay(), address, to) })

			n, verifier := scaled(20_000), must(webhooks.NewWebhook(signingSecret))
			compare(b, ours.load(s, n, verifier.Verify), bare.load(s, n, func([]byte, http.Header) error { return nil }))
			each := func(total time.Duration) float64 { return float64(total.Microseconds()) / float64(rounds*n) }
			b.ReportMetric(each(ours.inServer), "server-µs/item")
			b.ReportMetric(each(bare.inServer), "base-server-µs/item")
			b.ReportMetric(each(ours.inStore), "store-µs/item")
			b.ReportMetric(each(ours.inServer+ours.inStore+ours.inEnds), "all-µs/item")
			b.ReportMetric(each(bare.inServer+bare.inEnds), "base-all-µs/item")
		})
	})
}

// hop is a server that passes POSTs on, and its receiver.
type hop struct {
	daemon
	desk
	// These are processor times. inEnds is that of the sender and the receiver.
	inServer, inStore, inEnds time.Duration

	mu       sync.Mutex
	received []webhook
}

type webhook struct {
	body   []byte
	header http.Header
}

func newHop(s *scope, command func(address, to string) *exec.Cmd) *hop {
	h := new(hop)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body := make([]byte, r.ContentLength)
		n, _ := io.ReadFull(r.Body, body)
		h.mu.Lock()
		h.received = append(h.received, webhook{body, r.Header})
		h.mu.Unlock()
		_ = h.Load().handle(body[:n])
	}))
	s.Cleanup(receiver.Close)
	h.daemon = startDaemon(s, func(address string) *exec.Cmd { return command(address, receiver.URL) })
	return h
}

// load sends n messages in each round. Off the clock, it checks that each arrived once and passes verify.
func (h *hop) load(s *scope, n int, verify func([]byte, http.Header) error) load {
	bodies, post := numbered(n), poster(s, h.address)
	inOthers := func() time.Duration { return processorTime(s.ctx) - timeOf(os.Getpid()) - timeOf(h.pid) }
	var arrivals *tally
	return load{calls: 1, items: n, external: true, before: func() {
		arrivals = h.admit(n, nil)
		h.inStore -= inOthers()
		h.inServer -= timeOf(h.pid)
		h.inEnds -= timeOf(os.Getpid())
	}, op: func(int) {
		share(n, writers, func(i int) { post(sink.Message{Body: bodies[i]}, time.Time{}) })
		arrivals.wait(s.ctx)
	}, after: func() {
		time.Sleep(100 * time.Millisecond) // for the last messages to be settled
		h.inServer += timeOf(h.pid)
		h.inEnds += timeOf(os.Getpid())
		h.inStore += inOthers()
		arrivals.verify(n)
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, w := range h.received {
			check(verify(w.body, w.header))
		}
		h.received = nil
	}}
}
