//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/rig"
)

const (
	// visitorsName is the sink of the tenants that come and go.
	visitorsName = "visitors"
	visitorsSink = `{type: webhook, allowed_hosts: [127.0.0.1], unique_for: 20s, breaker: true,
    outbox_retry: {max_attempts: 1000, base_backoff: 200ms, max_backoff: 1s}}`
	// These are in visitorsSink and site.yaml too.
	visitorsUniqueFor, receiptsLast = 20 * time.Second, 10 * time.Second
	// A visitor has enough messages to be found down.
	visitorMessages = 6
	troubleLasts    = time.Second
	// mostVisitors bounds those present, so that fewer come on a slow machine.
	mostVisitors = 12

	// What the visits count.
	repeatedName  = "visitors' duplicates"
	receiptedName = "visitors' receipts"
)

// temper is how a visiting tenant's receiver behaves.
type temper int

const (
	recovers  temper = iota // answers 503 at first
	throttles               // answers 429 at first
	cancelled               // stays down, and its messages are cancelled
	erased                  // stays down, and is erased
	// The remaining numbers below tempers are healthy.
	tempers = 16
)

// admitVisitors gives the servers the visitors' sink.
func (s *site) admitVisitors() {
	for _, server := range s.servers {
		server.Configure(strings.Replace(s.config, "\nsinks:\n", "\nsinks:\n  "+visitorsName+": "+visitorsSink+"\n", 1))
		server.Signal(syscall.SIGHUP)
		rig.Await(s, "the visitors' sink", func() bool {
			_, err := server.SinkStatus(visitorsName)
			return err == nil
		})
	}
}

// hostVisitors has new tenants arrive until coming ends, and waits for the last to leave.
func (s *site) hostVisitors(coming context.Context) {
	var visits errgroup.Group
	visits.SetLimit(mostVisitors)
	const messagesPerVisitor = 40 // of the site's other traffic
	for n := 0; work.Sleep(coming, time.Duration(messagesPerVisitor*float64(time.Second)/s.run.rate)); n++ {
		visits.Go(func() error { s.visit(n); return nil })
	}
	_ = visits.Wait() // they report to the site
	for _, name := range []string{repeatedName, receiptedName} {
		if s.done.get(name) == 0 {
			s.Errorf("the %s were never seen in time", name)
		}
	}
}

// visit is the whole life of one tenant, which has a receiver of its own.
func (s *site) visit(n int) {
	v := &visitor{site: s, tenant: fmt.Sprint("visitor-", n), temper: temper(n % tempers), came: time.Now(), taken: map[string]bool{}}
	endpoint := httptest.NewServer(v)
	defer endpoint.Close()
	first, second := s.servers[n/tempers%len(s.servers)], s.servers[(n/tempers+1)%len(s.servers)]
	v.enqueue(first, endpoint.URL, dlq.Queued)
	v.enqueue(second, endpoint.URL, dlq.Duplicate)

	own := dlq.Filter{Tenant: v.tenant}
	switch v.temper {
	case cancelled:
		v.awaitRefusals()
		v.ask("its cancel", func() error {
			_, err := second.CancelAll(s.Context(), dlq.Bulk{Sink: visitorsName, Filter: own})
			return err
		})
		v.awaitFound(first, dlq.StateCancelled)
	case erased:
		v.awaitRefusals()
		v.ask("its erase", func() error {
			_, err := second.Erase(s.Context(), outbox.EraseOptions{Sinks: []string{visitorsName}, Tenant: v.tenant})
			return err
		})
		v.awaitFound(first)
	default:
		rig.Await(s, "the messages of "+v.tenant, func() bool { return v.delivered() == visitorMessages })
		v.enqueue(first, endpoint.URL, dlq.Duplicate)
		v.awaitFound(second, dlq.StateDelivered)
	}
	v.ask("an empty outbox", func() error {
		n, err := first.Count(s.Context(), service.Selection{Sink: visitorsName, Filter: own, Outbox: true})
		if n > 0 {
			return fmt.Errorf("it has %d", n)
		}
		return err
	})
	s.done.add(visitorsName, 1)
}

