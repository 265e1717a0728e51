// Package consolesite serves a console on loopback, for tests over HTTP and in a browser.
package consolesite

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Where the console is, and its tokens.
const (
	Prefix       = "/ops/parsec"
	ManageToken  = "manage-4f9c1e"
	ReadToken    = "read-77ab02"
	PublishToken = "publish-d013aa"
)

// Site is a Parsec with its console under a prefix. Its sink "orders" records
// what it is sent.
type Site struct {
	testing.TB
	Parsec  *parsec.Parsec
	Handler http.Handler
	URL     string // of the console, with a slash at the end
	// Down makes the sink fail.
	Down atomic.Bool
	// Replica, if set, gets the requests to stop a run, as behind a load balancer.
	Replica atomic.Pointer[Site]

	mu     sync.Mutex
	sent   []sink.Message
	audits []dlq.AuditEvent
}

// New starts a site, which stops with the test.
func New(tb testing.TB, configure ...func(*parsec.Options, *admin.Options)) *Site {
	tb.Helper()
	s := &Site{TB: tb}
	quiet := slog.New(slog.DiscardHandler)
	opts := parsec.Options{
		DLQURL: "memory:", SinkRetry: retrier.Config{MaxAttempts: 1}, Logger: quiet,
		Sinks: []sink.Sink{sink.Func("orders", s.receive)},
		Audit: func(e dlq.AuditEvent) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.audits = append(s.audits, e)
		},
	}
	adminOpts := admin.Options{Token: ManageToken, ReadOnlyToken: ReadToken, PublishOnlyToken: PublishToken, Logger: quiet}
	for _, change := range configure {
		change(&opts, &adminOpts)
	}
	s.Parsec = must(parsec.New(tb.Context(), opts))(tb)
	handler := must(admin.New(s.Parsec, adminOpts))(tb)
	s.Handler = http.StripPrefix(Prefix, handler)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if other := s.Replica.Load(); other != nil && r.URL.Path == Prefix+"/stop" {
			other.Handler.ServeHTTP(w, r)
			return
		}
		s.Handler.ServeHTTP(w, r)
	}))
	tb.Cleanup(func() {
		if err := errors.Join(handler.Close(), s.Parsec.Close()); err != nil {
			tb.Error(err)
		}
		server.Close()
	})
	s.URL = server.URL + Prefix + "/"
	return s
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func (s *Site) receive(_ context.Context, m sink.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = append(s.sent, m)
	if s.Down.Load() {
		return errors.New("webhook: 503 Service Unavailable")
	}
	return nil
}

// Received returns what the sink was sent.
func (s *Site) Received() []sink.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sent)
}

// Audited returns the audit trail.
func (s *Site) Audited() []dlq.AuditEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.audits)
}

// Park parks a message and returns its id.
func (s *Site) Park(m sink.Message, errorText string) string {
	s.Helper()
	return must(s.Parsec.DLQ().Park(s.Context(), "orders", m, dlq.Failure{
		Reason: retrier.Exhausted, Attempts: 1, Error: errorText, History: []retrier.Attempt{{At: time.Now(), Error: errorText}},
	}))(s)
}

// ParkMany parks n numbered orders.
func (s *Site) ParkMany(n int, errorText string) (ids []string) {
	s.Helper()
	for i := range n {
		ids = append(ids, s.Park(sink.Message{Subject: fmt.Sprint("Order ", i)}, errorText))
	}
	return ids
}

// Enqueue puts a message in a sink's outbox.
func (s *Site) Enqueue(sinkName string, m sink.Message, opts ...parsec.EnqueueOption) {
	s.Helper()
	must(s.Parsec.Enqueue(s.Context(), sinkName, m, opts...))(s)
}

// Await waits until a tenant's message is in a state, and returns it.
func (s *Site) Await(messageID, tenant string, state dlq.State) (match outbox.Match) {
	s.Helper()
	s.eventually(fmt.Sprintf("%q of %q is %s", messageID, tenant, state), func() bool {
		for _, match = range must(s.Parsec.Find(s.Context(), messageID))(s).Matches {
			if match.Tenant == tenant && match.State == state {
				return true
			}
		}
		return false
	})
	return match
}

func (s *Site) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Load imports items.
func (s *Site) Load(items ...dlq.Item) {
	s.Helper()
	var lines bytes.Buffer
	for _, item := range items {
		lines.Write(append(must(json.Marshal(item))(s), '\n'))
	}
	must(s.Parsec.DLQ().Import(s.Context(), bytes.NewReader(lines.Bytes()), dlq.CopyOptions{Merge: true}))(s)
}

// LoadDamaged imports an item that cannot be decoded, and returns its id.
func (s *Site) LoadDamaged() string {
	s.Helper()
	s.Load(dlq.Item{Sink: "orders", At: time.Now(), Damaged: true, Raw: []byte("not a message")})
	return s.Newest("orders").ID
}

