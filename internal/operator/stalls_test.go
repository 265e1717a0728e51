package operator_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// slowToPark is a DLQ that takes a while over each dead letter.
type slowToPark struct {
	store
	delay time.Duration
}

func (s slowToPark) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	time.Sleep(s.delay)
	return s.store.Add(ctx, req)
}

func TestAMessageThatIsBeingParkedDoesNotStayParked(t *testing.T) {
	for want, remove := range map[string]func(*site, *parsec.Parsec){
		"cancelled 1": func(s *site, p *parsec.Parsec) { must(p.Outbox().Cancel(s.ctx, []string{"m"})) },
		"":            func(s *site, p *parsec.Parsec) { must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "a"})) },
	} {
		// The second is longer than a removal waits for other processes.
		for _, delay := range []time.Duration{time.Second / 2, 8 * time.Second} {
			inFakeTime(t, func(s *site) {
				worker, p := s.start(parsec.Options{DLQ: slowToPark{s.store, delay}}), s.console()
				time.Sleep(time.Second)
				s.enqueue(worker, sink.Message{ID: "m", Tenant: "a", Subject: "reject"})
				s.enqueue(worker, sink.Message{ID: "other", Tenant: "b", OrderKey: "k", Subject: "reject"})
				synctest.Wait()
				equal(s, "sends", len(s.sends()), "2")
				remove(s, p)
				time.Sleep(time.Minute)
				equal(s, fmt.Sprint("after a parking of ", delay), s.where(p, "m"), want)
				equal(s, "the other message", s.where(p, "other"), "dead_lettered 1")
			})
		}
	}
}

// Whoever removed the row may have been a process whose own dead letter has since been discarded as a duplicate.
func TestALateDeadLetterStaysUnlessItsMessageWasWithdrawn(t *testing.T) {
	for _, cancelled := range [][]string{{"before"}, {"after"}, {"before", "after"}} {
		inFakeTime(t, func(s *site) {
			worker, p := s.start(parsec.Options{DLQ: slowToPark{s.store, 8 * time.Second}}), s.console()
			time.Sleep(time.Second)
			s.enqueue(worker, sink.Message{ID: "before"}, later())
			s.enqueue(worker, sink.Message{ID: "m", Subject: "reject"})
			s.enqueue(worker, sink.Message{ID: "after"}, later())
			time.Sleep(time.Second)
			removeRow(s, 1)
			must(p.Outbox().Cancel(s.ctx, cancelled))
			time.Sleep(time.Minute)
			equal(s, fmt.Sprint("after a cancel of ", cancelled), s.where(p, "m"), "dead_lettered 1")
		})
	}
}

// removeRow does what a process does once it has parked a message.
func removeRow(s *site, place int) {
	o := must(s.store.Outbox(s.ctx))
	defer o.Close()
	rows, _, err := o.Scan(s.ctx, outbox.ScanRequest{Sink: hooks, Limit: place + 1, MaxBytes: 1 << 20})
	equal(s, "the rows", fmt.Sprint(len(rows), err), fmt.Sprint(place+1, nil))
	must(o.Settle(s.ctx, outbox.SettleRequest{Sink: hooks, Changes: []outbox.Change{{Row: rows[place]}}}))
}

func TestALateDeadLetterStaysIfItsCancelCameTooLate(t *testing.T) {
	inFakeTime(t, func(s *site) {
		worker := s.start(parsec.Options{DLQ: slowToPark{s.store, 8 * time.Second}})
		overtaken := intercepted{s.store, func(req outbox.SettleRequest, settle func(outbox.SettleRequest)) { settle(req) }}
		p := s.start(parsec.Options{DLQ: overtaken, NoWorkers: true})
		time.Sleep(time.Second)
		s.enqueue(worker, sink.Message{ID: "m", Subject: "reject"})
		time.Sleep(time.Second)
		done, err := p.Outbox().Cancel(s.ctx, []string{"m"})
		equal(s, "cancelled, and not found", fmt.Sprint(done.Cancelled, errors.Is(err, dlq.ErrNotFound)), "0 true")
		time.Sleep(time.Minute)
		equal(s, "afterwards", s.where(p, "m"), "dead_lettered 1")
	})
}

func TestEraseCoversALateDeadLetterWhoseRowIsGone(t *testing.T) {
	for _, c := range []struct {
		erase outbox.EraseOptions
		want  string
	}{
		{outbox.EraseOptions{Tenant: "a"}, ""},
		{outbox.EraseOptions{Tenant: "a", Sinks: []string{hooks}}, ""},
		{outbox.EraseOptions{Tenant: "a", Sinks: []string{"x", "y"}}, "dead_lettered 1"},
		{outbox.EraseOptions{Tenant: "a", DryRun: true}, "dead_lettered 1"},
		{outbox.EraseOptions{Tenant: "b"}, "dead_lettered 1"},
	} {
		inFakeTime(t, func(s *site) {
			worker, p := s.start(parsec.Options{DLQ: slowToPark{s.store, 8 * time.Second}}), s.console()
			time.Sleep(time.Second)
			s.enqueue(worker, sink.Message{ID: "m", Tenant: "a", Subject: "reject"})
			time.Sleep(time.Second)
			removeRow(s, 0)
			must(p.Erase(s.ctx, c.erase))
			time.Sleep(time.Minute)
			equal(s, fmt.Sprintf("after %+v", c.erase), s.where(p, "m"), c.want)
		})
	}
}

// unheard is storage whose outbox fails one request for news, when told to.
type unheard struct {
	store
	fail *atomic.Bool
}

func (u unheard) Outbox(ctx context.Context) (outbox.Store, error) {
	rows, err := u.store.Outbox(ctx)
	return unheardOutbox{rows, u.fail}, err
}

type unheardOutbox struct {
	outbox.Store
	fail *atomic.Bool
}

func (u unheardOutbox) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	if u.fail.Swap(false) {
		return outbox.SyncResult{}, errDown
	}
	return u.Store.Sync(ctx, req)
}

func TestAnEraseThatIsReadAgainLeavesLaterMessagesAlone(t *testing.T) {
	inFakeTime(t, func(s *site) {
		var fail atomic.Bool
		worker, p := s.start(parsec.Options{DLQ: unheard{s.store, &fail}}), s.console()
		s.enqueue(worker, sink.Message{ID: "old", Tenant: "a"}, later())
		must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "a"}))
		release := s.hangOn("new")
		s.enqueue(worker, sink.Message{ID: "new", Tenant: "a", Subject: "deliver"})
		time.Sleep(time.Second)
		fail.Store(true)
		time.Sleep(2 * time.Second)
		release()
		time.Sleep(time.Minute)
		equal(s, "afterwards", s.where(p, "new"), "delivered 1")
	})
}

// slowToConfirm is a DLQ that has each dead letter long before it says so.
type slowToConfirm struct{ store }

func (s slowToConfirm) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	defer time.Sleep(5 * time.Minute)
	return s.store.Add(ctx, req)
}

func TestCancelFindsTheDeadLetterOfAProcessThatStalledLongAgo(t *testing.T) {
	inFakeTime(t, func(s *site) {
		s.enqueue(s.start(parsec.Options{DLQ: slowToConfirm{s.store}}), sink.Message{ID: "m", Subject: "reject"})
		time.Sleep(2 * time.Minute)
		p := s.console()
		must(p.Outbox().Cancel(s.ctx, []string{"m"}))
		equal(s, "afterwards", s.where(p, "m"), "cancelled 1")
		time.Sleep(5 * time.Minute)
	})
}
