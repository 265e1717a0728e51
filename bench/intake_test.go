package main

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// BenchmarkIntake compares a plain POST with the Enqueue RPC, on one server with no workers.
func BenchmarkIntake(b *testing.B) {
	on(b, fourStores(), func(b *testing.B, s *scope, server backend) {
		f, calls, body := newFixture(s, server(s), nil), scaled(6400), text(bodyBytes)
		handler := must(admin.New(f.parsec, admin.Options{Token: token, Logger: logAt(slog.LevelWarn)}))
		listener, httpServer := must(net.Listen("tcp", "127.0.0.1:0")), admin.NewServer(handler)
		var serving sync.WaitGroup
		serving.Go(func() { _ = httpServer.Serve(listener) })
		s.Cleanup(serving.Wait)
		own(s, httpServer)
		own(s, handler)

		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writers}}
		s.Cleanup(client.CloseIdleConnections)
		url := "http://" + listener.Addr().String() + "/v1/send/" + topic
		post := func(int) {
			request := must(http.NewRequestWithContext(s.ctx, http.MethodPost, url, bytes.NewReader(body)))
			request.Header.Set("Authorization", "Bearer "+token)
			request.Header.Set("Content-Type", "application/json")
			response := must(client.Do(request))
			must(io.Copy(io.Discard, response.Body))
			check(response.Body.Close())
			expect("the intake's status", response.StatusCode, http.StatusAccepted)
		}
		remote := own(s, must(rpc.Dial(listener.Addr().String(), token, "")))
		enqueue := func(int) {
			must(remote.Publish(s.ctx, service.Target{Sink: topic, Async: true}, sink.Message{Body: body}))
		}

		compare(b, load{calls: calls, goroutines: writers, op: post}, load{calls: calls, goroutines: writers, op: enqueue})
		expect("messages in the outbox", f.waiting(s), 2*rounds*calls)
	})
}
