package delivery_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
)

func TestMessagesThatMetTwoDeathsAreDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(hang)
		p := s.open()
		p.enqueueMany("a", 2)
		for range 2 {
			time.Sleep(15 * time.Second)
			p.kill()
			p = s.open()
		}
		equal(t, "sends before the second death", len(s.seen()), 4)
		s.always(nil)
		time.Sleep(time.Minute)
		equal(t, "delivered", s.delivered(), 2)
		equal(t, "waiting", p.status().OutboxCount, 0)
	})
}
