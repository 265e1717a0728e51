package delivery_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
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

func TestSuspectsThatHangHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(hang)
		p := s.open()
		for i := range 100 {
			p.enqueueMany(fmt.Sprint("t", i), 4)
		}
		for range 2 {
			time.Sleep(15 * time.Second)
			p.kill()
			p = s.open()
		}
		s.set(func(ctx context.Context, m sink.Message) error {
			if m.Tenant == "t99" {
				return nil
			}
			return hang(ctx, m)
		})
		time.Sleep(15 * time.Second)
		equal(t, "delivered", s.delivered(), 4)
	})
}
