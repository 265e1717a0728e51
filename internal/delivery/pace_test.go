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
