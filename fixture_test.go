package parsec_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/onethread"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(childVariable); path != "" {
		runChild(path)
	}
	onethread.Use()
	goleak.VerifyTestMain(m)
}

var errDown = errors.New("503 Service Unavailable")

// receiver is a sink that notes each attempt, and answers as told.
type receiver struct {
	name  string
	start time.Time

	mu     sync.Mutex
	answer func(context.Context, sink.Message) error // nil delivers
	times  []time.Duration
	ids    []string
}

func newReceiver(name string, err error) *receiver {
	r := &receiver{name: name, start: time.Now()}
	r.set(err)
	return r
}

func (r *receiver) Name() string { return r.name }

func (r *receiver) Send(ctx context.Context, m sink.Message) error {
	r.mu.Lock()
	r.times, r.ids = append(r.times, time.Since(r.start)), append(r.ids, m.ID)
	answer := r.answer
	r.mu.Unlock()
	return answer(ctx, m)
}

func (r *receiver) set(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = func(context.Context, sink.Message) error { return err }
}

func (r *receiver) attempts() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ids)
}

func hang(ctx context.Context, _ sink.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

// open starts a Parsec without jitter, in memory unless opts names a store.
func open(t *testing.T, opts parsec.Options, sinks ...sink.Sink) *parsec.Parsec {
	t.Helper()
	if opts.DLQ == nil && opts.DLQURL == "" {
		opts.DLQURL = "memory:"
	}
	opts.Sinks, opts.Logger, opts.SinkRetry.JitterFraction = sinks, slog.New(slog.DiscardHandler), retrier.NoJitter
	p, err := parsec.New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func guarded(o parsec.SinkOptions) parsec.Options {
	return parsec.Options{PerSink: map[string]parsec.SinkOptions{"orders": o}}
}

func statusOf(t *testing.T, p *parsec.Parsec, name string) parsec.SinkStatus {
	t.Helper()
	for _, s := range must(p.Status(t.Context())).Sinks {
		if s.Name == name {
			return s
		}
	}
	t.Fatalf("status has no sink %q", name)
	return parsec.SinkStatus{}
}

// queue is the DLQ or the outbox.
type queue interface {
	List(context.Context, string, dlq.ListOptions) (dlq.Page, error)
	Export(context.Context, io.Writer, string, dlq.Filter) (int64, error)
}

func items(t *testing.T, q queue) []dlq.Item {
	t.Helper()
	return must(q.List(t.Context(), "orders", dlq.ListOptions{Limit: dlq.MaxPageSize})).Items
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func refused(t *testing.T, err, code error, mention string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want %v that mentions %q", err, code, mention)
	}
}
