package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// watchedStore counts scans, and can stop answering for its status.
type watchedStore struct {
	dlq.Store
	scans atomic.Int64
	down  atomic.Bool
}

func (s *watchedStore) Scan(ctx context.Context, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
	s.scans.Add(1)
	return s.Store.Scan(ctx, req)
}

func (s *watchedStore) Stat(ctx context.Context, sinkName string) (dlq.Stats, error) {
	if s.down.Load() {
		return dlq.Stats{}, errors.New("connection refused")
	}
	return s.Store.Stat(ctx, sinkName)
}

func (s *site) loadSinks(n int) {
	s.Helper()
	items := make([]dlq.Item, n)
	for i := range items {
		items[i] = dlq.Item{Sink: fmt.Sprint("partner-", i), At: time.Now().Add(-time.Duration(i%20) * time.Hour)}
	}
	s.Load(items...)
}

func TestOverview(t *testing.T) {
	u := newOutage(t, 100).signIn(readToken)
	r := u.get("").want(http.StatusOK, `id="depth">101<`, "of 2,000", "breaker-open", "connection refused", `in=outbox">37<`,
		"stream payments, group billing", "48,211", `warehouse <span class="muted">26<`)
	if got := r.find(`data-sink="(.*?)"`); !slices.Equal(got, []string{"warehouse", "orders", "receipts", "ops-alerts"}) {
		t.Errorf("the sinks are in the order %v, want the failing one first and then the deepest", got)
	}
	u.get("items?sink=warehouse&in=outbox").want(http.StatusOK, "37 items", "Pick order 4136")
}

func TestOverviewOfManySinksReadsNoItems(t *testing.T) {
	store := &watchedStore{Store: must(memdlq.New(memdlq.WithCapacity(1)))(t)}
	s := newSite(t, func(o *parsec.Options, _ *admin.Options) { o.DLQURL, o.DLQ = "", store })
	s.loadSinks(500)
	store.scans.Store(0)
	u := s.signIn(readToken)
	r := u.get("").want(http.StatusOK, "500 warnings", "Find a sink", `other sinks <span class="muted">496<`, "not configured")
	if rows, scans := len(r.find(`data-sink="(.*?)"`)), store.scans.Load(); rows != 501 || scans != 0 {
		t.Errorf("the overview has %d rows after %d scans, want 501 and 0", rows, scans)
	}

	store.down.Store(true)
	u.get("").want(http.StatusOK, "The store cannot be used", "orders").without("the queue is empty")
	for _, path := range []string{"causes", "items"} {
		u.get(path).want(http.StatusServiceUnavailable, "connection refused").without("No dead letters")
	}
}

func TestEmptyStates(t *testing.T) {
	u := newSite(t).signIn(manageToken)
	u.get("").want(http.StatusOK, "the queue is empty", "Nothing was parked")
	u.get("causes").want(http.StatusOK, "No dead letters")
	u.get("items").want(http.StatusOK, "No dead letters").without("Replay")
	u.get("items?sink=orders&in=outbox").want(http.StatusOK, "Nothing is waiting")
	u.get("bulk?action=replay&sink=orders&all=true").want(http.StatusOK, "Nothing to replay")
	u.get("item?id=1-1").want(http.StatusNotFound, "No such item")

	u = newSite(t, func(o *parsec.Options, _ *admin.Options) { o.Sinks = nil }).signIn(manageToken)
	u.get("").want(http.StatusOK, "There are no sinks yet")
	u.get("items").want(http.StatusOK, "No dead letters")
}

