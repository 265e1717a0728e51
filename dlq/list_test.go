package dlq_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// listAll pages through a filter and returns the message ids.
func (f *fixture) listAll(filter dlq.Filter, limit int) (ids []string) {
	for opts := (dlq.ListOptions{Filter: filter, Limit: limit}); ; {
		page := must(f.List(f.t.Context(), "orders", opts))
		if opts.Cursor != "" && len(page.Items) == 0 {
			f.t.Error("a cursor led to an empty page")
		}
		for _, item := range page.Items {
			ids = append(ids, item.Message.ID)
		}
		if opts.Cursor = page.NextCursor; opts.Cursor == "" {
			return ids
		}
	}
}

func TestFilters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.parkWith(sink.Message{ID: "a", Subject: "Invoice", Recipient: map[string]string{"address": "Ada@example.com"}}, retrier.Exhausted, "Timeout")
		time.Sleep(time.Hour)
		second := time.Now()
		f.parkWith(sink.Message{ID: "b", Body: []byte("\xff" + strings.Repeat("ne", 200) + "NEEDLE Ärger")}, retrier.Terminal, "bad ada")
		time.Sleep(time.Hour)
		f.parkWith(sink.Message{ID: "c", Headers: map[string]string{"X-Tenant": "acme"}}, retrier.Exhausted, "timeout again")
		for want, filters := range map[string][]dlq.Filter{
			"a":   {{Until: second}, {Recipient: "ada@*"}, {Search: "INVOICE"}, {Recipient: "ada*", Search: "timeout"}},
			"b":   {{Reason: "Terminal"}, {Search: "needle"}, {Search: "ärger"}, {Since: second, Until: second.Add(1)}},
			"c":   {{Search: "acme"}, {Error: "timeout", Since: second}},
			"c a": {{Error: "TIMEOUT"}},
			"c b": {{Since: second}},
			"b a": {{Search: "ada"}},
			"":    {{Recipient: "invoice"}, {Search: "address"}, {Error: "acme"}},
		} {
			for _, filter := range filters {
				equal(t, fmt.Sprint(filter), strings.Join(f.listAll(filter, 1), " "), want)
				equal(t, fmt.Sprint("count of ", filter), must(f.Count(t.Context(), "orders", filter)), int64(len(strings.Fields(want))))
			}
		}
	})
}

func TestFilteredPagingCrossesLongGaps(t *testing.T) {
	f := newFixture(t)
	for i := range 5000 {
		f.parkWith(sink.Message{ID: fmt.Sprint(i)}, retrier.Exhausted, fmt.Sprint("rare=", i%2400 == 0))
	}
	sameList(t, "matches", f.listAll(dlq.Filter{Error: "true"}, 1), "4800", "2400", "0")
	equal(t, "full pages", len(f.listAll(dlq.Filter{}, dlq.MaxPageSize)), 5000)
}

func TestListRefusals(t *testing.T) {
	f := newFixture(t)
	for mention, opts := range map[string]dlq.ListOptions{
		"not a cursor": {Cursor: "junk"},
		"1 to 1000":    {Limit: 1001},
		"not a reason": {Filter: dlq.Filter{Reason: "exausted"}},
		"key of a":     {Filter: dlq.Filter{Cause: "timeout"}},
		"before until": {Filter: dlq.Filter{Since: time.Now(), Until: time.Unix(1, 0)}},
	} {
		_, err := f.List(t.Context(), "orders", opts)
		refused(t, err, dlq.ErrInvalidArgument, mention)
	}
	_, err := f.List(t.Context(), "ordres", dlq.ListOptions{})
	refused(t, err, dlq.ErrUnavailable, "sinks: orders")
	_, err = f.Count(t.Context(), "ordres", dlq.Filter{})
	refused(t, err, dlq.ErrUnavailable, "sinks: orders")
	_, err = f.Get(t.Context(), "12")
	refused(t, err, dlq.ErrInvalidArgument, "not an item id")
}

func TestListsCutLongBodiesAndSaySo(t *testing.T) {
	f := newFixture(t)
	body := "x" + strings.Repeat("é", 5000)
	id := f.parkWith(sink.Message{Body: []byte(body)}, retrier.Exhausted, "")
	listed := must(f.List(t.Context(), "orders", dlq.ListOptions{})).Items[0]
	equal(t, "listed body", string(listed.Body), body[:4095])
	equal(t, "said so", strings.Contains(string(must(listed.MarshalJSON())), `"body_truncated":true,"body_bytes":10001`), true)
	equal(t, "shown body", string(must(f.Get(t.Context(), id)).Body), body)
}

func TestCauses(t *testing.T) {
	f := newFixture(t)
	for i := range 600 {
		f.parkWith(sink.Message{}, retrier.Exhausted, []string{
			fmt.Sprintf("webhook send: 503 Service Unavailable: request %d", i),
			fmt.Sprintf("webhook send: 503 Service Unavailable: request r%x9", i),
			fmt.Sprintf("webhook send: 503 Service Unavailable: request %d", i),
			fmt.Sprintf("dial tcp 10.0.0.%d:%d: connection refused", i%250, i),
			fmt.Sprintf("dial tcp 10.0.0.%d:%d: connection refused", i%250, i),
			fmt.Sprintf("webhook send: 401 Unauthorized: request %d", i),
		}[i%6])
	}
	must(f.store.Add(t.Context(), dlq.AddRequest{Sink: "orders", Key: dlq.Key{Writer: "w", Seq: 1}, Records: []dlq.Record{{At: time.Unix(1, 0).UTC(), Data: []byte("junk")}}}))
	var counts []string
	for _, c := range must(f.Causes(t.Context(), "orders", dlq.Filter{})).Causes {
		counts = append(counts, fmt.Sprint(c.Count))
		equal(t, "items under key "+c.Key, must(f.Count(t.Context(), "orders", dlq.Filter{Cause: strings.ToUpper(c.Key)})), c.Count)
		equal(t, "first is not after last", c.FirstAt.After(c.LastAt), false)
	}
	sameList(t, "counts", counts, "300", "200", "100", "1")
}

func TestAFrequentCauseIsFoundBehindManyRareOnes(t *testing.T) {
	f := newFixture(t)
	const rare = 21_000
	for i := range rare {
		f.parkWith(sink.Message{}, retrier.Exhausted, fmt.Sprintf("no%c%c%c%c", 'g'+i%20, 'g'+i/20%20, 'g'+i/400%20, 'g'+i/8000))
	}
	for range 50 {
		f.park("m")
	}
	got := must(f.Causes(t.Context(), "", dlq.Filter{}))
	equal(t, "top cause", fmt.Sprint(got.Causes[0].Count, " ", got.Causes[0].Example), "50 "+errDown.Error())
	equal(t, "all are counted", got.Other+int64(len(got.Causes))-1, rare)
}
