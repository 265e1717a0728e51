package operator_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

const hooks = "hooks"

type store interface {
	dlq.Store
	outbox.Opener
}

// site is one store, the processes on it, and the receivers that they send to.
type site struct {
	*testing.T
	ctx   context.Context
	store store

	mu sync.Mutex
	// answer, unless nil, answers each send.
	answer func(context.Context, sink.Message) error
	sent   []string
	audit  []dlq.AuditEvent
}

func newSite(t *testing.T, st store) *site {
	t.Cleanup(func() { _ = st.Close() })
	return &site{T: t, ctx: t.Context(), store: st}
}

func inMemory(t *testing.T) *site { return newSite(t, must(memdlq.New())) }

// storeKinds returns a way to make an empty store of each kind, by name.
func storeKinds(t *testing.T) map[string]func(*testing.T) store {
	redis, postgres := testserver.Redis(t), testserver.Postgres(t)
	unique := func() string { return "t" + strings.ToLower(rand.Text()) }
	return map[string]func(*testing.T) store{
		"memory": func(*testing.T) store { return must(memdlq.New()) },
		"bolt": func(t *testing.T) store {
			return must(boltdlq.OpenURL(t.Context(), "bolt:"+filepath.Join(t.TempDir(), "parsec.db")))
		},
		"redis":    func(t *testing.T) store { return must(redisdlq.OpenURL(t.Context(), redis.URL+"?prefix="+unique())) },
		"postgres": func(t *testing.T) store { return must(pgdlq.OpenURL(t.Context(), postgres.URL+"&schema="+unique())) },
	}
}

// start runs a process. A failed message waits an hour, unless opts says otherwise.
func (s *site) start(opts parsec.Options) *parsec.Parsec {
	if opts.DLQ == nil {
		opts.DLQ = s.store
	}
	opts.Logger, opts.Sinks = slog.New(slog.DiscardHandler), []sink.Sink{sink.Func(hooks, s.send), sink.Func("mail", s.send)}
	opts.OutboxRetry.JitterFraction = retrier.NoJitter
	if opts.OutboxRetry.Schedule == nil {
		opts.OutboxRetry.Schedule = slices.Repeat([]time.Duration{time.Hour}, 10)
	}
	opts.Audit = func(e dlq.AuditEvent) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.audit = append(s.audit, e)
	}
	p := must(parsec.New(s.ctx, opts))
	s.Cleanup(func() { _ = p.Close() })
	return p
}

// console runs a process that sends nothing from the outbox, as a command does.
func (s *site) console() *parsec.Parsec { return s.start(parsec.Options{NoWorkers: true}) }

var errDown = errors.New("503 Service Unavailable")

// send fails a message whose subject is "fail" or "reject", unless there is an answer.
func (s *site) send(ctx context.Context, m sink.Message) error {
	s.mu.Lock()
	s.sent = append(s.sent, m.ID)
	answer := s.answer
	s.mu.Unlock()
	switch {
	case answer != nil:
		return answer(ctx, m)
	case m.Subject == "fail":
		return errDown
	case m.Subject == "reject":
		return sink.Terminal(errors.New("400 Bad Request"))
	}
	return nil
}

func (s *site) answerWith(answer func(context.Context, sink.Message) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func accept(context.Context, sink.Message) error { return nil }

func (s *site) sends() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sent)
}

func (s *site) lastAudit() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.audit[len(s.audit)-1]
	return fmt.Sprintf("%s %s %s%s %v", e.Action, e.Outcome, e.Sink, cmp.Or(e.Tenant, strings.Join(e.IDs, ",")), e.Counts)
}

func (s *site) enqueue(p *parsec.Parsec, m sink.Message, opts ...parsec.EnqueueOption) {
	must(p.Enqueue(s.ctx, hooks, m, opts...))
}

// enqueueMany gives the messages the ids prefix0, prefix1 and so on.
func (s *site) enqueueMany(p *parsec.Parsec, n int, prefix string, like sink.Message, opts ...parsec.EnqueueOption) {
	messages := slices.Repeat([]sink.Message{like}, n)
	for i := range messages {
		messages[i].ID = fmt.Sprint(prefix, i)
	}
	for some := range slices.Chunk(messages, outbox.MaxBatch) {
		must(p.EnqueueMany(s.ctx, hooks, some, opts...))
	}
}

func later() parsec.EnqueueOption { return parsec.After(24 * time.Hour) }

// where gives the state and attempts of each match.
func (s *site) where(p *parsec.Parsec, messageID string) string {
	var places []string
	for _, m := range must(p.Find(s.ctx, messageID)).Matches {
		places = append(places, fmt.Sprint(m.State, " ", m.Attempts))
	}
	return strings.Join(places, ", ")
}

func (s *site) awaitWhere(p *parsec.Parsec, messageID, want string) {
	s.Helper()
	s.await(messageID, want, func() string { return s.where(p, messageID) })
}

func (s *site) await(what, want string, get func() string) {
	s.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		got := get()
		if got == want {
			return
		}
		if time.Since(began) > 30*time.Second {
			s.Fatalf("%s: got %q, want %q", what, got, want)
		}
	}
}

func (s *site) awaitEmpty(p *parsec.Parsec) {
	s.Helper()
	s.await("messages waiting", "0", func() string { return fmt.Sprint(must(p.Outbox().Count(s.ctx, hooks, dlq.Filter{}))) })
}

// history returns the message ids of every page of receipts.
func (s *site) history(p *parsec.Parsec, opts outbox.ReceiptOptions) (ids []string) {
	for {
		page := must(p.History(s.ctx, opts))
		for _, r := range page.Receipts {
			ids = append(ids, r.MessageID)
		}
		if opts.Cursor = page.NextCursor; opts.Cursor == "" {
			return ids
		}
	}
}

// equal compares values as they print.
func equal[T any](s *site, what string, got T, want string) {
	s.Helper()
	if fmt.Sprint(got) != want {
		s.Errorf("%s: got %v, want %s", what, got, want)
	}
}

func (s *site) refused(err, code error, mention string) {
	s.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), mention) {
		s.Errorf("got %v, want %v that mentions %q", err, code, mention)
	}
}

func errOf[T any](_ T, err error) error { return err }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
