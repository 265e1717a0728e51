package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"go.yaml.in/yaml/v3"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/testserver"
)

func withReporter(healthy bool) rigOption {
	return func(_ *parsec.Options, o *Options) {
		o.Reporters = map[string]Reporter{"payments": func(context.Context) Report {
			return Report{Healthy: healthy, LastError: "no route", Gauges: map[string]int64{"backlog": 7}, Counters: map[string]int64{"retried": 3}}
		}}
	}
}

func TestReporters(t *testing.T) {
	r := newRig(t, withReporter(false))
	const report = `{"name":"payments","healthy":false,"last_error":"no route","gauges":{"backlog":7},"counters":{"retried":3}}`
	r.expect(r.curl(rigReader, "Status", ""), 200, `"healthy":false,"reporters":[`+report)
	if status, err := r.dial(rigReader).Status(t.Context()); err != nil || asJSON(status.Reporters) != "["+report+"]" {
		t.Errorf("got %+v, %v", status.Reporters, err)
	}
	r.expect(r.get("/healthz", ""), 200)
	r.expect(r.get("/readyz", rigReader), 503, "payments", "no route")
	for _, token := range []string{"", rigPublisher} {
		if a := r.get("/readyz", token); a.status != 503 || a.text != "not ready\n" {
			t.Errorf("/readyz with token %q: %+v", token, a)
		}
	}
}

func TestStoreDown(t *testing.T) {
	store, err := memdlq.OpenURL(t.Context(), "memory:")
	if err != nil {
		t.Fatal(err)
	}
	// Wrapped, it is a custom store, which has no outbox beside it.
	r := newRig(t, func(o *parsec.Options, _ *Options) { o.DLQURL, o.DLQ = "", struct{ dlq.Store }{store} })
	if _, err := r.dial(rigToken).Count(t.Context(), service.Selection{Sink: "orders", Outbox: true}); !errors.Is(err, parsec.ErrConfigInvalid) {
		t.Errorf("counting an outbox that is not there: %v", err)
	}
	r.expect(r.get("/readyz", ""), 200)
	r.check(store.Close())
	r.expect(r.curl(rigToken, "Status", ""), 200, `"healthy":false,"store_error":"PARSEC_`)
	scrape := r.get("/metrics", rigReader)
	if r.expect(scrape, 200, "parsec_store_up 0", "parsec_attempts_total"); strings.Contains(scrape.text, "parsec_dlq_depth") {
		t.Error("a depth is reported for a store that did not answer")
	}
	r.expect(r.get("/readyz", ""), 503)
}

// countedStore counts the calls of Stat.
type countedStore struct {
	dlq.Store
	stats atomic.Int64
}

func (s *countedStore) Stat(ctx context.Context, sinkName string) (dlq.Stats, error) {
	s.stats.Add(1)
	return s.Store.Stat(ctx, sinkName)
}

func TestFloodOfReadinessChecksAsksTheStoreOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory, err := memdlq.OpenURL(t.Context(), "memory:")
		if err != nil {
			t.Fatal(err)
		}
		store := &countedStore{Store: memory}
		p, err := parsec.New(t.Context(), parsec.Options{DLQ: store, NoWorkers: true})
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		status := statusProbe(work.NewSet(), service.Local(p, nil))
		before := store.stats.Load()
		var flood sync.WaitGroup
		for range 1000 {
			flood.Go(func() { status(readyFor) })
		}
		flood.Wait()
		if n := store.stats.Load() - before; n != 1 {
			t.Errorf("the store was asked %d times", n)
		}
	})
}

func TestBadReportersHoldNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		release := make(chan struct{})
		defer close(release)
		ask := reports(work.NewSet(), map[string]Reporter{
			"hangs":  func(context.Context) Report { calls.Add(1); <-release; return Report{Healthy: true} },
			"panics": func(context.Context) Report { panic("oops") },
			"works":  func(context.Context) Report { return Report{Healthy: true} },
		}, slog.New(slog.DiscardHandler))
		for range 3 {
			got := ask(t.Context())
			if got[0].Healthy || got[0].LastError != "no answer within 2s" || got[1].Healthy || !got[2].Healthy || calls.Load() != 1 {
				t.Errorf("got %+v after %d calls", got, calls.Load())
			}
		}
	})
}

