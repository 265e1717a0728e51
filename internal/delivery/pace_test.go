package delivery_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
)

// After a crash each send is recorded first, so those that start in an outage all wait for its end.
func TestSendsThatWaitedForTheStoreKeepToTheirRate(t *testing.T) {
	for _, limit := range []parsec.SinkOptions{{Rate: 5}, {TenantRate: 5}} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, limit)
			p := s.open()
			p.enqueueMany("a", 200)
			time.Sleep(time.Second)
			p.kill()
			q := s.open()
			time.Sleep(20 * time.Second)
			q.outbox.dead.Store(true)
			time.Sleep(3 * time.Second)
			q.outbox.dead.Store(false)
			time.Sleep(time.Minute)
			most := 0
			for _, first := range s.seen() {
				most = max(most, s.count(func(r request) bool { return r.began >= first.began && r.began < first.began+time.Second }))
			}
			within(t, "the most sends in a second", most, 5, 6)
			within(t, "delivered, with what was in flight at the kill", s.delivered(), 200, 201)
		})
	}
}

func TestATenantsRateHoldsWhileProcessesComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{TenantRate: 1})
		p := s.open()
		p.enqueueMany("a", 100)
		for range 20 {
			next := s.open()
			time.Sleep(1300 * time.Millisecond)
			_ = p.Close()
			p = next
			time.Sleep(1300 * time.Millisecond)
		}
		seen := s.seen()
		within(t, "the last send", seen[len(seen)-1].began, 49*time.Second, 52*time.Second)
		for i := 1; i < len(seen); i++ {
			within(t, "the time between two sends", seen[i].began-seen[i-1].began, time.Second-50*time.Millisecond, 4*time.Second)
		}
	})
}

func TestASlowTenantIsNotStarvedByHandOvers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{TenantRate: 1.0 / 600})
		p := s.open()
		p.enqueueMany("a", 100)
		for range 6 {
			time.Sleep(5 * time.Minute)
			next := s.open()
			time.Sleep(2 * time.Second)
			_ = p.Close()
			p = next
		}
		within(t, "delivered in half an hour", s.delivered(), 4, 7)
	})
}

func TestASendThatWaitedForTheStoreDoesNotWaitBehindItsOwnTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{TenantRate: 1.0 / 60})
		p := s.open()
		p.enqueueMany("a", 10)
		time.Sleep(time.Second)
		p.kill()
		s.open().outbox.settleLag.Store(int64(400 * time.Millisecond))
		time.Sleep(5 * time.Minute)
		equal(t, "delivered in five minutes, of which the takeover cost ten seconds", s.delivered(), 5)
	})
}
