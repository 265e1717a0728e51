package consolesite

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
)

// NewCustomers returns a site on a bolt file, whose sink "webhooks" posts to customers
// on loopback. The event evt_123 has gone to all of these:
//
//	acme      answers 200. Its keys order-88 and order-91 are held behind messages that it refused.
//	globex    is down.
//	initech   throttles.
//	umbrella  is paused.
//	hooli     answers 200, and has scheduled messages.
//
// The receipts and dead letters of earlier hours are written straight to the store.
func NewCustomers(tb testing.TB) *Site {
	tb.Helper()
	receiver := httptest.NewServer(http.HandlerFunc(answerAsCustomer))
	tb.Cleanup(receiver.Close)
	store := must(boltdlq.Open(tb.Context(), filepath.Join(tb.TempDir(), "parsec.db")))(tb)
	tb.Cleanup(func() { _ = store.Close() })
	writeReceipts(tb, store)
	hooks := must(webhooksink.New("webhooks", webhooksink.Config{
		AllowedNetworks: []string{"127.0.0.1"},
		Resolve: func(_ context.Context, m sink.Message) (webhooksink.Endpoint, error) {
			return webhooksink.Endpoint{URL: receiver.URL + "/" + m.Tenant}, nil
		},
	}))(tb)
	s := New(tb, func(o *parsec.Options, _ *admin.Options) {
		o.DLQURL, o.DLQ, o.SinkRetry = "", store, retrier.Config{}
		o.Sinks = append(o.Sinks, hooks, sink.Func("email", func(context.Context, sink.Message) error { return nil }))
	})
	s.loadEarlierFailures()

	must(s.Parsec.Pause(s.Context(), "webhooks", "umbrella"))(s)
	var messages []sink.Message
	for tenant, backlog := range map[string]int{"acme": 0, "hooli": 0, "globex": 41, "initech": 17, "umbrella": 5} {
		for i := range backlog {
			messages = append(messages, event(tenant, fmt.Sprint("evt_", 2000+100*backlog+i), "invoice.created"))
		}
		messages = append(messages, event(tenant, "evt_123", "invoice.paid"))
	}
	for _, order := range []string{"88", "91"} {
		for _, step := range []string{"created", "paid", "shipped"} {
			m := event("acme", "evt_"+order+"_"+step, "order."+step)
			m.OrderKey = "order-" + order
			messages = append(messages, m)
		}
	}
	must(s.Parsec.EnqueueMany(s.Context(), "webhooks", messages))(s)
	for i := range 3 {
		s.Enqueue("webhooks", event("hooli", fmt.Sprint("evt_trial_", i), "trial.ending"), parsec.After(time.Duration(5+9*i)*time.Hour))
	}
	s.Await("evt_123", "acme", dlq.StateDelivered)
	s.Await("evt_123", "hooli", dlq.StateDelivered)
	s.Await("evt_88_shipped", "acme", dlq.StateHeld)
	s.Await("evt_91_shipped", "acme", dlq.StateHeld)
	s.eventually("a customer is down and another throttled", func() bool {
		worst := must(s.Parsec.Tenants(s.Context(), "webhooks", outbox.TenantOptions{}))(s).Tenants
		return worst[0].State == outbox.TenantDown && worst[1].State == outbox.TenantThrottled
	})
	return s
}

func answerAsCustomer(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/globex":
		http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
	case r.URL.Path == "/initech":
		w.Header().Set("Retry-After", "600")
		http.Error(w, `{"error":"rate limit exceeded"}`, http.StatusTooManyRequests)
	case r.Header.Get("Event-Type") == "order.created":
		http.Error(w, `{"error":"currency is required"}`, http.StatusUnprocessableEntity)
	default:
		fmt.Fprint(w, `{"received":true}`)
	}
}

func event(tenant, id, kind string) sink.Message {
	return sink.Message{
		ID: id, Tenant: tenant, Subject: kind, Headers: map[string]string{"Content-Type": "application/json", "Event-Type": kind},
		Body: fmt.Appendf(nil, `{"id":%q,"type":%q,"data":{"customer":%q,"total":4990}}`, id, kind, tenant),
	}
}

// writeReceipts gives the store a day's deliveries. Nine hours ago, many needed retries.
func writeReceipts(tb testing.TB, store outbox.Opener) {
	box, random, now := must(store.Outbox(tb.Context()))(tb), rand.New(rand.NewPCG(3, 4)), time.Now()
	defer box.Close()
	tenants := []string{"acme", "acme", "hooli", "umbrella", "initech", "globex"}
	for ago := 24; ago > 0; ago-- {
		busy := 1.2 + math.Sin(float64(14-ago)/3.8)*0.7 + random.Float64()*0.2
		for i, name := range []string{"email", "webhooks"} {
			var batch history.Batch
			n := int(busy * float64(25+65*i))
			for j := range n {
				r := outbox.Receipt{MessageID: fmt.Sprintf("evt_%08x", random.Uint32()), Tenant: tenants[random.IntN(len(tenants))], Attempts: 1}
				last := retrier.Attempt{Duration: time.Duration(float64(time.Millisecond) * 60 * math.Exp(random.NormFloat64()/2))}
				r.At = now.Add(-time.Duration(ago)*time.Hour + time.Duration(j)*time.Hour/time.Duration(n))
				last.At, r.AcceptedAt = r.At, r.At.Add(-last.Duration-2*time.Millisecond)
				if name == "webhooks" {
					last.Status, last.Answer = http.StatusOK, `{"received":true}`
				}
				if name == "webhooks" && ago >= 8 && ago <= 10 && r.Tenant == "acme" {
					wait := time.Duration(3+random.IntN(40*(11-ago))) * time.Second
					r.AcceptedAt, r.Attempts = r.AcceptedAt.Add(-wait), 2
					r.History = []retrier.Attempt{{
						At: r.AcceptedAt.Add(time.Second), Duration: 998 * time.Millisecond, Status: http.StatusBadGateway, Error: "webhook send: 502 Bad Gateway: upstream reset",
					}}
				}
				r.History = append(r.History, last)
				batch.Add(&r)
			}
			must(box.Settle(tb.Context(), outbox.SettleRequest{Sink: name, Receipts: batch.Receipts()}))(tb)
		}
	}
}

func (s *Site) loadEarlierFailures() {
	random := rand.New(rand.NewPCG(5, 6))
	var items []dlq.Item
	for i := range 46 {
		item, hoursAgo := dlq.Item{Sink: "webhooks", Reason: retrier.Terminal, Attempts: 1}, 9+1.2*random.NormFloat64()
		item.Message = event("hooli", fmt.Sprintf("evt_%08x", random.Uint32()), "refund.issued")
		item.LastError = `webhook send: 400 Bad Request: {"error":"unknown event type"}`
		if i%3 == 0 {
			address := fmt.Sprintf("billing%d@example.com", i)
			item.Sink, item.Subject, item.Tenant, hoursAgo = "email", "Your invoice", "acme", 0.5+22*random.Float64()
			item.Recipient, item.LastError = map[string]string{"address": address}, "smtp send: 550 5.1.1 <"+address+">: no such mailbox"
		}
		item.At = time.Now().Add(-time.Duration(hoursAgo * float64(time.Hour)))
		item.AcceptedAt, item.History = item.At.Add(-90*time.Millisecond), []retrier.Attempt{{At: item.At, Error: item.LastError, Duration: 84 * time.Millisecond}}
		items = append(items, item)
	}
	slices.SortFunc(items, func(a, b dlq.Item) int { return a.At.Compare(b.At) })
	s.Load(items...)
}
