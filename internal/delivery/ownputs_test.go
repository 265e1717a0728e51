package delivery_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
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

func TestNewRowsDoNotKeepARetryFromBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{Concurrency: 4})
		const outstanding = 17 // which keeps the rows in hand between the bounds for reading and for taking
		p, room := s.open(), make(chan struct{}, outstanding)
		s.set(func(_ context.Context, m sink.Message) error {
			if m.ID == "retried" && time.Since(s.start) < 2*time.Second {
				return errDown
			} else if m.ID != "retried" {
				time.Sleep(10 * time.Millisecond)
				<-room
			}
			return nil
		})
		time.Sleep(1900 * time.Millisecond)
		p.outbox.noNotices.Store(true)
		p.enqueue(sink.Message{ID: "retried"})
		for time.Since(s.start) < 6*time.Second {
			room <- struct{}{}
			p.enqueue(sink.Message{})
			time.Sleep(2 * time.Millisecond)
		}
		equal(t, "deliveries of the retry", s.count(func(r request) bool { return r.ID == "retried" && r.delivered }), 1)
		time.Sleep(time.Second)
	})
}

func TestRowsAreSentAfterAStoreHasLostItsLatestSeqs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p := s.open()
		p.enqueueMany("a", 100)
		time.Sleep(time.Minute)
		p.outbox.replacement.Store(new(must(must(memdlq.New()).Outbox(t.Context()))))
		time.Sleep(time.Minute)
		p.enqueueMany("a", 50)
		time.Sleep(time.Minute)
		equal(t, "delivered", s.delivered(), 150)
	})
}