func TestMetrics(t *testing.T) {
	r := newRig(t, withReporter(true), func(o *parsec.Options, _ *Options) {
		o.DLQURL = "memory:?capacity=2"
		o.PerSink = map[string]parsec.SinkOptions{"orders": {Breaker: &parsec.Breaker{Failures: 3}}}
	})
	for range 3 {
		r.curl(rigToken, "Publish", `{"sink":"orders"}`)
	}
	r.curl(rigToken, "Enqueue", `{"sink":"orders"}`)
	_, err := r.p.Pause(t.Context(), "orders", "cus_42")
	r.check(err)
	scrape := r.get("/metrics", rigReader)
	r.expect(scrape, 200, "parsec_store_up 1\n", "parsec_dlq_capacity 2\n",
		`parsec_attempts_total{outcome="failed",sink="orders"} 3`, `parsec_attempt_duration_seconds_count{sink="orders"} 3`,
		`parsec_dlq_depth{sink="orders"} 2`, `parsec_dlq_parked_total{sink="orders"} 2`, `parsec_dlq_overflow_total{sink="orders"} 1`,
		`parsec_outbox_depth{sink="orders"} 1`, `parsec_breaker_state{sink="orders",state="open"} 1`,
		`parsec_delivery_delay_seconds_count{sink="orders"} 0`, `parsec_outbox_held_keys{sink="orders"} 0`,
		`parsec_tenants{sink="orders",state="paused"} 1`, `parsec_outbox_paused{sink="orders"} 0`,
		`parsec_reporter_value{name="backlog",reporter="payments"} 7`, `parsec_reporter_events_total{name="retried",reporter="payments"} 3`)

	manual, err := os.ReadFile("../docs/metrics.md")
	r.check(err)
	rules, err := os.ReadFile("../examples/alerts.yml")
	r.check(err)
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	if r.check(yaml.Unmarshal(rules, &file)); len(file.Groups) == 0 || len(file.Groups[0].Rules) == 0 {
		t.Fatal("examples/alerts.yml has no rules")
	}
	for _, name := range regexp.MustCompile(`parsec_\w+`).FindAllString(string(manual)+string(rules), -1) {
		if !strings.Contains(scrape.text, "# TYPE "+strings.TrimSuffix(name, "_bucket")+" ") {
			t.Errorf("the manual or an alert names %s, which is not served", name)
		}
	}
	for _, served := range regexp.MustCompile(`# TYPE (parsec_\w+)`).FindAllStringSubmatch(scrape.text, -1) {
		if !strings.Contains(string(manual), "`"+served[1]+"`") {
			t.Errorf("docs/metrics.md does not name %s", served[1])
		}
	}
}

func TestNotReadyWhileTheStoreCannotBeWritten(t *testing.T) {
	// Each returns a store's URL, and a way to make its server read-only and writable again.
	stores := map[string]func(*testing.T) (string, func(readOnly bool) error){
		"replica": func(t *testing.T) (string, func(bool) error) {
			server := testserver.OwnRedis(t)
			host, port, _ := net.SplitHostPort(testserver.OwnRedis(t).Addr)
			client := redis.NewClient(&redis.Options{Addr: server.Addr})
			t.Cleanup(func() { _ = client.Close() })
			return server.URL, func(readOnly bool) error {
				if readOnly {
					return client.Do(t.Context(), "replicaof", host, port).Err()
				}
				return client.Do(t.Context(), "replicaof", "no", "one").Err()
			}
		},
		"read-only": func(t *testing.T) (string, func(bool) error) {
			server := testserver.OwnPostgres(t)
			conn, err := pgx.Connect(t.Context(), server.URL)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = conn.Close(context.Background()) })
			return server.URL, func(readOnly bool) error {
				_, err := conn.Exec(t.Context(), fmt.Sprint("ALTER SYSTEM SET default_transaction_read_only = ", readOnly))
				_, reloadErr := conn.Exec(t.Context(), "SELECT pg_reload_conf()")
				return errors.Join(err, reloadErr)
			}
		},
	}
	for cause, start := range stores {
		t.Run(cause, func(t *testing.T) {
			url, setReadOnly := start(t)
			r := newRig(t, func(p *parsec.Options, _ *Options) { p.DLQURL = url })
			r.check(setReadOnly(true))
			r.until("it is not ready", func() bool { return r.get("/readyz", "").status == 503 })
			r.expect(r.get("/readyz", rigReader), 503, cause)
			r.check(setReadOnly(false))
			r.until("it is ready again", func() bool { return r.get("/readyz", "").status == 200 })
		})
	}
}
