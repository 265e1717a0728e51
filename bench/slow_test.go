package main

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec/test/testserver"
)

func distantStores() []kind {
	return []kind{
		{"redis-1ms", func(s *scope) backend { return redisAt(distant(s, testserver.OwnRedis(s))) }},
		{"postgres-1ms", func(s *scope) backend { return postgresAt(s, distant(s, testserver.OwnPostgres(s))) }},
	}
}

func nearAndDistantStores() []kind { return append(fourStores(), distantStores()...) }

// BenchmarkSlowStore repeats the main comparisons where a round trip or a commit costs more.
func BenchmarkSlowStore(b *testing.B) {
	syncing := kind{"redis-fsync", func(s *scope) backend {
		return redisAt(testserver.OwnRedis(s, "--appendonly", "yes", "--appendfsync", "always").URL)
	}}
	on(b, append(distantStores(), syncing), func(b *testing.B, _ *scope, server backend) {
		parks(b, server, shape{"park-lone", bodyBytes, 1, 1, 100}, shape{"park-64", bodyBytes, 1, writers, 3200})
		bulks(b, server, 5000, 40)
		enqueues(b, server, 3200)
	})
}

// distance is added to each round trip.
const distance = time.Millisecond

// distant returns the server's URL by way of a proxy that delays every request.
func distant(s *scope, server *testserver.Server) string {
	var relays sync.WaitGroup
	s.Cleanup(relays.Wait)
	ctx, stop := context.WithCancel(s.ctx)
	s.Cleanup(stop)
	listener := own(s, must(net.Listen("tcp", "127.0.0.1:0")))
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { relay(ctx, client, server.Addr) })
		}
	})
	return strings.Replace(server.URL, server.Addr, listener.Addr().String(), 1)
}

// relay keeps reading while earlier bytes wait, so that the delay does not limit bandwidth.
func relay(ctx context.Context, client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()

	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	var pumps sync.WaitGroup
	defer pumps.Wait()
	pumps.Go(func() {
		defer client.Close()
		_, _ = io.Copy(client, server)
	})
	pumps.Go(func() {
		defer server.Close()
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			_, _ = server.Write(c.data) // after a failure the reading side ends the relay
		}
	})
	defer close(chunks)
	for buffer := make([]byte, 64<<10); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(distance)}
	}
}
