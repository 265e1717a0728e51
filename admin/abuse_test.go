package admin

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/sink"
)

// allocatesUnder fails the test if do allocates more than limit, garbage included.
func allocatesUnder(t *testing.T, limit uint64, do func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > limit {
		t.Errorf("allocated %d MiB, over %d", used>>20, limit>>20)
	}
}

func connectTo(t testing.TB, addr string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	return conn
}

// open sends the head of a call, and leaves its body to the caller.
func (r *rig) open(token, method, header string) net.Conn {
	conn := connectTo(r.t, r.addr)
	fmt.Fprintf(conn, "POST /ops%s%s HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\n%s\r\n\r\n", rpcPrefix, method, token, header)
	return conn
}

func (r *rig) answerOn(conn net.Conn) answer {
	r.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	r.check(err)
	text, err := io.ReadAll(response.Body)
	r.check(err)
	return answer{response.StatusCode, response.Header, string(text)}
}

// feed writes chunk again and again, until the answer comes.
func (r *rig) feed(conn net.Conn, chunk string, pause time.Duration) answer {
	r.t.Helper()
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for frame := fmt.Appendf(nil, "%x\r\n%s\r\n", len(chunk), chunk); ; time.Sleep(pause) {
			if _, err := conn.Write(frame); err != nil {
				return
			}
		}
	})
	defer feeding.Wait()
	defer conn.Close()
	return r.answerOn(conn)
}

const chunked = "Transfer-Encoding: chunked"

func TestRefusalDoesNotWaitForTheBody(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.BodyTimeout = time.Hour })
	r.refused(r.answerOn(r.open("wrong", "Publish", "Content-Length: 1000")), 401, parsec.ErrAuthDenied)
	r.refused(r.answerOn(r.open(rigReader, "DlqImport", chunked)), 403, parsec.ErrAuthDenied)
	r.refused(r.answerOn(r.open(rigToken, "Publish", "Content-Length: 1000000000")), 400, parsec.ErrInvalidArgument, "max_body_bytes")
	r.refused(r.answerOn(r.open(rigToken, "DlqList", "Content-Length: 100000")), 400, parsec.ErrInvalidArgument, "65536")
}

func TestEndlessBodies(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.MaxImportBytes = 1 << 20 })
	spaces := strings.Repeat(" ", 32<<10)
	allocatesUnder(t, 128<<20, func() {
		for method, setting := range map[string]string{"Publish": "max_body_bytes", "Status": "for this method", "DlqImport": "MaxImportBytes"} {
			r.refused(r.feed(r.open(rigToken, method, chunked), spaces, 0), 400, parsec.ErrInvalidArgument, setting)
		}
	})
	_, err := r.dial(rigToken).Import(t.Context(), strings.NewReader(strings.Repeat(spaces, 100)), dlq.CopyOptions{})
	if !errors.Is(err, parsec.ErrInvalidArgument) || !strings.Contains(err.Error(), "MaxImportBytes") {
		t.Errorf("a streamed import past the limit: %v", err)
	}
}

func TestSlowBodies(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.BodyTimeout = 200 * time.Millisecond })
	silent := r.open(rigToken, "Publish", "Content-Length: 1000")
	health := connectTo(t, r.addr)
	fmt.Fprint(health, "GET /ops/healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\n")
	r.refused(r.feed(r.open(rigToken, "Publish", chunked), " ", 10*time.Millisecond), 504, parsec.ErrInvalidArgument, "too slowly")
	r.refused(r.answerOn(silent), 504, parsec.ErrInvalidArgument, "too slowly")
	if _, err := io.ReadAll(health); err != nil {
		t.Errorf("a health check whose body never comes keeps its connection: %v", err)
	}

	// The limit is on the body, and not on the work that follows.
	r.parkMany(6)
	r.up.Store(true)
	r.expect(r.curl(rigToken, "DlqReplayAll", `{"sink":"orders","all":true,"rate":10}`), 200, `"delivered":6`)
}

func TestRequestsThatDecodeToMuchMore(t *testing.T) {
	r := newRig(t)
	deflate := func(text string) string {
		var out bytes.Buffer
		z, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
		_, _ = io.WriteString(z, text)
		r.check(z.Close())
		return out.String()
	}
	r.expect(r.curl(rigToken, "Publish", deflate(`{"sink":"orders"}`), "Content-Encoding", "gzip"), 200)
	for _, c := range []struct {
		body, want string
		header     []string
	}{
		{strings.Repeat(deflate(strings.Repeat(" ", 1<<20)), 1000), "once decompressed", []string{"Content-Encoding", "gzip"}},
		{`{"messages":` + strings.Repeat("[", 1<<20), "objects", nil},
		{strings.Repeat(`{"messages":[`, 3000), "unknown field", nil},
		{`{"messages":[` + strings.Repeat("{},", 1<<19) + "{}]}", "objects", nil},
		{strings.Repeat("\x1a\x00", 1<<19), "objects", []string{"Content-Type", "application/proto"}},
	} {
		allocatesUnder(t, 48<<20, func() {
			r.refused(r.curl(rigToken, "PublishBatch", c.body, c.header...), 400, parsec.ErrInvalidArgument, c.want)
		})
	}
}

