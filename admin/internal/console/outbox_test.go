package console_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/consolesite"
)

// targets returns the URLs of a page's links and forms that begin with prefix.
func (r reply) targets(prefix string) (urls []string) {
	r.Helper()
	for _, match := range regexp.MustCompile(`(?:href|action)="(`+regexp.QuoteMeta(prefix)+`[^"]*)"`).FindAllStringSubmatch(r.html, -1) {
		urls = append(urls, html.UnescapeString(match[1]))
	}
	if len(urls) == 0 {
		r.Fatalf("%s does not lead to %s\n%.6000s", r.Request.URL, prefix, r.text)
	}
	return urls
}

// schedule enqueues a message that will not be sent during the test, and returns its item id.
func (s *site) schedule(id, tenant string) string {
	s.Helper()
	s.Enqueue("orders", sink.Message{ID: id, Tenant: tenant}, parsec.After(time.Hour))
	return s.Await(id, tenant, dlq.StateScheduled).ID
}

func (s *site) wantWaiting(want int64) {
	s.Helper()
	if got := must(s.Parsec.Outbox().Count(s.Context(), "orders", dlq.Filter{}))(s); got != want {
		s.Errorf("%d messages wait, want %d", got, want)
	}
}

func (s *site) tenantState(name string) outbox.TenantState {
	s.Helper()
	return must(s.Parsec.Tenants(s.Context(), "orders", outbox.TenantOptions{Tenant: name}))(s).Tenants[0].State
}

func TestSupportsQuestions(t *testing.T) {
	s := &site{consolesite.NewCustomers(t)}
	u := s.signIn(readToken)
	u.get("").want(http.StatusOK, "1 down", "1 throttled", "1 paused", "2 held keys", "99th percentile").without("NaN", "Inf%")

	found := u.get("find?q=+evt_123+").want(http.StatusOK, "Found in 5 places")
	page := u.get(found.targets("receipt?")[0]).want(http.StatusOK, "<h1>evt_123</h1>", "Delivered</strong> to acme", `answered 200 {"received":true}`)
	if got := page.find(`<li class="[^"]*"><b>(.*?)</b>`); !slices.Equal(got, []string{"Accepted", "Attempt 1", "Delivered"}) {
		t.Errorf("the timeline is %q", got)
	}
	u.get("message?message_id=evt_123&tenant=umbrella").want(http.StatusOK, "<h1>invoice.paid</h1>", "Not delivered yet", "<b>Paused</b>")
	u.get("message?message_id=evt_123&tenant=initech").want(http.StatusOK, "<b>Next try</b>", "is throttled", "rate limit exceeded")
	u.get("find?q=evt_trial_0").want(http.StatusOK, "<b>Scheduled</b>", "in 4 h 5")

	held := u.get("find?q=evt_88_paid").want(http.StatusOK, "held behind")
	holder := u.get(held.targets("item?")[0]).want(http.StatusOK, "currency is required", "It holds")
	u.get(holder.targets("items?in=outbox")[0]).want(http.StatusOK, "2 items")

	tenants := u.get("tenants").want(http.StatusOK, "no healthy upstream", "rate limit exceeded")
	if got := tenants.find(`&tenant=(\w+)">[a-z]`); !slices.Equal(got, []string{"globex", "initech", "umbrella", "acme", "hooli"}) {
		t.Errorf("the tenants are in the order %v", got)
	}
	u.get("find?q=acme").want(http.StatusOK, "<h1>acme</h1>", "order.shipped", "no such mailbox", "evt_123", `tenants?sink=email`).without("globex")

	first := u.get("history?sink=webhooks&error=502").want(http.StatusOK, "reaches back to")
	older := u.get(first.find(`rel="next" href="(.*?)"`)[0]).want(http.StatusOK).targets("receipt?")[0]
	if slices.Contains(first.targets("receipt?"), older) {
		t.Errorf("the second page repeats %s", older)
	}
	u.get(older).want(http.StatusOK, "upstream reset", "<b>Attempt 2</b>")
	u.get("find?q=evt_12").want(http.StatusNotFound, "Nothing was found", "reaches back to")
}

