package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink/webhooksink"
)

const token = "a-token-for-a-server-on-loopback"

// BenchmarkRoutes compares each command, by each route, with the library on a
// store of the same kind and size. The sink is a webhook on loopback.
func BenchmarkRoutes(b *testing.B) {
	scoped(b, func(s *scope) {
		binary := parsecBinary(s)
		on(b, nearAndDistantStores(), func(b *testing.B, s *scope, server backend) {
			// Each route has new stores, so that both of its sides have the same past.
			by := func(name string, f func(*testing.B, *scope, *routes)) {
				sub(b, name, func(b *testing.B, s *scope) { f(b, s, newRoutes(s, server, binary)) })
			}
			by("console", func(b *testing.B, s *scope, r *routes) { r.console(b, s) })
			by("rpc", func(b *testing.B, s *scope, r *routes) { r.compare(b, s, 100, r.rpc()) })
			by("cli", func(b *testing.B, s *scope, r *routes) { r.compare(b, s, 3, r.cliToServer()) })
			if server(s).url() != (memoryPlace{}).url() { // another process cannot open it
				by("cli-direct", func(b *testing.B, s *scope, r *routes) { r.compare(b, s, 3, r.cliToStore(s)) })
			}
		})
		// No command can be quicker than this.
		sub(b, "process-start", func(b *testing.B, s *scope) {
			path := binary()
			m := samples{load: load{calls: 20, op: func(int) { output(program(s, path, "--version"), io.Discard) }}}
			m.round()
			b.ReportMetric(percentile(m.latencies, 50), "p50-µs")
		})
	})
}

// routes holds what the commands on one kind of store share.
type routes struct {
	binary   func() string
	size     int
	webhook  *webhooksink.Sink
	received atomic.Int64
	// library is the baseline, served is behind the server, and direct is the binary's to open.
	library, served *fixture
	direct          place
	address, config string
}

func newRoutes(s *scope, server backend, binary func() string) *routes {
	r := &routes{binary: binary, size: perTenant * max(scaled(1000), 100), direct: server(s)}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		if n, _ := io.Copy(io.Discard, request.Body); n == bodyBytes {
			r.received.Add(1)
		}
	}))
	s.Cleanup(receiver.Close)
	r.webhook = must(webhooksink.New(topic, webhooksink.Config{URL: receiver.URL}))
	r.library, r.served = newFixture(s, server(s), r.webhook), newFixture(s, server(s), r.webhook)
	r.config = filepath.Join(s.tempDir(), "parsec.yaml")
	check(os.WriteFile(r.config, fmt.Appendf(nil, "sinks:\n  %s: {type: webhook, url: %q}\n", topic, receiver.URL), 0o600))
	r.address = serve(s, r.served.parsec)
	return r
}

// route is a way to a store.
type route struct {
	// reach lends out the store, off the clock.
	reach func(use func(*fixture))
	// runner returns how to run c on an id.
	runner func(s *scope, c command) func(id string) int
	// external is as in load.
	external bool
}

func (r *routes) compare(b *testing.B, s *scope, calls int, measured route) {
	for _, c := range slices.Concat(commands(s, r.size), outboxCommands(s, r.size)) {
		sub(b, c.name, func(b *testing.B, s *scope) {
			sends := 0
			side := func(via route, calls int) load {
				if c.items > 1 {
					calls = 1
				}
				sends += rounds * calls * c.sends
				var ids []string
				via.reach(func(f *fixture) {
					if f.fill(r.size); c.targets != nil {
						ids = c.targets(f, rounds*calls)
					} else {
						ids = f.sample(rounds * calls)
					}
				})
				run := via.runner(s, c)
				l := load{calls: calls, items: c.items, external: via.external, op: func(i int) { expect(c.name, run(ids[i]), c.want) }}
				if c.prepare != nil {
					l.before = func() { via.reach(c.prepare) }
				}
				return l
			}
			r.received.Store(0)
			compare(b, side(measured, scaledCalls(calls)), side(r.inProcess(), scaledCalls(100)))
			expect("requests received", r.received.Load(), sends)
		})
	}
}

// scaledCalls never grows, since each call may need an item of its own.
func scaledCalls(n int) int { return min(n, scaled(n)) }

func (f *fixture) lend(use func(*fixture)) { use(f) }

func (r *routes) inProcess() route {
	return route{reach: r.library.lend, runner: func(_ *scope, c command) func(string) int {
		local := service.Local(r.library.parsec, nil)
		return func(id string) int { return c.call(local, id) }
	}}
}

func (r *routes) rpc() route {
	return route{reach: r.served.lend, runner: func(s *scope, c command) func(string) int {
		remote := own(s, must(rpc.Dial(r.address, token, "")))
		return func(id string) int { return c.call(remote, id) }
	}}
}

func (r *routes) cliToServer() route {
	return route{external: true, reach: r.served.lend, runner: func(s *scope, c command) func(string) int {
		return r.cli(s, c, "--server", r.address, "--token", token)
	}}
}

func (r *routes) cliToStore(s *scope) route {
	return route{
		external: true,
		reach:    func(use func(*fixture)) { within(s.ctx, func(s *scope) { use(newFixture(s, r.direct, r.webhook)) }) },
		runner: func(s *scope, c command) func(string) int {
			return r.cli(s, c, "--dlq", r.direct.url(), "--config", r.config)
		},
	}
}

func (r *routes) cli(s *scope, c command, flags ...string) func(id string) int {
	binary, dir := r.binary(), s.tempDir()
	return func(id string) int {
		args := strings.Fields(strings.NewReplacer("ID", id, "SINK", topic, "PAGE", strconv.Itoa(pageSize), "FILE", filepath.Join(dir, "backup")).Replace(c.line))
		cmd := program(s, binary, slices.Concat(args, flags, []string{"--data-dir", dir})...)
		cmd.Stdin = bytes.NewReader(c.input)
		if c.read == nil {
			var lines lineCounter
			output(cmd, &lines)
			return int(lines)
		}
		var out bytes.Buffer
		output(cmd, &out)
		var result struct{ Payload payload }
		check(json.Unmarshal(out.Bytes(), &result))
		return c.read(result.Payload)
	}
}
