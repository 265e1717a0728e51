package main

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// BenchmarkIntake compares a plain POST with the Enqueue RPC, on one server with no workers.
func BenchmarkIntake(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, s *scope, server backend) {
		f, calls, body := newFixture(s, server(s), nil), scaled(6400), text(bodyBytes)
		address := serve(s, f.parsec)
		send := poster(s, address)
		post := func(int) { send(body) }
		remote := own(s, must(rpc.Dial(address, token, "")))
		enqueue := func(int) {
			must(remote.Publish(s.ctx, service.Target{Sink: topic, Async: true}, sink.Message{Body: body}))
		}

		compare(b, load{calls: calls, goroutines: writers, op: post}, load{calls: calls, goroutines: writers, op: enqueue})
		expect("messages in the outbox", f.waiting(s), 2*rounds*calls)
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

// poster returns how to send a body to the intake at an address. Headers are names and values, alternating.
func poster(s *scope, address string) func(body []byte, headers ...string) {
	transport, url := &http.Transport{MaxIdleConnsPerHost: writers}, "http://"+address+"/v1/send/"+topic
	s.Cleanup(transport.CloseIdleConnections)
	return func(body []byte, headers ...string) {
		request := must(http.NewRequestWithContext(s.ctx, http.MethodPost, url, bytes.NewReader(body)))
		request.Header.Set("Authorization", "Bearer "+token)
		request.Header.Set("Content-Type", "application/json")
		for i := 0; i < len(headers); i += 2 {
			request.Header.Set(headers[i], headers[i+1])
		}
		response := must(transport.RoundTrip(request))
		must(io.Copy(io.Discard, response.Body))
		check(response.Body.Close())
		expect("the intake's status", response.StatusCode, http.StatusAccepted)
	}
}
