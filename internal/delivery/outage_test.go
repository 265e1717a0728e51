package delivery_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestAnHoursOutageParksNothingAndCostsOnlyProbes(t *testing.T) {
	for processes, minutes := range map[int]int{1: 59, 3: 5} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, parsec.SinkOptions{})
			s.always(errDown)
			var p *process
			for range processes {
				p = s.open()
			}
			time.Sleep(time.Second)
			p.enqueueMany("a", 2000)
			time.Sleep(time.Minute)
			before, read, changed := len(s.seen()), p.outbox.rowsRead.Load(), p.outbox.rowsChanged.Load()
			for i := range minutes {
				p.enqueue(sink.Message{Tenant: "a", ID: fmt.Sprint("late", i)})
				time.Sleep(time.Minute)
			}
			probes := len(s.seen()) - before
			within(t, "requests after the first minute", probes, 2*minutes-2, 2*minutes)
			within(t, "rows read", p.outbox.rowsRead.Load()-read, 0, int64(4*probes))
			within(t, "rows written", p.outbox.rowsChanged.Load()-changed, 0, int64(probes))
			if processes == 1 {
				equal(t, "a probe takes the newest", s.count(func(r request) bool { return strings.HasPrefix(r.ID, "late") }), minutes)
			}
			equal(t, "down", p.status().DownTenants, 1)

			s.always(nil)
			time.Sleep(time.Minute)
			status := p.status()
			equal(t, "delivered, parked, waiting, down", fmt.Sprint(s.delivered(), status.Count, status.OutboxCount, status.DownTenants), fmt.Sprint(2000+minutes, 0, 0, 0))
		})
	}
}

func TestOneProbeAtATimeEvenIfItHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{Breaker: &parsec.Breaker{ProbeAfter: time.Second}})
		s.always(errDown)
		p, _ := s.open(), s.open()
		time.Sleep(time.Second)
		p.enqueueMany("a", 500)
		time.Sleep(5 * time.Second)
		before := len(s.seen())
		s.set(hang)
		time.Sleep(150 * time.Second)
		equal(t, "at once", mostAtOnce(s.seen()[before:]), 1)
		within(t, "probes", len(s.seen())-before, 4, 5)
	})
}

func TestTheDefaultPolicyTriesForThreeDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{}).forHours()
		s.opts.OutboxRetry.JitterFraction = retrier.NoJitter
		s.always(errDown)
		p := s.open()
		time.Sleep(time.Minute)
		s.start = time.Now()
		p.enqueue(sink.Message{Tenant: "lone"})
		p.enqueueMany("down", 50)
		time.Sleep(72*time.Hour - time.Second)
		equal(t, "parked before its age", len(p.parked()), 0)
		time.Sleep(5 * time.Minute)
		parked := p.parked()
		equal(t, "parked", len(parked), 51)
		for _, item := range parked {
			equal(t, "reason", item.Reason, retrier.Exhausted)
			if item.Tenant == "down" {
				within(t, "attempts, with probes free", item.Attempts, 0, 1)
			}
		}
		wait, last := time.Second, time.Duration(0)
		for _, r := range s.seen() {
			if r.Tenant == "lone" && r.began > 0 && r.began < 72*time.Hour {
				equal(t, "wait", r.began-last, wait)
				wait, last = min(2*wait, time.Hour), r.began
			}
		}
		equal(t, "longest wait", wait, time.Hour)
	})
}

func TestMessagesOfAStalledReceiverAreParkedAtTheirOwnAge(t *testing.T) {
	for name, err := range map[string]error{"down": errDown, "throttled": sink.RetryAfter(errBusy, time.Hour)} {
		for _, oneAddress := range []bool{false, true} {
			t.Run(fmt.Sprint(name, oneAddress), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, parsec.SinkOptions{OutboxRetry: retrier.Config{MaxAge: 10 * time.Minute}})
					s.traits.OneAddress = oneAddress
					s.always(err)
					p := s.open()
					p.enqueueMany("a", 700)
					p.enqueue(sink.Message{Tenant: "a"}, parsec.After(8*time.Minute))
					time.Sleep(5 * time.Minute)
					p.enqueueMany("a", 100)
					for _, want := range []int{0, 700, 700, 800, 801} {
						time.Sleep(3 * time.Minute)
						if time.Since(s.start) == 20*time.Minute {
							want = 801
						}
						equal(t, fmt.Sprint("parked at ", time.Since(s.start)), len(p.parked()), want)
					}
				})
			})
		}
	}
}

func TestCappedAttemptsAreSpentWithNoBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.opts.SinkRetry = retrier.Config{MaxAttempts: 3, JitterFraction: retrier.NoJitter}
		s.opts.OutboxRetry.Schedule = []time.Duration{5 * time.Second, time.Minute}
		s.always(errDown)
		p := s.open()
		p.enqueueMany("a", 100)
		time.Sleep(64 * time.Second)
		equal(t, "requests, parked", fmt.Sprint(len(s.seen()), len(p.parked())), "200 0")
		time.Sleep(2 * time.Second)
		equal(t, "requests, parked", fmt.Sprint(len(s.seen()), len(p.parked())), "300 100")
	})
}

func TestPoisonMessagesHoldUpNoHealthyOnes(t *testing.T) {
	for _, gap := range []time.Duration{10 * time.Millisecond, 100 * time.Millisecond, 500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, parsec.SinkOptions{})
			s.set(func(_ context.Context, m sink.Message) error {
				time.Sleep(5 * time.Millisecond)
				return map[string]error{"poison": errDown}[m.Subject]
			})
			p, accepted := s.open(), map[string]time.Duration{}
			for i := range 400 {
				if i == 10 {
					for range 20 {
						p.enqueue(sink.Message{Subject: "poison"})
					}
				}
				accepted[p.enqueue(sink.Message{}).MessageID] = time.Since(s.start)
				time.Sleep(gap)
			}
			time.Sleep(2 * time.Second)
			equal(t, "delivered", s.delivered(), 400)
			for _, r := range s.seen() {
				if r.delivered {
					within(t, "a healthy message's wait", r.began-accepted[r.ID], 0, 1500*time.Millisecond)
				}
			}
		})
	}
}

func TestEnqueuedMessagesWaitForABreakerThatDirectSendsOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{Breaker: &parsec.Breaker{Failures: 2}})
		s.opts.SinkRetry.MaxAttempts = 1
		s.always(errDown)
		p := s.open()
		for range 2 {
			must(p.PublishOrSink(t.Context(), "hooks", sink.Message{}))
		}
		p.enqueueMany("", 10)
		time.Sleep(29 * time.Second)
		equal(t, "requests", len(s.seen()), 2)
		s.always(nil)
		time.Sleep(2 * time.Second)
		equal(t, "delivered, parked, breaker", fmt.Sprint(s.delivered(), len(p.parked()), " ", p.status().Breaker), "10 2 closed")
	})
}