func TestCauseLeadsToAllItsItemsPageByPage(t *testing.T) {
	s := newSite(t)
	var want []string
	for i := range 120 {
		want = append(want, s.Park(sink.Message{}, fmt.Sprintf("dial tcp 10.0.0.%d:443: connection refused", i)))
		s.ParkMany(i%2, "webhook: 401 Unauthorized")
	}
	slices.Reverse(want)
	u := s.signIn(manageToken)
	var got []string
	for next := u.get("causes").want(http.StatusOK, "180 items").find(`href="([^"]*)">List the items`); len(next) > 0; {
		r := u.get(next[0]).want(http.StatusOK, "120 items")
		got, next = append(got, r.find(`name="id" value="(.*?)"`)...), r.find(`rel="next" href="(.*?)"`)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages have %v\nwant %v", got, want)
	}
}

func TestCauseInTwoSinksLeadsToEach(t *testing.T) {
	s := newSite(t)
	s.ParkMany(2, "refused")
	s.Load(dlq.Item{Sink: "retired", At: time.Now(), LastError: "refused"})
	u := s.signIn(manageToken)
	lists := u.get("causes").want(http.StatusOK, "3 items").find(`href="(items\?cause=.*?)"`)
	if len(lists) != 2 {
		t.Fatalf("the cause leads to %q", lists)
	}
	u.get(lists[0]).want(http.StatusOK, "2 items", "Replay matching")
	u.get(lists[1]).want(http.StatusOK, "1 item", "Discard matching")
}

func TestBadFiltersAreRefused(t *testing.T) {
	s := newSite(t)
	id := s.Park(sink.Message{Subject: "Invoice 88"}, "refused")
	u := s.signIn(manageToken)
	for filter, want := range map[string]string{
		"eror=503": `"eror" is not a filter; use since, until`, "since=01/02/2027": "could be 1 February or 2 January",
		"until=soon": "or an age such as 2h", "reason=bored": "use exhausted", "cause=xyz": "not the key of a cause",
		"error=a&error=b": "more than once", "error=100%": "cannot be read", "since=1h&until=2h": "must be before",
	} {
		for _, path := range []string{"items?", "causes?", "bulk?action=discard&"} {
			u.get(path+"sink=orders&"+filter).want(http.StatusBadRequest, want).without("Invoice 88")
		}
		// A run's reply may have begun by the time that the queue refuses the filter.
		r := u.post("run?action=discard&sink=orders&through="+id+"&"+filter, nil)
		r.want(r.StatusCode, want)
	}
	s.Park(sink.Message{ID: "m1", Tenant: "cus_1", Subject: "First"}, "refused")
	s.Park(sink.Message{ID: "m10", Tenant: "cus_10", Subject: "Tenth"}, "refused")
	u.get("items?sink=orders&tenant=cus_1").want(http.StatusOK, "First", `name="tenant" value="cus_1"`).without("Tenth")
	u.get("items?sink=orders&message_id=m1").want(http.StatusOK, "First", `name="message_id" value="m1"`).without("Tenth")
	u.get("items?sink=ordres").want(http.StatusNotFound, "sinks: orders")
	u.get("items?sink=orders&reason=+Exhausted&since=2h").want(http.StatusOK, "Invoice 88", `"exhausted" selected`)
	s.WantDepth(3)
}

func TestBodies(t *testing.T) {
	s := newSite(t)
	u := s.signIn(readToken)
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for body, want := range map[string][]string{
		`{"z":12345678901234567890,"a":[1.10,1e999],"z":"<\u00e9"}`: {"{\n  \"z\": 12345678901234567890,\n  \"a\": [\n    1.10,\n    1e999\n  ],\n  \"z\": \"<\\u00e9\"\n}", "JSON ·"},
		`{"cut":`:                   {`{"cut":</pre>`, "text · 7 bytes"},
		"\x00\xffAB":                {"00 ff 41 42", "binary · 4 bytes"},
		"":                          {"The body is empty"},
		deep:                        {deep},
		strings.Repeat("€", 1<<20):  {"€</pre>", "the first 256 KiB of 3 MiB"},
		strings.Repeat("\x00", 1e6): {"the first 4 KiB of 976.6 KiB"},
	} {
		if r := u.get("item?id="+s.Park(sink.Message{Body: []byte(body)}, "refused")).want(http.StatusOK, want...); len(r.html) > 300<<10 {
			t.Errorf("a body of %d bytes makes a page of %d", len(body), len(r.html))
		}
	}
}

