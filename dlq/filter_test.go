package dlq_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func to(key, value string) map[string]string { return map[string]string{key: value} }

func TestDiscardByRecipientTakesOneCustomer(t *testing.T) {
	f := newFixture(t)
	for i := 1; i <= 300; i++ {
		f.parkWith(sink.Message{Recipient: to("customer", fmt.Sprint("cus_", i))}, retrier.Exhausted, "")
	}
	got := must(f.DiscardAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Recipient: "cus_1"}}))
	equal(t, "discarded", got.Discarded, 1)
}

func TestFiltersOfWholeValues(t *testing.T) {
	f := newFixture(t)
	for _, m := range []sink.Message{
		{ID: "m1", Recipient: to("customer", "cus_1")},
		{ID: "m10", Recipient: to("customer", "cus_10"), Body: []byte("cus_1 m1 acme")},
		{ID: "mail", Recipient: to("address", "Äda+x@example.com"), Tenant: "acme"},
		{ID: "hook1", Recipient: to("url", "https://Hooks.test:8443/token-1")},
		{ID: "hook2", Recipient: to("url", "https://hooks.test:8443/token-12"), Tenant: "acme2", OrderKey: "order-88"},
		{ID: "escaped", Recipient: to("url", "https://b%C3%BCcher.test/x")},
	} {
		f.parkWith(m, retrier.Exhausted, "")
	}
	for want, filters := range map[string][]dlq.Filter{
		"m1":          {{Recipient: "CUS_1"}, {Recipient: "*_1"}, {MessageID: "m1"}, {Tenant: "customer=cus_1"}},
		"m10 m1":      {{Recipient: "cus_1*"}, {Recipient: "c*_*1*"}},
		"mail":        {{Recipient: "äda+x@EXAMPLE.com"}, {Recipient: "*@example.com"}, {Tenant: "acme"}},
		"hook1":       {{Recipient: "https://hooks.test:8443/token-1"}, {Tenant: "hooks.test:8443"}},
		"hook2":       {{Tenant: "acme2", MessageID: "hook2"}, {Search: "ORDER-88"}},
		"hook2 hook1": {{Recipient: "https://hooks.test:8443/*"}},
		"escaped":     {{Tenant: "bücher.test"}},
		"": {
			{Recipient: "cus_"}, {Recipient: "cus_."}, {Recipient: "example.com"}, {Recipient: "https://hooks.test:8443/"},
			{Recipient: "*token*"}, {Recipient: "https://hooks.test:8443/token-1*"}, {Search: "token"},
			{Tenant: "ACME"}, {Tenant: "hooks.test"}, {Tenant: "cus_1"}, {MessageID: "M1"}, {MessageID: "m"}, {Tenant: "acme", MessageID: "m1"},
		},
	} {
		for _, filter := range filters {
			equal(t, fmt.Sprintf("%+v", filter), strings.Join(f.listAll(filter, 0), " "), want)
		}
	}
	for mention, filter := range map[string]dlq.Filter{
		"is masked":      {Recipient: "https://hooks.test:8443/***"},
		"not UTF-8":      {Recipient: "\xff"},
		"for the outbox": {State: dlq.StateHeld},
		"limit of 256":   {Tenant: strings.Repeat("x", 257)},
	} {
		_, err := f.DiscardAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: filter})
		refused(t, err, dlq.ErrInvalidArgument, mention)
	}
	must(f.DiscardAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Recipient: "https://hooks.test:8443/token-1"}}))
	equal(t, "audited", f.audited[len(f.audited)-1].Filter.Recipient, "https://hooks.test:8443/***")
	equal(t, "count", f.count(), 5)
}

func TestSearchAgreesWithLowerCasing(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "A", "k", "K", "\u212a", "ä", "Ä", "7", " ", "\xff", "\xc3"}
	text := func(pieces []string, most int) (s string) {
		for range 1 + random.IntN(most) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	var bodies []string
	for range 200 {
		bodies = append(bodies, text(pieces, 150))
		f.parkWith(sink.Message{ID: "-", Body: []byte(bodies[len(bodies)-1])}, retrier.Exhausted, "")
	}
	for range 100 {
		search, want := text(pieces[:9], 5), int64(0)
		for _, body := range bodies {
			if strings.Contains(strings.ToLower(body), strings.ToLower(search)) {
				want++
			}
		}
		equal(t, search, must(f.Count(t.Context(), "orders", dlq.Filter{Search: search})), want)
	}
}

// BenchmarkFilter counts the matches among a million items of 1,000 tenants. A
// filter of time, which looks at no message, is the plain scan.
func BenchmarkFilter(b *testing.B) {
	store := must(boltdlq.Open(b.Context(), filepath.Join(b.TempDir(), "dlq.db")))
	defer store.Close()
	body := []byte(strings.Repeat(`{"customer":"Ada Lovelace","amount":1200,"currency":"EUR"}`, 4))
	for batch := range 1000 {
		records := make([]dlq.Record, dlq.MaxBatch)
		for i := range records {
			m := sink.Message{ID: fmt.Sprint("msg_", batch, "_", i), Body: body, Recipient: to("url", fmt.Sprintf("https://hooks%d.test/in", i))}
			if i%2 == 1 {
				m.Tenant = fmt.Sprint("cus_", i)
			}
			records[i] = dlq.Record{At: time.Unix(1e9, 0).UTC(), Reason: retrier.Exhausted, Error: "webhook send: 503 Service Unavailable", Data: (&record.Content{Message: m}).Encode("")}
		}
		must(store.Add(b.Context(), dlq.AddRequest{Sink: "orders", Key: dlq.Key{Writer: "w", Seq: int64(batch + 1)}, Records: records}))
	}
	q := must(dlq.New(store, dlq.Options{}))
	defer q.Close()
	for _, c := range []struct {
		name   string
		filter dlq.Filter
		want   int64
	}{
		{"scan", dlq.Filter{Since: time.Unix(1, 0)}, 1e6},
		{"error", dlq.Filter{Error: "certificate expired"}, 0},
		{"search", dlq.Filter{Search: "customer 4711"}, 0},
		{"message_id", dlq.Filter{MessageID: "msg_7_7"}, 1},
		{"tenant", dlq.Filter{Tenant: "cus_1"}, 1000},
		{"host", dlq.Filter{Tenant: "hooks2.test"}, 1000},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				if got := must(q.Count(b.Context(), "orders", c.filter)); got != c.want {
					b.Fatalf("counted %d, want %d", got, c.want)
				}
			}
		})
	}
}
