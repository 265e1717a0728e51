package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const (
	rigToken     = "management-s3cret"
	rigReader    = "reader-s3cret"
	rigPublisher = "publisher-s3cret"
	rigBodyBytes = 1 << 20
)

// rig is a Parsec behind a real server, mounted under /ops. Its sink "orders"
// fails until up is set, and "stuck" waits until it is cancelled.
type rig struct {
	t        testing.TB
	p        *parsec.Parsec
	handler  *Handler
	addr     string
	url      string
	client   *http.Client
	up       atomic.Bool
	sent     atomic.Int64 // deliveries of orders
	waiting  atomic.Int64 // sends in stuck
	mu       sync.Mutex
	last     sink.Message
	auditLog []dlq.AuditEvent
}

type rigOption func(*parsec.Options, *Options)

func newRig(t testing.TB, options ...rigOption) *rig {
	r := &rig{t: t, client: &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}}
	logger := slog.New(slog.DiscardHandler)
	popts := parsec.Options{
		DLQURL: "memory:", MaxBodyBytes: rigBodyBytes, NoWorkers: true, Logger: logger, SinkRetry: retrier.Config{MaxAttempts: 1},
		Sinks: []sink.Sink{sink.Func("orders", r.deliver), sink.Func("stuck", r.wait)},
		Audit: func(e dlq.AuditEvent) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.auditLog = append(r.auditLog, e)
		},
	}
	opts := Options{Token: rigToken, ReadOnlyToken: rigReader, PublishOnlyToken: rigPublisher, Logger: logger}
	for _, option := range options {
		option(&popts, &opts)
	}
	var err error
	r.p, err = parsec.New(t.Context(), popts)
	r.check(err)
	r.handler, err = New(r.p, opts)
	r.check(err)
	r.addr = serveOn(t, NewServer(http.StripPrefix("/ops", r.handler)))
	r.url = "http://" + r.addr + "/ops"
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		if err := errors.Join(r.handler.Close(), r.p.Close()); err != nil {
			t.Error(err)
		}
	})
	return r
}

func serveOn(t testing.TB, server *http.Server) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		_ = server.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func (r *rig) deliver(_ context.Context, m sink.Message) error {
	if !r.up.Load() {
		return errors.New("503 try later")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = m
	r.sent.Add(1)
	return nil
}

func (r *rig) wait(ctx context.Context, _ sink.Message) error {
	r.waiting.Add(1)
	defer r.waiting.Add(-1)
	<-ctx.Done()
	return ctx.Err()
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) park(m sink.Message) string {
	r.t.Helper()
	id, err := r.p.DLQ().Park(r.t.Context(), "orders", m, dlq.Failure{
		Reason: retrier.Exhausted, Attempts: 1, Error: "503 try later", History: []retrier.Attempt{{At: time.Now(), Error: "503 try later"}},
	})
	r.check(err)
	return id
}

func (r *rig) parkMany(n int) {
	for i := range n {
		r.park(sink.Message{ID: fmt.Sprint("m", i), Body: fmt.Appendf(nil, "%-256d", i)})
	}
}

func (r *rig) count() int64 {
	r.t.Helper()
	n, err := r.p.DLQ().Count(r.t.Context(), "orders", dlq.Filter{})
	r.check(err)
	return n
}

func (r *rig) lastAudit() (event dlq.AuditEvent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.auditLog) > 0 {
		event = r.auditLog[len(r.auditLog)-1]
	}
	return event
}

func (r *rig) dial(token string) *rpc.Client {
	remote, err := rpc.Dial(r.url, token, "")
	r.check(err)
	r.t.Cleanup(func() { _ = remote.Close() })
	return remote
}

type answer struct {
	status int
	header http.Header
	text   string
}

func (r *rig) request(ctx context.Context, verb, path, token string, body io.Reader, header ...string) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, verb, r.url+path, body)
	if err != nil {
		return answer{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	response, err := r.client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text)}, err
}

// curl calls a method as curl would.
func (r *rig) curl(token, method, body string, header ...string) answer {
	r.t.Helper()
	a, err := r.request(r.t.Context(), http.MethodPost, rpcPrefix+method, token, strings.NewReader(body), header...)
	r.check(err)
	return a
}

func (r *rig) get(path, token string) answer {
	r.t.Helper()
	a, err := r.request(r.t.Context(), http.MethodGet, path, token, nil)
	r.check(err)
	return a
}

func (r *rig) expect(a answer, status int, parts ...string) {
	r.t.Helper()
	for _, part := range append(parts, "") {
		if a.status != status || !strings.Contains(a.text, part) {
			r.t.Errorf("got %d %.600s\nwant %d with %s", a.status, a.text, status, part)
			return
		}
	}
}

// refused expects an error whose code is in its text and its metadata.
func (r *rig) refused(a answer, status int, code error, parts ...string) {
	r.t.Helper()
	r.expect(a, status, append(parts, code.Error()+": ")...)
	if got := a.header.Get(rpc.CodeHeader); got != code.Error() {
		r.t.Errorf("%s is %q, want %s", rpc.CodeHeader, got, code)
	}
}

func (r *rig) until(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func asJSON[T any](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
