package delivery_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

func (s *site) openThree() []*process {
	all := []*process{s.open(), s.open(), s.open()}
	time.Sleep(time.Second)
	return all
}

func (s *site) processesUsed() int {
	used := map[int]bool{}
	for _, r := range s.seen() {
		used[r.process] = true
	}
	return len(used)
}

// perSecond lets time pass, and returns the rate of the requests meanwhile.
func (s *site) perSecond(d time.Duration) float64 {
	before := len(s.seen())
	time.Sleep(d)
	return float64(len(s.seen())-before) / d.Seconds()
}

func TestARateHoldsAcrossProcesses(t *testing.T) {
	for name, message := range map[string]func(i int) sink.Message{
		"one tenant":   func(int) sink.Message { return sink.Message{} },
		"many tenants": func(i int) sink.Message { return sink.Message{Tenant: fmt.Sprint(i % 200)} },
		"one key":      func(int) sink.Message { return sink.Message{OrderKey: "k"} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, parsec.SinkOptions{Rate: 100})
				all := s.openThree()
				for _, p := range all {
					messages := make([]sink.Message, 900)
					for i := range messages {
						messages[i] = message(i)
					}
					must(p.EnqueueMany(t.Context(), "hooks", messages))
				}
				within(t, "rate", s.perSecond(8*time.Second), 90, 101)
				all[0].kill()
				time.Sleep(13 * time.Second)
				within(t, "rate once a dead process's share is back", s.perSecond(4*time.Second), 95, 101)
			})
		})
	}
}

func TestASlowReadOutlastsAnotherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		slow := s.open()
		for range 64 {
			slow.enqueue(sink.Message{}, parsec.After(2*time.Second))
		}
		time.Sleep(time.Second)
		slow.outbox.readLag.Store(int64(6 * time.Second))
		time.Sleep(2 * time.Second)
		other := s.open()
		time.Sleep(2 * time.Second)
		equal(t, "Close", other.Close(), nil)
		time.Sleep(20 * time.Second)
		equal(t, "processes that sent", s.processesUsed(), 2)
		equal(t, "deliveries", s.delivered(), 64)
	})
}

func TestConcurrencyHoldsAcrossProcesses(t *testing.T) {
	for _, limit := range []int{1, 2, 3, 10} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, parsec.SinkOptions{Concurrency: limit})
			s.set(taking(100 * time.Millisecond))
			first := s.open()
			first.enqueueMany("a", 200*limit)
			time.Sleep(time.Second)
			s.openThree()
			equal(t, "Close", first.Close(), nil)
			time.Sleep(30 * time.Second)
			equal(t, "most at once", mostAtOnce(s.seen()), limit)
			equal(t, "delivered", s.delivered(), 200*limit)
		})
	}
}

func TestATenantRateHoldsAcrossProcesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{TenantRate: 5})
		all := s.openThree()
		for i := range 30 {
			all[i%3].enqueueMany(fmt.Sprint("t", i%10), 100)
		}
		within(t, "rate of ten tenants", s.perSecond(20*time.Second), 49, 51)
		within(t, "one tenant's requests", s.count(func(r request) bool { return r.Tenant == "t0" }), 99, 101)
	})
}

func TestOneTenantUsesManyProcessesWithinOneWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(taking(time.Second))
		s.openThree()[0].enqueueMany("a", 1000)
		time.Sleep(time.Minute)
		equal(t, "delivered, processes, most at once", fmt.Sprint(s.delivered(), s.processesUsed(), mostAtOnce(s.seen())), "1000 3 64")
	})
}

func TestAMessageOfTheSameProcessWaitsForNoPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		for i, p := range s.openThree() {
			for tenant := range 20 {
				p.enqueue(sink.Message{Tenant: fmt.Sprint(tenant)})
			}
			synctest.Wait()
			equal(t, "delivered", s.delivered(), 20*(i+1))
		}
	})
}

func TestProcessesThatComeAndGoRepeatNothingAndDelayNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(func(_ context.Context, m sink.Message) error {
			time.Sleep(map[bool]time.Duration{true: 25 * time.Second}[m.Subject == "slow"])
			return nil
		})
		p := s.open()
		for i := range 200 {
			p.enqueue(sink.Message{Tenant: fmt.Sprint(i), Subject: "slow"})
		}
		s.openThree()
		for i := range 200 {
			p.enqueueMany(fmt.Sprint(i), 20)
		}
		time.Sleep(time.Second)
		equal(t, "delivered while slow sends are handed over", s.delivered(), 4000)
		time.Sleep(time.Minute)
		equal(t, "requests, waiting", fmt.Sprint(len(s.seen()), p.status().OutboxCount), "4200 0")
	})
}

func TestADeathRepeatsOnlyTheSendsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(taking(100 * time.Millisecond))
		p := s.open()
		p.enqueueMany("a", 3000)
		time.Sleep(2050 * time.Millisecond)
		p.kill()
		inFlight := s.count(func(r request) bool { return !r.ended })
		q := s.open()
		time.Sleep(20 * time.Second)
		ids := slices.Sorted(slices.Values(s.deliveredIDs()))
		equal(t, "repeats", len(ids)-3000, inFlight)
		equal(t, "distinct, waiting, parked", fmt.Sprint(len(slices.Compact(ids)), q.status().OutboxCount, len(q.parked())), "3000 0 0")
	})
}

func TestAStoreOutageRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(taking(time.Second))
		all := s.openThree()
		all[0].enqueueMany("a", 1000)
		time.Sleep(5500 * time.Millisecond)
		for _, p := range all {
			p.outbox.dead.Store(true)
		}
		time.Sleep(time.Minute)
		for _, p := range all {
			p.outbox.dead.Store(false)
			time.Sleep(time.Second) // each finds the store again in its own time
		}
		time.Sleep(30 * time.Second)
		equal(t, "requests, waiting", fmt.Sprint(len(s.seen()), all[0].status().OutboxCount), "1000 0")
	})
}

func TestProcessesThatJoinABusyRateAllSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{Rate: 100})
		p := s.openThree()[0]
		for i := range 100 {
			p.enqueueMany(fmt.Sprint(i), 15)
		}
		for range 4 {
			time.Sleep(2 * time.Second)
			s.open()
		}
		time.Sleep(12 * time.Second)
		equal(t, "delivered, processes", fmt.Sprint(s.delivered(), s.processesUsed()), "1500 7")
	})
}

func TestACleanStopEndsARunOfCrashes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(hang)
		p := s.open()
		p.enqueue(sink.Message{ID: "hangs"})
		for range 4 {
			for _, stop := range []func(*process){(*process).kill, (*process).kill, func(p *process) { _ = p.Close() }} {
				time.Sleep(20 * time.Second)
				stop(p)
				p = s.open()
			}
		}
		time.Sleep(20 * time.Second)
		equal(t, "sends", len(s.seen()), 13)
		equal(t, "parked", len(p.parked()), 0)
	})
}
