package dlq_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("503 Service Unavailable")

// fixture is a queue in memory, with a sink "orders" that makes one attempt.
type fixture struct {
	*dlq.Queue
	t     *testing.T
	store dlq.Store

	mu      sync.Mutex
	answer  func(context.Context, sink.Message) error // nil delivers
	sent    []sink.Message
	audited []dlq.AuditEvent
}

func newFixture(t *testing.T, opts ...memdlq.Option) *fixture {
	t.Helper()
	return newFixtureOn(t, must(memdlq.New(opts...)), dlq.Options{})
}

func newFixtureOn(t *testing.T, store dlq.Store, opts dlq.Options) *fixture {
	t.Helper()
	f := &fixture{t: t, store: store}
	if opts.Sinks == nil {
		opts.Sinks = []sink.Sink{must(retrier.New(sink.Func("orders", f.send), retrier.Config{MaxAttempts: 1}))}
	}
	opts.Logger = slog.New(slog.DiscardHandler)
	opts.Audit = func(e dlq.AuditEvent) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.audited = append(f.audited, e)
	}
	f.Queue = must(dlq.New(store, opts))
	t.Cleanup(func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) send(ctx context.Context, m sink.Message) error {
	f.mu.Lock()
	f.sent = append(f.sent, m)
	answer := f.answer
	f.mu.Unlock()
	if answer == nil {
		return nil
	}
	return answer(ctx, m)
}

// fail makes the sink answer err from now on, and forgets what it was sent.
func (f *fixture) fail(err error) {
	f.answer, f.sent = func(context.Context, sink.Message) error { return err }, nil
}

func (f *fixture) sentIDs() []string {
	var ids []string
	for _, m := range f.sent {
		ids = append(ids, m.ID)
	}
	return ids
}

// park adds an exhausted message with the given message id, and returns its item's id.
func (f *fixture) park(messageID string) string {
	return f.parkWith(sink.Message{ID: messageID, Body: []byte("body")}, retrier.Exhausted, errDown.Error())
}

func (f *fixture) parkWith(m sink.Message, reason dlq.Reason, text string) string {
	return must(f.Park(f.t.Context(), "orders", m, dlq.Failure{Reason: reason, Attempts: 1, Error: text}))
}

func (f *fixture) count() int64 { return must(f.Count(f.t.Context(), "orders", dlq.Filter{})) }

func (f *fixture) export() string {
	var out bytes.Buffer
	must(f.Export(f.t.Context(), &out, "", dlq.Filter{}))
	return out.String()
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

func sameList(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func refused(t *testing.T, err, code error, mention string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want %v that mentions %q", err, code, mention)
	}
}