// Newest returns a sink's newest item.
func (s *Site) Newest(sinkName string) dlq.Item {
	s.Helper()
	return must(s.Parsec.DLQ().List(s.Context(), sinkName, dlq.ListOptions{Limit: 1}))(s).Items[0]
}

// Depth counts the dead letters of "orders".
func (s *Site) Depth() int {
	s.Helper()
	return int(must(s.Parsec.DLQ().Count(s.Context(), "orders", dlq.Filter{}))(s))
}

// WantDepth fails the test unless Depth is want.
func (s *Site) WantDepth(want int) {
	s.Helper()
	if got := s.Depth(); got != want {
		s.Errorf("the queue holds %d items, want %d", got, want)
	}
}

// NewOutage returns a site after a bad day: several faults over four sinks, an
// open breaker with a backlog behind it, and two consumers.
func NewOutage(tb testing.TB, items int) *Site {
	const refused = "webhook: dial tcp 10.2.0.14:443: connect: connection refused"
	s := New(tb, func(o *parsec.Options, a *admin.Options) {
		accept := func(context.Context, sink.Message) error { return nil }
		o.DLQURL = fmt.Sprint("memory:?capacity=", max(2000, 2*items))
		o.Sinks = append(o.Sinks, sink.Func("receipts", accept), sink.Func("ops-alerts", accept),
			sink.Func("warehouse", func(context.Context, sink.Message) error { return errors.New(refused) }))
		o.PerSink = map[string]parsec.SinkOptions{
			"orders":    {Breaker: &parsec.Breaker{}},
			"warehouse": {Breaker: &parsec.Breaker{Failures: 1, ProbeAfter: time.Hour}, OutboxRetry: retrier.Config{MaxAttempts: 100}},
		}
		report := func(pending, handled, dead int64) admin.Reporter {
			return func(context.Context) admin.Report {
				return admin.Report{Healthy: true, Gauges: map[string]int64{"pending": pending}, Counters: map[string]int64{"handled": handled, "dead_lettered": dead}}
			}
		}
		a.Reporters = map[string]admin.Reporter{"stream payments, group billing": report(3, 48211, 2), "list refunds": report(0, 912, 0)}
	})
	faults := []struct {
		sink, text      string
		reason          dlq.Reason
		share           int
		hoursAgo, width float64
	}{
		{"orders", "webhook: 503 Service Unavailable: upstream timed out (request %d)", retrier.Exhausted, 50, 9, 1.9},
		{"orders", `webhook: 422 Unprocessable Entity: {"error":"order %d has no currency"}`, retrier.Terminal, 9, 12, 7},
		{"receipts", "smtp send: 550 5.1.1 <customer%d@example.com>: no such mailbox", retrier.Terminal, 16, 12, 8},
		{"warehouse", refused, retrier.Exhausted, 25, 1.5, 1.4},
	}
	random := rand.New(rand.NewPCG(1, 2))
	var all []dlq.Item
	for _, f := range faults {
		for range items * f.share / 100 {
			n, hours := 100_000+random.IntN(900_000), -1.0
			for hours < 0.01 || hours > 23 {
				hours = f.hoursAgo + f.width*random.NormFloat64()
			}
			item := dlq.Item{Sink: f.sink, At: time.Now().Add(-time.Duration(hours * float64(time.Hour))), Reason: f.reason, Attempts: 1, LastError: strings.ReplaceAll(f.text, "%d", fmt.Sprint(n))}
			item.Message = sink.Message{
				ID: fmt.Sprintf("msg_%x", random.Uint64()), Subject: fmt.Sprintf("Order %d paid", n),
				Recipient: map[string]string{"address": fmt.Sprintf("customer%d@example.com", n)},
				Headers:   map[string]string{"Content-Type": "application/json", "Authorization": "Bearer s3cret-value"},
				Body:      fmt.Appendf(nil, `{"type":"order.paid","order":{"id":%d,"total":49.90,"items":[{"sku":"MUG-01","quantity":2}]}}`, n),
			}
			if f.reason == retrier.Exhausted {
				item.Attempts = 5
			}
			for i := range item.Attempts {
				item.History = append(item.History, retrier.Attempt{At: item.At.Add(time.Second<<i - time.Second<<(item.Attempts-1)), Error: item.LastError})
			}
			all = append(all, item)
		}
	}
	slices.SortFunc(all, func(a, b dlq.Item) int { return a.At.Compare(b.At) })
	s.Load(all...)
	for _, name := range []string{"orders", "receipts", "warehouse"} {
		must(s.Parsec.PublishOrSink(tb.Context(), name, sink.Message{Subject: "Stock check"}))(tb)
	}
	for i := range 37 {
		must(s.Parsec.Enqueue(tb.Context(), "warehouse", sink.Message{Subject: fmt.Sprint("Pick order ", 4100+i)}))(tb)
	}
	return s
}
