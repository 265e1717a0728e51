package delivery_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

func TestNoWaitGrowsWhenTheClockIsSetBack(t *testing.T) {
	waits := map[string]struct {
		own      parsec.SinkOptions
		answer   error
		messages int
		key      string
	}{
		"a retry":                 {answer: errDown, messages: 1},
		"a key":                   {answer: errDown, messages: 20, key: "k"},
		"a receiver that is down": {answer: errDown, messages: 20},
		"a pause":                 {answer: sink.RetryAfter(errBusy, 20*time.Second), messages: 20},
		"a rate":                  {own: parsec.SinkOptions{Rate: 1}, messages: 20},
	}
	steps := map[string]func(s *site, p *process){
		"while it runs":        func(s *site, _ *process) { s.setClockBack(2 * time.Hour) },
		"between two runs":     func(s *site, p *process) { _ = p.Close(); s.setClockBack(2 * time.Hour); s.open() },
		"after it has crashed": func(s *site, p *process) { p.kill(); s.setClockBack(2 * time.Hour); s.open() },
	}
	for wait, c := range waits {
		for when, step := range steps {
			t.Run(wait+", "+when, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, c.own)
					s.always(c.answer)
					p := s.open()
					for range c.messages {
						p.enqueue(sink.Message{OrderKey: c.key})
					}
					time.Sleep(5500 * time.Millisecond)
					s.always(nil)
					step(s, p)
					time.Sleep(90 * time.Second)
					equal(t, "delivered", s.delivered(), c.messages)
				})
			})
		}
	}
}

func TestSendTimesAndPausesHoldWhenTheClockIsSetBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(func(_ context.Context, m sink.Message) error {
			if m.ID == "throttled" && time.Since(s.start) < time.Minute {
				return sink.RetryAfter(errBusy, time.Minute)
			}
			return nil
		})
		p := s.open()
		p.enqueue(sink.Message{ID: "scheduled", Tenant: "a"}, parsec.At(time.Now().Add(time.Minute)))
		p.enqueue(sink.Message{ID: "throttled", Tenant: "b"})
		time.Sleep(time.Second)
		s.setClockBack(2 * time.Minute)
		time.Sleep(4 * time.Minute)
		seen := s.seen()
		if len(seen) != 3 {
			t.Fatalf("got %d requests, want 3", len(seen))
		}
		within(t, "the retry of "+seen[1].ID, seen[1].began, time.Minute-time.Second/2, time.Minute+10*time.Second)
		within(t, "the send of "+seen[2].ID, seen[2].began, 3*time.Minute, 3*time.Minute+time.Second)
	})
}
