package console_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const (
	prefix      = "/ops/parsec"
	manageToken = "manage-4f9c1e"
	readToken   = "read-77ab02"
	sendToken   = "publish-d013aa"
)

// site is a Parsec with its console under a prefix. Its sink "orders" records
// what it is sent.
type site struct {
	testing.TB
	parsec  *parsec.Parsec
	handler http.Handler
	url     string // of the console, with a slash at the end
	down    atomic.Bool
	// replica, if set, gets the requests to stop a run, as behind a load balancer.
	replica atomic.Pointer[site]

	mu     sync.Mutex
	sent   []sink.Message
	audits []dlq.AuditEvent
}

func newSite(tb testing.TB, configure ...func(*parsec.Options, *admin.Options)) *site {
	tb.Helper()
	s := &site{TB: tb}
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
	adminOpts := admin.Options{Token: manageToken, ReadOnlyToken: readToken, PublishOnlyToken: sendToken, Logger: quiet}
	for _, change := range configure {
		change(&opts, &adminOpts)
	}
	s.parsec = must(parsec.New(tb.Context(), opts))(tb)
	handler := must(admin.New(s.parsec, adminOpts))(tb)
	s.handler = http.StripPrefix(prefix, handler)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if other := s.replica.Load(); other != nil && r.URL.Path == prefix+"/stop" {
			other.handler.ServeHTTP(w, r)
			return
		}
		s.handler.ServeHTTP(w, r)
	}))
	tb.Cleanup(func() {
		if err := errors.Join(handler.Close(), s.parsec.Close()); err != nil {
			tb.Error(err)
		}
		server.Close()
	})
	s.url = server.URL + prefix + "/"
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

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *site) receive(_ context.Context, m sink.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = append(s.sent, m)
	if s.down.Load() {
		return errors.New("webhook: 503 Service Unavailable")
	}
	return nil
}

func (s *site) received() []sink.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sent)
}

func (s *site) audited() []dlq.AuditEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.audits)
}

func (s *site) park(m sink.Message, errorText string) string {
	s.Helper()
	return must(s.parsec.DLQ().Park(s.Context(), "orders", m, dlq.Failure{
		Reason: retrier.Exhausted, Attempts: 1, Error: errorText, History: []retrier.Attempt{{At: time.Now(), Error: errorText}},
	}))(s)
}

func (s *site) parkMany(n int, errorText string) (ids []string) {
	s.Helper()
	for i := range n {
		ids = append(ids, s.park(sink.Message{Subject: fmt.Sprint("Order ", i)}, errorText))
	}
	return ids
}

func (s *site) load(items ...dlq.Item) {
	s.Helper()
	var lines bytes.Buffer
	for _, item := range items {
		lines.Write(append(must(json.Marshal(item))(s), '\n'))
	}
	must(s.parsec.DLQ().Import(s.Context(), bytes.NewReader(lines.Bytes()), dlq.CopyOptions{Merge: true}))(s)
}

func (s *site) loadDamaged() string {
	s.Helper()
	s.load(dlq.Item{Sink: "orders", At: time.Now(), Damaged: true, Raw: []byte("not a message")})
	return s.newest("orders").ID
}

func (s *site) newest(sinkName string) dlq.Item {
	s.Helper()
	return must(s.parsec.DLQ().List(s.Context(), sinkName, dlq.ListOptions{Limit: 1}))(s).Items[0]
}

func (s *site) depth() int {
	s.Helper()
	return int(must(s.parsec.DLQ().Count(s.Context(), "orders", dlq.Filter{}))(s))
}

func (s *site) wantDepth(want int) {
	s.Helper()
	if got := s.depth(); got != want {
		s.Errorf("the queue holds %d items, want %d", got, want)
	}
}

// newOutage returns a site after a bad day: several faults over four sinks, an
// open breaker with a backlog behind it, and two consumers.
func newOutage(tb testing.TB, items int) *site {
	const refused = "webhook: dial tcp 10.2.0.14:443: connect: connection refused"
	s := newSite(tb, func(o *parsec.Options, a *admin.Options) {
		accept := func(context.Context, sink.Message) error { return nil }
		o.DLQURL = fmt.Sprint("memory:?capacity=", max(2000, 2*items))
		o.Sinks = append(o.Sinks, sink.Func("receipts", accept), sink.Func("ops-alerts", accept),
			sink.Func("warehouse", func(context.Context, sink.Message) error { return errors.New(refused) }))
		o.PerSink = map[string]parsec.SinkOptions{
			"orders": {Breaker: &parsec.Breaker{}}, "warehouse": {Breaker: &parsec.Breaker{Failures: 1, ProbeAfter: time.Hour}},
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
	s.load(all...)
	for _, name := range []string{"orders", "receipts", "warehouse"} {
		must(s.parsec.PublishOrSink(tb.Context(), name, sink.Message{Subject: "Stock check"}))(tb)
	}
	for i := range 37 {
		must(s.parsec.Enqueue(tb.Context(), "warehouse", sink.Message{Subject: fmt.Sprint("Pick order ", 4100+i)}))(tb)
	}
	return s
}

// user browses a site over plain HTTP calls.
type user struct {
	*site
	client *http.Client
	header http.Header
}

func (s *site) visitor() *user {
	return &user{site: s, client: &http.Client{Jar: must(cookiejar.New(nil))(s)}, header: http.Header{}}
}

func (s *site) signIn(token string) *user {
	s.Helper()
	u := s.visitor()
	u.post("sign-in", url.Values{"token": {token}}).want(http.StatusOK, "Overview")
	return u
}

type reply struct {
	testing.TB
	*http.Response
	// html is the body as sent, and text the same with its entities resolved.
	html, text string
}

func (u *user) do(method, path string, form url.Values) reply {
	u.Helper()
	req := must(http.NewRequestWithContext(u.Context(), method, u.url+path, strings.NewReader(form.Encode())))(u)
	req.Header = u.header.Clone()
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	res := must(u.client.Do(req))(u)
	defer res.Body.Close()
	body := string(must(io.ReadAll(res.Body))(u))
	return reply{u.TB, res, body, html.UnescapeString(body)}
}

func (u *user) get(path string) reply                   { return u.do(http.MethodGet, path, nil) }
func (u *user) post(path string, form url.Values) reply { return u.do(http.MethodPost, path, form) }

func (r reply) want(status int, texts ...string) reply {
	r.Helper()
	if r.StatusCode != status {
		r.Fatalf("%s: status %d, want %d\n%.3000s", r.Request.URL, r.StatusCode, status, r.text)
	}
	for _, text := range texts {
		if !strings.Contains(r.text, text) {
			r.Errorf("%s lacks %q\n%.6000s", r.Request.URL, text, r.text)
		}
	}
	return r
}

func (r reply) without(texts ...string) reply {
	r.Helper()
	for _, text := range texts {
		if strings.Contains(r.text, text) {
			r.Errorf("%s has %q", r.Request.URL, text)
		}
	}
	return r
}

// find returns the first group of each match.
func (r reply) find(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.text, -1) {
		found = append(found, match[1])
	}
	return found
}
