package operator_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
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