func TestItemTellsItsStoryWithoutCredentials(t *testing.T) {
	s := newSite(t)
	at := time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	s.Load(dlq.Item{
		Sink: "orders", At: at, Reason: retrier.Exhausted, Attempts: 40, LastError: "last",
		History: []retrier.Attempt{{At: at, Error: "first"}, {At: at.Add(time.Hour), Error: "later"}, {At: at.Add(time.Hour + 1500*time.Millisecond), Error: "last"}},
		Message: sink.Message{
			Subject: "odd \xff", Recipient: map[string]string{"url": "https://example.com/hidden-path"},
			Headers: map[string]string{"Authorization": "Bearer hidden-token"},
		},
	})
	id := s.Newest("orders").ID
	s.Down.Store(true)
	u := s.signIn(manageToken)
	u.post("replay?id="+id, nil).want(http.StatusOK, "The replay failed", "Replay of")
	r := u.get("item?id="+id).want(http.StatusOK, "1 h 00 min later", "1.5 s later", `"odd \xff"`, "2 entries").without("The replay failed")
	if got := r.find(`<b>Attempt (\d+)`); !slices.Equal(got, []string{"1", "39", "40"}) {
		t.Errorf("the timeline has the attempts %v", got)
	}
	if got := r.find(`Changed: </span><pre>(.*?)</pre>`); !slices.Equal(got, []string{"1", "webhook: 503 Service Unavailable"}) {
		t.Errorf("the lineage marks %q as changed", got)
	}
	for _, path := range []string{"items?sink=orders", "item?id=" + id, "edit?id=" + id} {
		u.get(path).want(http.StatusOK, "https://example.com/***").without("hidden-path", "hidden-token")
	}
	u.post("discard?id="+id, map[string][]string{"lineage": {"true"}}).want(http.StatusOK, "Discarded 2 entries")
	s.WantDepth(0)
}

func TestDamagedItemCanOnlyBeDiscarded(t *testing.T) {
	s := newSite(t)
	id := s.LoadDamaged()
	u := s.signIn(manageToken)
	u.get("items?sink=orders&cause=damaged").want(http.StatusOK, id, ">damaged<")
	u.get("item?id="+id).want(http.StatusOK, "cannot be decoded", "Discard").without("Replay")
	u.get("edit?id="+id).want(http.StatusBadRequest, "damaged")
	u.post("replay?id="+id, nil).want(http.StatusBadRequest, "damaged")
	u.post("discard?id="+id, nil).want(http.StatusOK, "Discarded 1 entry")
	s.WantDepth(0)
}

func BenchmarkPages(b *testing.B) {
	outage, wide := newOutage(b, 200_000), newSite(b)
	wide.loadSinks(500)
	cookie := cookieFrom(wide.Handler, prefix+"/sign-in", manageToken, http.Header{})
	item := must(outage.Parsec.DLQ().List(b.Context(), "orders", dlq.ListOptions{Filter: dlq.Filter{Reason: retrier.Exhausted}}))(b).Items[0]
	for _, page := range []struct {
		name string
		site *site
		path string
	}{
		{"overview", outage, ""}, {"overview_500_sinks", wide, ""}, {"causes", outage, "causes"},
		{"list", outage, "items?sink=orders"}, {"list_no_match", outage, "items?sink=orders&search=zebra"}, {"item", outage, "item?id=" + item.ID},
	} {
		b.Run(page.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if w := getWith(page.site.Handler, prefix+"/"+page.path, cookie); w.Code != http.StatusOK {
					b.Fatalf("status %d: %s", w.Code, w.Body)
				}
			}
		})
	}
}