func TestSearchTellsKindsOfNameApart(t *testing.T) {
	s := newSite(t)
	u := s.signIn(manageToken)
	waiting := s.schedule("42", "42")
	u.get("find?q=42").want(http.StatusOK, "Found in 1 place", "a tenant with this name")
	u.get("find?q="+waiting).want(http.StatusOK, "It is scheduled")
	s.schedule("7-7", "")
	u.get("find?q=7-7").want(http.StatusOK, "<h1>7-7</h1>", "It is scheduled")

	s.Down.Store(true)
	must(s.Parsec.DLQ().Replay(t.Context(), s.Park(sink.Message{ID: "twice"}, "refused")))(t)
	u.get("find?q=twice").want(http.StatusOK, "Lineage")
	s.Park(sink.Message{ID: "twice"}, "refused")
	u.get("find?q=twice").want(http.StatusOK, "Found in 3 places")

	u.get("find?q=+").want(http.StatusBadRequest, "nothing to look for")
	u.get("find?q=%ff").want(http.StatusNotFound)
	u.get("find?q=" + strings.Repeat("x", 300)).want(http.StatusNotFound)
	u.get("receipt?at=soon").want(http.StatusBadRequest)
	u.get("receipt?message_id=gone&at=2020-01-01T00:00:00Z").want(http.StatusNotFound, "Nothing was found")
	u.get("history?reason=terminal").want(http.StatusBadRequest, "a receipt has no reason")
	u.get("tenants?sink=ordres").want(http.StatusNotFound)
	u.get("tenant?tenant=").want(http.StatusBadRequest)
}

func TestSendNowAndCancel(t *testing.T) {
	s := newSite(t)
	u := s.signIn(manageToken)
	sent, cancelled := s.schedule("sent", "cus_1"), s.schedule("cancelled", "cus_1")
	u.get("edit?id="+sent).want(http.StatusBadRequest, "is in the outbox")
	stale := u.get("items?in=outbox&message_id=sent").targets("waiting?")[0]
	u.post("send-now?id="+sent, nil).want(http.StatusOK, "It is due now")
	s.Await("sent", "cus_1", dlq.StateDelivered)
	u.get(stale).want(http.StatusOK, "Delivered</strong>")
	u.post("cancel?id="+sent, nil).want(http.StatusNotFound, "may have been delivered")
	u.post("cancel?id="+cancelled, nil).want(http.StatusOK, "Nothing is waiting")
	u.get("find?q=cancelled").want(http.StatusOK, "Cancelled</strong>")

	ticked := []string{s.schedule("a", "cus_1"), s.schedule("b", "cus_1")}
	s.schedule("c", "cus_1")
	s.schedule("d", "cus_2")
	run := u.confirm(url.Values{"action": {"cancel"}, "id": append(ticked, sent)}.Encode(), "Cancel 2 messages")
	must(s.Parsec.Outbox().Cancel(t.Context(), ticked[:1]))(t)
	if got := u.finish(run); got.Cancelled != 1 || got.Skipped != 1 || got.Done != 2 {
		t.Errorf("the ticked rows ended as %+v", got)
	}
	run = u.confirm("action=cancel&sink=orders&tenant=cus_1", "Cancel 1 message")
	s.schedule("after the count", "cus_1")
	if got := u.finish(run); got.Cancelled != 1 {
		t.Errorf("the filter ended as %+v", got)
	}
	for _, query := range []string{"", "&tenant="} {
		u.get("bulk?action=cancel&sink=orders"+query).want(http.StatusBadRequest, "needs a filter")
	}
	s.wantWaiting(2)
	if got := u.finish(u.confirm("action=send-now&sink=orders&all=true", "Send 2 messages now")); got.SentNow != 2 {
		t.Errorf("sending all ended as %+v", got)
	}
	s.Await("d", "cus_2", dlq.StateDelivered)
}

