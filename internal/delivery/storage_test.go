package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestAFailedRemovalRepeatsNothing(t *testing.T) {
	for parked, answer := range []error{nil, sink.Terminal(errDown)} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, parsec.SinkOptions{})
			s.always(answer)
			p := s.open()
			p.outbox.noRemovals.Store(true)
			p.enqueue(sink.Message{})
			time.Sleep(5 * time.Minute)
			p.outbox.noRemovals.Store(false)
			time.Sleep(time.Minute)
			equal(t, "waiting, parked, sends", fmt.Sprint(p.status().OutboxCount, len(p.parked()), len(s.seen())), fmt.Sprint(0, parked, 1))
		})
	}
}

type silentDLQ struct{ dlq.Store }

func (silentDLQ) Add(ctx context.Context, _ dlq.AddRequest) ([]dlq.ID, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestCloseWaitsForNeitherASilentDLQNorAFailingOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.opts.DLQ = silentDLQ{s.store}
		s.set(func(_ context.Context, m sink.Message) error {
			return map[string]error{"bad": sink.Terminal(errDown)}[m.ID]
		})
		p := s.open()
		p.outbox.noRemovals.Store(true)
		p.enqueue(sink.Message{ID: "good"})
		p.enqueue(sink.Message{ID: "bad"})
		time.Sleep(time.Minute)
		start := time.Now()
		_ = p.Close() // it may say that a store was still busy
		within(t, "Close took", time.Since(start), 0, 10*time.Second)
		equal(t, "still in the outbox", must(must(s.store.Outbox(t.Context())).Stat(t.Context())).Sinks[0].Count, 2)
	})
}

func TestAnOutboxWithNoRoomForProgressKeepsRetrying(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.always(errDown)
		p := s.open()
		p.outbox.noNotes.Store(true)
		p.enqueue(sink.Message{})
		time.Sleep(5 * time.Minute)
		s.always(nil)
		time.Sleep(31 * time.Second) // with no notes, each failure looks like a first, so the receiver is down
		equal(t, "delivered", s.delivered(), 1)
	})
}

func TestTheLastTenthOfCapacityIsForSmallTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.store = must(memdlq.New(memdlq.WithCapacity(1000)))
		s.opts.NoWorkers = true
		p := s.open()
		taken := func(tenant string) (n int) {
			for {
				if _, err := p.Enqueue(t.Context(), "hooks", sink.Message{Tenant: tenant}); err != nil {
					equal(t, "overflow", errors.Is(err, parsec.ErrDLQOverflow), true)
					return n
				}
				n++
			}
		}
		equal(t, "a flood, a small tenant, no tenant, one more", fmt.Sprint(taken("flood"), taken("small"), taken(""), taken("late")), "900 10 90 0")
	})
}

func TestATenantWithNothingWaitingLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p := s.open()
		entries := func() int { return len(must(p.outbox.Sync(t.Context(), outbox.SyncRequest{})).Entries) }
		time.Sleep(time.Second)
		before := entries()
		for i, err := range []error{errDown, sink.RetryAfter(errBusy, time.Second)} {
			s.always(err)
			p.enqueueMany(fmt.Sprint("t", i), 20)
			time.Sleep(5 * time.Second)
		}
		equal(t, "entries of tenants in trouble", entries()-before, 2)
		s.always(nil)
		time.Sleep(5 * time.Minute)
		equal(t, "delivered, entries", fmt.Sprint(s.delivered(), entries()), fmt.Sprint(40, before))
	})
}

func TestADamagedMessageAndASinkThatExitsAreParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.set(func(context.Context, sink.Message) error { runtime.Goexit(); return nil })
		p := s.open()
		row := outbox.NewRow{Row: outbox.Row{Lane: outbox.Lane{Sink: "hooks"}, Accepted: outbox.TimeOf(time.Now()), Data: []byte("garbled")}}
		must(p.outbox.Put(t.Context(), outbox.PutRequest{Key: outbox.Key{Writer: "w", N: 1}, Rows: []outbox.NewRow{row}}))
		time.Sleep(time.Second)
		p.enqueue(sink.Message{})
		time.Sleep(time.Second)
		parked := p.parked()
		equal(t, "damaged, reason", fmt.Sprint(parked[0].Damaged, parked[1].Reason), fmt.Sprint(true, retrier.Panic))
	})
}