// visitor is a tenant and its receiver.
type visitor struct {
	site   *site
	tenant string
	temper temper
	came   time.Time

	mu        sync.Mutex
	firstSend time.Time
	taken     map[string]bool
}

func (v *visitor) messageID(i int) string { return fmt.Sprint(v.tenant, "-", i) }

// enqueue offers the tenant's messages. Each has the outcome that it should get as its body.
// On a slow machine its id may be forgotten before it is offered again.
func (v *visitor) enqueue(server *rig.Server, url string, want dlq.Outcome) {
	messages := make([]sink.Message, visitorMessages)
	for i := range messages {
		messages[i] = sink.Message{ID: v.messageID(i), Tenant: v.tenant, Body: []byte(want), Recipient: map[string]string{"url": url}}
	}
	repeated := false // a call that failed may have stored them
	v.ask("its messages to be accepted", func() error {
		defer func() { repeated = true }()
		results, err := server.PublishBatch(v.site.Context(), service.Target{Sink: visitorsName, Async: true}, messages)
		for _, result := range results {
			switch err = cmp.Or(err, result.Err); {
			case result.Err != nil:
			case result.Outcome == dlq.Duplicate && (want == dlq.Duplicate || repeated):
				v.site.done.add(repeatedName, 1)
			case result.Outcome != want && (want == dlq.Queued || v.within(visitorsUniqueFor)):
				v.site.Fatalf("message %s was %s, and should be %s", result.MessageID, result.Outcome, want)
			}
		}
		return err
	})
}

func (v *visitor) within(d time.Duration) bool { return time.Since(v.came) < d }

// ask repeats a call until it succeeds, since a busy server may refuse it.
func (v *visitor) ask(what string, call func() error) {
	for began := time.Now(); ; {
		err := call()
		if err == nil {
			return
		}
		if !work.Sleep(v.site.Context(), 200*time.Millisecond) || time.Since(began) > rig.Patience {
			v.site.Fatalf("%s waited for %s: %v", v.tenant, what, err)
		}
	}
}

func (v *visitor) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	id := req.Header.Get("Webhook-Id")
	if body, err := io.ReadAll(req.Body); err == nil && string(body) != string(dlq.Queued) && v.within(visitorsUniqueFor) {
		v.site.Errorf("message %s arrived with the body %q", id, body)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.firstSend.IsZero() {
		v.firstSend = time.Now()
	}
	switch early := time.Since(v.firstSend) < troubleLasts; {
	case v.temper == cancelled, v.temper == erased, v.temper == recovers && early:
		w.WriteHeader(http.StatusServiceUnavailable)
	case v.temper == throttles && early:
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		v.taken[id] = true
	}
}

func (v *visitor) delivered() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.taken)
}

func (v *visitor) awaitRefusals() {
	rig.Await(v.site, v.tenant+" to be down for a while", func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		return !v.firstSend.IsZero() && time.Since(v.firstSend) > troubleLasts
	})
}

// awaitFound waits until the tenant's first message is found in just the given
// states. If there are any, it must be found somewhere until its receipt is too old.
func (v *visitor) awaitFound(server *rig.Server, want ...dlq.State) {
	v.ask(fmt.Sprint("a message to be found as ", want), func() error {
		found, err := server.Find(v.site.Context(), v.messageID(0), []string{visitorsName})
		var states []dlq.State
		for _, match := range found.Matches {
			states = append(states, match.State)
		}
		switch {
		case err != nil:
			return err
		case len(states) == 0:
			if len(want) > 0 && v.within(receiptsLast) {
				v.site.Errorf("message %s is nowhere to be found, %s after it was offered", v.messageID(0), time.Since(v.came))
			}
		case slices.Equal(slices.Compact(states), want):
			v.site.done.add(receiptedName, 1)
		default:
			return fmt.Errorf("it is %v", states)
		}
		return nil
	})
}
