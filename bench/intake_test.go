package main

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// BenchmarkIntake compares a plain POST, and the Enqueue RPC, with the library. Nothing is delivered.
func BenchmarkIntake(b *testing.B) {
	on(b, nearAndDistantStores(), func(b *testing.B, _ *scope, server backend) {
		for _, fo := range forms() {
			by := func(route string, client func(s *scope, address string) func(sink.Message, time.Time)) {
				sub(b, route, func(b *testing.B, s *scope) {
					served, library := newFixture(s, server(s), nil), newFixture(s, server(s), nil)
					compare(b, fo.load(client(s, serve(s, fo.start(served, false)))), fo.inProcess(library))
					expect("messages in the outboxes", served.waiting(s)+library.waiting(s), 2*rounds*scaled(fo.calls))
				})
			}
			by(fo.name+"/post", poster)
			by(fo.name+"/rpc", func(s *scope, address string) func(sink.Message, time.Time) {
				remote := own(s, must(rpc.Dial(address, token, "")))
				return func(m sink.Message, at time.Time) {
					must(remote.Publish(s.ctx, service.Target{Sink: topic, Async: true, SendAt: []time.Time{at}}, m))
				}
			})
		}
	})
}

// serve serves p in this process, and returns the address.
func serve(s *scope, p *parsec.Parsec) string {
	handler := must(admin.New(p, admin.Options{Token: token, Logger: logAt(slog.LevelWarn)}))
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), admin.NewServer(handler)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	s.Cleanup(serving.Wait)
	own(s, server)
	own(s, handler)
	return listener.Addr().String()
}

// poster returns how to send a message to the intake at an address, with a send time or zero.
func poster(s *scope, address string) func(sink.Message, time.Time) {
	transport, url := &http.Transport{MaxIdleConnsPerHost: writers}, "http://"+address+"/v1/send/"+topic
	s.Cleanup(transport.CloseIdleConnections)
	return func(m sink.Message, at time.Time) {
		request := must(http.NewRequestWithContext(s.ctx, http.MethodPost, url, bytes.NewReader(m.Body)))
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("Content-Type", "application/json")
		if m.Tenant != "" {
			request.Header.Set("Parsec-Tenant", m.Tenant)
		}
		if m.OrderKey != "" {
			request.Header.Set("Parsec-Order-Key", m.OrderKey)
		}
		if !at.IsZero() {
			request.Header.Set("Parsec-Send-At", at.Format(time.RFC3339Nano))
		}
		response := must(transport.RoundTrip(request))
		must(io.Copy(io.Discard, response.Body))
		check(response.Body.Close())
		expect("the intake's status", response.StatusCode, http.StatusAccepted)
	}
}
