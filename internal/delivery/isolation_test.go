package delivery_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestSickTenantsDelayNoOther(t *testing.T) {
	for name, sick := range map[string]func(context.Context, sink.Message) error{
		"hanging":    hang,
		"throttling": func(context.Context, sink.Message) error { return sink.RetryAfter(errBusy, time.Minute) },
		"failing":    func(context.Context, sink.Message) error { return errDown },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, parsec.SinkOptions{})
				p := s.open()
				sickTenants := map[bool]int{true: 70, false: 10}[name == "hanging"] // enough to use up the bound on sends
				for i := range sickTenants {                                        // they have been fast, so their windows are wide
					p.enqueueMany(fmt.Sprint("sick", i), 70)
				}
				time.Sleep(time.Second)
				s.set(func(ctx context.Context, m sink.Message) error {
					if strings.HasPrefix(m.Tenant, "sick") {
						return sick(ctx, m)
					}
					return nil
				})
				for i := range sickTenants {
					p.enqueueMany(fmt.Sprint("sick", i), 70)
				}
				for round := range 10 {
					before, tenant := s.delivered(), fmt.Sprint("well", round%5)
					p.enqueueMany(tenant, 30)
					synctest.Wait()
					equal(t, "delivered with no time passing", s.delivered()-before, 30)
					time.Sleep(4 * time.Second)
				}
				within(t, "most in flight, of the process's 8,192", mostAtOnce(s.seen()), 0, 4096+sickTenants)
				equal(t, "parked", len(p.parked()), 0)
			})
		})
	}
}

func TestTenantsTakeTurnsUnderALimit(t *testing.T) {
	for name, own := range map[string]parsec.SinkOptions{"rate": {Rate: 10}, "concurrency": {Concurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, own)
				s.set(taking(100 * time.Millisecond))
				p := s.open()
				p.enqueueMany("flood", 2000)
				time.Sleep(5 * time.Second)
				p.enqueueMany("small", 5)
				time.Sleep(1300 * time.Millisecond)
				equal(t, "the small tenant's deliveries", s.count(func(r request) bool { return r.Tenant == "small" && r.delivered }), 5)
			})
		})
	}
}

func TestAWindowStartsSmallGrowsTo64AndShrinksOnTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{NoBreaker: true})
		s.set(taking(time.Second))
		s.open().enqueueMany("a", 2000)
		synctest.Wait()
		equal(t, "at first", len(s.seen()), 4)
		time.Sleep(10*time.Second + time.Millisecond)
		equal(t, "while it answers", mostAtOnce(s.seen()), 64)
		s.set(hang)
		time.Sleep(2 * time.Minute)
		equal(t, "after timeouts", s.count(func(r request) bool { return !r.ended }), 1)
	})
}

func TestTheUsersConcurrencyWinsOverTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{Concurrency: 200})
		s.set(hang)
		p := s.open()
		p.enqueueMany("a", 500)
		p.enqueueMany("b", 500)
		time.Sleep(time.Second)
		equal(t, "in flight", len(s.seen()), 200)
	})
}

func TestRetriesAndNewMessagesBothAdvance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{NoBreaker: true, Rate: 100})
		s.always(errDown)
		p := s.open()
		p.enqueueMany("a", 100)
		time.Sleep(time.Second)
		s.always(nil)
		for i := range 1500 {
			p.enqueue(sink.Message{Tenant: "a", ID: fmt.Sprint("new", i)})
		}
		time.Sleep(10 * time.Second)
		retried := s.count(func(r request) bool { return r.delivered && !strings.HasPrefix(r.ID, "new") })
		equal(t, "retries delivered", retried, 100)
		within(t, "new ones delivered", s.delivered()-retried, 800, 1000)
	})
}

func TestASinkWithOneAddressGoesDownAsAWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.traits.OneAddress = true
		s.always(errDown)
		p := s.open()
		for i := range 500 {
			p.enqueueMany(fmt.Sprint("t", i), 2)
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(10 * time.Minute)
		within(t, "requests in ten minutes", len(s.seen()), 20, 40)
		equal(t, "down", p.status().DownTenants, 1)
		s.always(nil)
		time.Sleep(31 * time.Second)
		equal(t, "delivered", s.delivered(), 1000)
	})
}

// byTenant gives each tenant an endpoint of its own.
type byTenant struct{ sink.Sink }

func (byTenant) Routes() bool                                      { return true }
func (byTenant) Endpoint(_ context.Context, m sink.Message) string { return m.Tenant }

func TestEndpointsThatHangCostAnAutomaticReplayOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := must(memdlq.New())
		queue := must(dlq.New(store, dlq.Options{}))
		for i := range 202 {
			must(queue.Park(t.Context(), "hooks", sink.Message{Tenant: fmt.Sprint(min(i, 200))}, dlq.Failure{Reason: retrier.Exhausted}))
		}
		p := must(parsec.New(t.Context(), parsec.Options{
			DLQ: store, Logger: slog.New(slog.DiscardHandler), PerSink: map[string]parsec.SinkOptions{"hooks": {AutoReplay: &parsec.AutoReplay{}}},
			Sinks: []sink.Sink{byTenant{sink.Func("hooks", func(ctx context.Context, m sink.Message) error {
				if m.Tenant == "200" {
					return nil
				}
				return hang(ctx, m)
			})}},
		}))
		defer p.Close()
		time.Sleep(31 * time.Second)
		equal(t, "still parked", must(queue.Count(t.Context(), "hooks", dlq.Filter{})), 200)
	})
}