func TestPauseResumeAndErase(t *testing.T) {
	s := newSite(t)
	u := s.signIn(manageToken)
	s.schedule("a", "cus_1")
	s.schedule("b", "cus_2")
	s.Park(sink.Message{Tenant: "cus_1"}, "refused")
	u.post("pause?sink=orders&tenant=", nil).want(http.StatusBadRequest, "the tenant is empty")
	u.post("pause?sink=orders&tenant=cus_1&back=//example.com", nil).want(http.StatusOK, "The tenant cus_1 is paused", ">Resume<")
	if one, other := s.tenantState("cus_1"), s.tenantState("cus_2"); one != outbox.TenantPaused || other != outbox.TenantOK {
		t.Errorf("the tenants are %s and %s", one, other)
	}
	u.post("pause?sink=orders", nil).want(http.StatusOK, "This sink is paused", "Resume the sink").without(">Pause<")
	u.get("find?q=nobody").want(http.StatusNotFound)
	u.post("resume?sink=orders&tenant=cus_1", nil).want(http.StatusOK, "stays paused until its sink")
	u.post("resume?sink=orders", nil).want(http.StatusOK, "The sink orders is resumed").without(">Resume")

	for _, query := range []string{"", "tenant=", "sink=orders", "tenant=cus_1&until=1h", "tenant=cus_1&tenant=cus_2"} {
		u.get("erase?" + query).want(http.StatusBadRequest)
		u.post("erase?"+query, nil).want(http.StatusBadRequest)
	}
	erase := u.get("erase?tenant=cus_1").want(http.StatusOK, `"erase-outbox">1<`, `"erase-dlq">1<`).targets("erase?")[0]
	s.wantWaiting(2)
	u.post(erase, nil).want(http.StatusOK, "Erased 1 waiting message, 1 dead letter and 0 receipts", "Nothing is stored")
	s.wantWaiting(1)
	s.WantDepth(0)
	if trail := s.Audited(); trail[len(trail)-1].Action != "erase" || trail[len(trail)-1].Actor != "token:management" {
		t.Errorf("the audit trail is %+v", trail)
	}
}

func TestReplayThroughTheOutbox(t *testing.T) {
	s := newSite(t)
	u := s.signIn(manageToken)
	var ids []string
	for i := range 5 {
		ids = append(ids, s.Park(sink.Message{ID: fmt.Sprint("m", i), Tenant: "cus_1"}, "refused"))
	}
	u.post("replay?async=true&id="+ids[0], nil).want(http.StatusOK, "Moved to the outbox")
	u.post("edit?async=true&id="+ids[1], url.Values{"subject": {"new"}}).want(http.StatusOK, "Moved to the outbox")
	async := url.Values{"async": {"on"}}
	u.post(u.confirm("action=replay&id="+ids[2], "Replay 1 message"), async).want(http.StatusOK, `"queued":1`)
	u.post(u.confirm("action=replay&sink=orders&all=true", "Replay 2 messages"), async).want(http.StatusOK, `"queued":2`)
	s.WantDepth(0)
	for _, id := range []string{"m0", "m2", "m3", "m4"} {
		s.Await(id, "cus_1", dlq.StateDelivered)
	}
}

func TestReadOnlyTokenLeavesTheOutboxAlone(t *testing.T) {
	s := newSite(t)
	id := s.schedule("evt_1", "cus_1")
	must(s.Parsec.Pause(t.Context(), "orders", "cus_2"))(t)
	audited, u := len(s.Audited()), s.signIn(readToken)
	for _, path := range []string{"items?in=outbox", "waiting?id=" + id, "tenants", "tenant?tenant=cus_1", "tenant?tenant=cus_2"} {
		u.get(path).want(http.StatusOK, "cus_").without("Cancel", "Send ", "Pause", "Resume", "Erase", "checkbox")
	}
	for _, path := range []string{"erase?tenant=cus_1", "bulk?action=cancel&id=" + id} {
		u.get(path).want(http.StatusForbidden)
	}
	for _, path := range []string{
		"cancel?id=" + id, "send-now?id=" + id, "run?action=cancel&id=" + id, "run?action=send-now&id=" + id,
		"pause?sink=orders", "pause?sink=orders&tenant=cus_1", "resume?sink=orders&tenant=cus_2", "erase?tenant=cus_1",
	} {
		u.post(path, nil).want(http.StatusForbidden)
	}
	s.Await("evt_1", "cus_1", dlq.StateScheduled)
	if s.tenantState("cus_2") != outbox.TenantPaused || len(s.Audited()) != audited {
		t.Errorf("something changed: %+v", s.Audited())
	}
}

