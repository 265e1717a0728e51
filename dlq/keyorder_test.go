package dlq_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// parkKeyed parks messages whose order key is the first letter of their id.
func (f *fixture) parkKeyed(messageIDs ...string) (ids []string) {
	for _, id := range messageIDs {
		ids = append(ids, f.parkWith(sink.Message{ID: id, OrderKey: id[:1]}, retrier.Exhausted, errDown.Error()))
	}
	return ids
}

func (f *fixture) leaseElsewhere(id string) {
	must(f.store.Lease(f.t.Context(), dlq.LeaseRequest{Sink: "orders", Holder: "other", TTL: time.Hour, IDs: []dlq.ID{must(dlq.ParseID(id))}}))
}

func TestReplaysKeepAKeysOrderThroughFailures(t *testing.T) {
	for name, replay := range map[string]func(*fixture){
		"bulk": func(f *fixture) {
			must(f.ReplayAll(f.t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited, KeepGoing: true}))
		},
		"automatic": func(f *fixture) { f.rounds(1, dlq.Recovery{}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, random := newFixture(t), rand.New(rand.NewPCG(3, 4))
				want, got, sending, most := map[string][]string{}, map[string][]string{}, map[string]bool{}, 0
				for i := range 1200 {
					key := string(rune('a' + random.IntN(20)))
					want[key] = append(want[key], fmt.Sprint(key, i))
					f.parkKeyed(fmt.Sprint(key, i))
				}
				var mu sync.Mutex
				f.answer = func(_ context.Context, m sink.Message) error {
					mu.Lock()
					equal(t, "another of the key is in flight", sending[m.OrderKey], false)
					sending[m.OrderKey] = true
					most = max(most, len(sending))
					delay := time.Duration(1 + random.IntN(1000))
					mu.Unlock()
					time.Sleep(delay)
					mu.Lock()
					defer mu.Unlock()
					if delete(sending, m.OrderKey); delay%10 == 0 {
						return errDown
					}
					got[m.OrderKey] = append(got[m.OrderKey], m.ID)
					return nil
				}
				for i := 0; i < 100 && f.count() > 0; i++ {
					replay(f)
				}
				for key := range want {
					sameList(t, key, got[key], want[key]...)
				}
				equal(t, "keys in flight at once", most, dlq.DefaultConcurrency)
			})
		})
	}
}

func TestWhatStaysInTheQueueHoldsBackItsKey(t *testing.T) {
	f := newFixture(t)
	f.parkWith(sink.Message{ID: "unselected", OrderKey: "u"}, retrier.Terminal, "")
	ids := f.parkKeyed("u2", "busy", "b2", "fails", "f2", "f3", "a1", "a2")
	f.parkWith(sink.Message{ID: "other tenant", Tenant: "t", OrderKey: "f"}, retrier.Exhausted, "")
	f.leaseElsewhere(ids[1])
	// The one entry of z1 that the filter selects comes after z2.
	f.parkWith(sink.Message{ID: "z1", OrderKey: "z"}, retrier.Panic, "")
	f.parkKeyed("z2")
	f.fail(errDown)
	must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{MessageID: "z1"}}))
	f.fail(nil)
	f.answer = func(_ context.Context, m sink.Message) error { return map[string]error{"fails": errDown}[m.ID] }
	got := must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Reason: retrier.Exhausted}, Rate: dlq.Unlimited}))
	equal(t, "summary", tally(got), "matched 11 delivered 5 failed 1 skipped 5 ")
	sent := f.sentIDs()
	sameList(t, "sent", slices.Sorted(slices.Values(sent)), "a1", "a2", "fails", "other tenant", "z1", "z2")
	equal(t, "z1 went first", slices.Index(sent, "z1") < slices.Index(sent, "z2"), true)
}

func TestAProbeNeverTakesALaterItemOfAKey(t *testing.T) {
	f := newFixture(t)
	first := f.parkWith(sink.Message{ID: "t1", OrderKey: "t"}, retrier.Terminal, "")
	f.parkKeyed("t2", "a1", "a2")
	f.fail(errDown)
	f.rounds(3, dlq.Recovery{})
	sameList(t, "probes", f.sentIDs(), "a1", "a1", "a1")
	f.fail(nil)
	f.rounds(2, dlq.Recovery{})
	must(f.Discard(t.Context(), first))
	f.rounds(1, dlq.Recovery{})
	sameList(t, "sent", f.sentIDs(), "a1", "a2", "t2")
}

func TestAnEditKeepsTheTenantUnlessTheRecipientMadeIt(t *testing.T) {
	for _, c := range [][3]string{{"acme", "", "acme"}, {"old.test", "k", "old.test"}, {"old.test", "", "new.test"}} {
		f := newFixture(t)
		id := f.parkWith(sink.Message{Recipient: to("url", "https://old.test/in"), Tenant: c[0], OrderKey: c[1]}, retrier.Terminal, "")
		must(f.EditAndReplay(t.Context(), id, dlq.Patch{Recipient: to("url", "https://new.test/in")}))
		equal(t, strings.Join(c[:2], " "), [2]string{f.sent[0].OrderKey, f.sent[0].Tenant}, [2]string(c[1:]))
	}
}
