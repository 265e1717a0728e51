package operator_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// takesOne is a DLQ that refuses every dead letter but the first.
type takesOne struct {
	store
	taken *atomic.Bool
}

func (o takesOne) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	if o.taken.Swap(true) {
		return nil, dlq.ErrOverflow
	}
	return o.store.Add(ctx, req)
}

// Twins are equal messages that were accepted in one call.
func TestCancelLeavesTheDeadLetterOfATwin(t *testing.T) {
	for state, c := range map[string]struct {
		delay time.Duration
		want  string
	}{
		"scheduled":           {time.Hour, "dead_lettered 1, cancelled 0"},
		"waiting for the DLQ": {time.Second, "dead_lettered 1, cancelled 1"},
	} {
		inFakeTime(t, func(s *site) {
			p, m := s.start(parsec.Options{DLQ: takesOne{s.store, new(atomic.Bool)}}), sink.Message{ID: "m", Subject: "reject"}
			must(p.EnqueueEach(s.ctx, hooks, []sink.Message{m, m}, func(i int) []parsec.EnqueueOption {
				return []parsec.EnqueueOption{parsec.After(time.Duration(i) * c.delay)}
			}))
			time.Sleep(2 * time.Second)
			must(p.Outbox().Cancel(s.ctx, []string{"m"}))
			time.Sleep(time.Minute)
			equal(s, "after the cancel of one that was "+state, s.where(p, "m"), c.want)
		})
	}
}

// note gives every row the same progress, and returns them.
func note(s *site, p *delivery.Progress) []outbox.Row {
	o := must(s.store.Outbox(s.ctx))
	defer func() { _ = o.Close() }()
	rows, _, err := o.Scan(s.ctx, outbox.ScanRequest{Sink: hooks, Limit: outbox.MaxBatch, MaxBytes: 1 << 20})
	for _, row := range must(rows, err) {
		must(o.Settle(s.ctx, outbox.SettleRequest{Sink: hooks, Changes: []outbox.Change{{Row: row, Action: outbox.Annotate, Note: p.Encode()}}}))
	}
	return rows
}

func TestCancelLeavesTheDeadLetterOfATwinThatExpiredUnsent(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.console()
		must(p.EnqueueMany(s.ctx, hooks, []sink.Message{{ID: "m"}, {ID: "m"}}))
		note(s, &delivery.Progress{Reason: "exhausted", LastError: "not sent"})
		s.start(parsec.Options{DLQ: takesOne{s.store, new(atomic.Bool)}})
		time.Sleep(time.Hour)
		must(p.Outbox().Cancel(s.ctx, []string{"m"}))
		equal(s, "afterwards", s.where(p, "m"), "dead_lettered 0, cancelled 0")
	})
}

// The worker died after it had parked the message, and its clock may have been wrong.
func TestCancelDiscardsTheDeadLetterOfARowThatWasLeftBehind(t *testing.T) {
	for _, ahead := range []time.Duration{0, time.Hour} {
		inFakeTime(t, func(s *site) {
			p := s.console()
			s.enqueue(p, sink.Message{ID: "m"})
			spent := delivery.Progress{Attempts: 1, Reason: "terminal", History: []retrier.Attempt{{At: time.Now().Add(ahead)}}}
			row := note(s, &spent)[0]
			must(p.DLQ().ParkingOf(delivery.ItemOf(&row, &spent), row.Seq).Try(s.ctx))
			must(p.Outbox().Cancel(s.ctx, []string{"m"}))
			equal(s, fmt.Sprint("with a clock ahead by ", ahead), s.where(p, "m"), "cancelled 1")
		})
	}
}

// full is storage whose outbox has no room for a note, and whose DLQ is slow to confirm.
type full struct{ store }

func (f full) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	defer time.Sleep(time.Second / 2)
	return f.store.Add(ctx, req)
}

func (f full) Outbox(ctx context.Context) (outbox.Store, error) {
	o, err := f.store.Outbox(ctx)
	return fullOutbox{o}, err
}

type fullOutbox struct{ outbox.Store }

func (f fullOutbox) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	if slices.ContainsFunc(req.Changes, func(c outbox.Change) bool { return len(c.Note) > 0 }) {
		return nil, dlq.ErrOverflow
	}
	return f.Store.Settle(ctx, req)
}

func TestCancelDiscardsTheDeadLetterOfARowWithNoRoomForItsReason(t *testing.T) {
	inFakeTime(t, func(s *site) {
		worker, p := s.start(parsec.Options{DLQ: full{s.store}}), s.console()
		time.Sleep(time.Second)
		s.enqueue(worker, sink.Message{ID: "m", Subject: "reject"})
		time.Sleep(300 * time.Millisecond)
		must(p.Outbox().Cancel(s.ctx, []string{"m"}))
		time.Sleep(time.Minute)
		equal(s, "afterwards", s.where(p, "m"), "cancelled 0")
	})
}

// unreadable is storage whose DLQ cannot be read.
type unreadable struct{ store }

func (unreadable) Scan(context.Context, dlq.ScanRequest) ([]dlq.Record, bool, error) {
	return nil, false, errDown
}

func TestCancelWorksAndSaysSoWhenTheDLQCannotBeRead(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.console()
		s.enqueue(p, sink.Message{ID: "m"})
		done, err := s.start(parsec.Options{DLQ: unreadable{s.store}, NoWorkers: true}).Outbox().Cancel(s.ctx, []string{"m"})
		equal(s, "the answer", fmt.Sprint(done.Cancelled, " ", err),
			"1 the messages are cancelled, but the DLQ could not be checked for any that were being parked: "+errDown.Error())
		equal(s, "afterwards", s.where(p, "m"), "cancelled 0")
	})
}