// hold keeps n publishes in flight until release is called.
func (r *rig) hold(n int, m sink.Message) (release func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	remote := r.dial(rigPublisher)
	var sends sync.WaitGroup
	for range n {
		sends.Go(func() {
			if p, err := remote.Publish(ctx, service.Target{Sink: "stuck"}, m); p.Outcome != dlq.DeadLettered {
				r.t.Errorf("a held send: %+v, %v", p, err)
			}
		})
	}
	r.until("the sends begin", func() bool { return r.waiting.Load() == int64(n) })
	return func() {
		cancel()
		sends.Wait()
	}
}

func TestSendsInFlight(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.MaxSends = 4 })
	release := r.hold(3, sink.Message{})
	r.refused(r.curl(rigToken, "Publish", `{"sink":"stuck"}`), 429, parsec.ErrSinkUnavailable, "4 sends in flight", "max_in_flight")
	r.refused(r.curl(rigToken, "PublishBatch", `{"sink":"orders","messages":[{},{}]}`), 429, parsec.ErrSinkUnavailable)
	r.expect(r.curl(rigToken, "Enqueue", `{"sink":"orders"}`), 200)
	r.expect(r.get("/readyz", ""), 200)
	release()
	results, err := r.dial(rigToken).PublishBatch(t.Context(), service.Target{Sink: "orders"}, make([]sink.Message, 10))
	if err != nil || len(results) != 10 || r.count() != 10 {
		t.Errorf("a batch wider than the limit: %d results, %d parked, %v", len(results), r.count(), err)
	}
}

func TestBytesInFlight(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.MaxBytesInFlight = rigBodyBytes + callBytes + 1000 })
	release := r.hold(1, sink.Message{Body: make([]byte, rigBodyBytes)})
	r.refused(r.curl(rigToken, "Publish", `{"sink":"orders"}`), 429, parsec.ErrSinkUnavailable, "MaxBytesInFlight")
	r.expect(r.get("/readyz", ""), 200)
	r.expect(r.get("/metrics", rigReader), 200)
	release()
	r.refused(r.answerOn(r.open(rigToken, "Publish", "Content-Length: 3000000")), 429, parsec.ErrSinkUnavailable, "MaxBytesInFlight")
	r.refused(r.feed(r.open(rigToken, "Publish", chunked), strings.Repeat(" ", 32<<10), 0), 429, parsec.ErrSinkUnavailable, "MaxBytesInFlight")
	r.until("the bytes are given back", func() bool { return r.curl(rigToken, "Publish", `{"sink":"orders"}`).status == 200 })
}

func TestConsoleFormsShareTheBytesInFlight(t *testing.T) {
	r := newRig(t, func(_ *parsec.Options, o *Options) { o.MaxBytesInFlight = rigBodyBytes + callBytes + 1000 })
	jar, err := cookiejar.New(nil)
	r.check(err)
	r.client.Jar = jar
	post := func(path, form string) answer {
		a, err := r.request(t.Context(), http.MethodPost, path, "", strings.NewReader(form), "Content-Type", "application/x-www-form-urlencoded")
		r.check(err)
		return a
	}
	edit := "/edit?id=" + r.park(sink.Message{})
	release := r.hold(1, sink.Message{Body: make([]byte, rigBodyBytes)})
	r.expect(post("/sign-in", "token="+rigToken), 200)
	r.expect(post(edit, "body=mended"), 503, ">the server is at its limit", "MaxBytesInFlight")
	release()
	r.up.Store(true)
	r.until("the edit is sent", func() bool { return post(edit, "body=mended").status == 200 })
	if r.sent.Load() != 1 {
		t.Errorf("%d messages were delivered, want 1", r.sent.Load())
	}
	r.until("the form's bytes are given back", func() bool {
		return r.curl(rigToken, "Publish", `{"sink":"orders","body":"`+strings.Repeat("x", rigBodyBytes)+`"}`).status == 200
	})
}

func TestIdleConnections(t *testing.T) {
	r := newRig(t)
	allocatesUnder(t, 64<<20, func() {
		for range 1000 {
			connectTo(t, r.addr)
		}
		r.expect(r.get("/healthz", ""), 200)
		r.expect(r.curl(rigToken, "Status", ""), 200)
	})

	// Past the cap, newcomers push out those that have been idle longest.
	server := newServer(r.handler, 10, 20)
	server.ReadHeaderTimeout = time.Hour
	addr := serveOn(t, server)
	var conns []net.Conn
	for range 30 {
		conns = append(conns, connectTo(t, addr))
	}
	for i, conn := range conns[:20] {
		if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("idle connection %d is still open", i)
		}
	}
	conn := connectTo(t, addr)
	fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
	r.expect(r.answerOn(conn), 200)
}