// Each name is a tenant, an order key, part of a message id and a receiver's answer. The
// tenant "a" is what several of them would become if they were trimmed or decoded twice.
func TestOddNamesStayTextAndLink(t *testing.T) {
	const markup = `"'><img id=injected src=x>`
	for _, name := range []string{markup, "a/../b", "..", "%61", "100%", "a\n", "a\r\nb", " a", "a&sink=b#c+d?", "javascript:a"} {
		t.Run(fmt.Sprintf("%q", name), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, func(o *parsec.Options, _ *admin.Options) {
				o.Sinks = []sink.Sink{sink.Func("orders", func(ctx context.Context, m sink.Message) error {
					if m.OrderKey != "" {
						return sink.Terminal(errors.New("refused " + name))
					}
					sink.RecordAnswer(ctx, sink.Answer{Status: http.StatusOK, Text: name})
					return nil
				})}
			})
			s.schedule("other", "a")
			s.Enqueue("orders", sink.Message{ID: "sent" + name, Tenant: name})
			s.Enqueue("orders", sink.Message{ID: "parked" + name, Tenant: name, OrderKey: name})
			s.Enqueue("orders", sink.Message{ID: "held" + name, Tenant: name, OrderKey: name})
			s.Await("sent"+name, name, dlq.StateDelivered)
			s.Await("held"+name, name, dlq.StateHeld)
			u := s.signIn(manageToken)
			get := func(path string, want ...string) reply {
				t.Helper()
				r := u.get(path).want(http.StatusOK, want...).without("ZgotmplZ")
				if strings.Contains(r.html, "<img id=") {
					t.Errorf("%s has the name as markup", path)
				}
				return r
			}
			get("")
			get("tenants", "2 tenants")
			page := get("find?q="+url.QueryEscape(name), "state-held", "reason-terminal", "state-delivered").without(">other<")
			receipt := get(page.targets("receipt?")[0], "answered 200")
			get(receipt.targets("tenant?")[0], "state-held")
			get(receipt.targets("message?")[0], "answered 200")
			get(page.targets("history?")[0], "state-delivered")
			holder := get(get(page.targets("waiting?")[0], "held behind").targets("item?")[0], "It holds")
			get(holder.targets("items?in=outbox")[0], "1 item", "state-held")
			list := get(page.targets("items?in=outbox")[0], "1 item", "state-held")

			paused := u.post(page.targets("pause?")[0], nil).want(http.StatusOK, "is paused", "state-held")
			if own, other := s.tenantState(name), s.tenantState("a"); own != outbox.TenantPaused || other != outbox.TenantOK {
				t.Errorf("the tenant is %s, and another is %s", own, other)
			}
			u.post(paused.targets("resume?")[0], nil).want(http.StatusOK, "is resumed")
			u.finish(get(list.targets("bulk?action=cancel")[0], "Cancel 1 message").targets("run?")[0])
			u.post(get(page.targets("erase?")[0]).targets("erase?")[0], nil).want(http.StatusOK, "Erased 0 waiting messages, 1 dead letter and 2 receipts")
			s.Await("other", "a", dlq.StateScheduled)
		})
	}
}

func TestWithoutAnOutbox(t *testing.T) {
	s := newSite(t, func(o *parsec.Options, _ *admin.Options) {
		o.DLQURL, o.DLQ = "", &watchedStore{Store: must(memdlq.New())(t)}
	})
	s.Park(sink.Message{ID: "evt_1", Tenant: "cus_1", OrderKey: "k"}, "refused")
	u := s.signIn(manageToken)
	u.get("").want(http.StatusOK, "there is no outbox")
	u.get("find?q=evt_1").want(http.StatusOK, "It was parked")
	u.get("find?q=cus_1").want(http.StatusOK, "evt_1")
	for _, path := range []string{"items?in=outbox", "history", "tenants"} {
		u.get(path).want(http.StatusServiceUnavailable, "no outbox")
	}
}
