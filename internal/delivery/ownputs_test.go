package delivery_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

func TestASenderThatHasCaughtUpReadsNoneOfItsOwnRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p := s.open()
		for _, key := range []string{"", "k", "", "k"} {
			time.Sleep(time.Second)
			p.enqueue(sink.Message{OrderKey: key})
		}
		time.Sleep(time.Second)
		equal(t, "delivered", s.delivered(), 4)
		equal(t, "rows read", p.outbox.rowsRead.Load(), 0)
	})
}

func TestWhatBecomesOfARowWhileItsPutReturnsIsHeeded(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(s *site, p *process)
		sends     int
	}{
		"it is read and delivered": {func(*site, *process) { time.Sleep(time.Second) }, 1},
		"it is cancelled": {func(s *site, p *process) {
			waiting := must(p.Outbox().List(s.t.Context(), "hooks", dlq.ListOptions{})).Items
			equal(s.t, "cancelled", must(p.Outbox().Cancel(s.t.Context(), []string{waiting[0].ID})).Cancelled, 1)
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, parsec.SinkOptions{})
				p := s.open()
				time.Sleep(time.Second + time.Millisecond)
				p.outbox.afterPut = func() error { c.meanwhile(s, p); return nil }
				p.outbox.noNotices.Store(c.sends == 0)
				p.enqueue(sink.Message{})
				time.Sleep(time.Minute)
				equal(t, "sends", len(s.seen()), c.sends)
			})
		})
	}
}

func TestARowWhosePutFailedIsSentIfItWasStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p := s.open()
		time.Sleep(time.Second)
		p.outbox.afterPut = func() error { return errDown }
		p.outbox.noNotices.Store(true)
		if _, err := p.Enqueue(t.Context(), "hooks", sink.Message{}); err == nil {
			t.Fatal("Enqueue succeeded")
		}
		time.Sleep(time.Second)
		equal(t, "delivered", s.delivered(), 1)
	})
}
