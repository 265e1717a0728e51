package operator_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// inFakeTime runs a test on the memory store.
func inFakeTime(t *testing.T, test func(*site)) {
	synctest.Test(t, func(t *testing.T) { test(inMemory(t)) })
}

func TestBadInput(t *testing.T) {
	s := inMemory(t)
	p, ctx := s.console(), s.ctx
	s.enqueue(p, sink.Message{ID: "m", Tenant: "a"})
	o, long := p.Outbox(), strings.Repeat("x", 257)
	for mention, err := range map[string]error{
		"message id is empty": errOf(p.Find(ctx, "")),
		"tenant is empty":     errOf(p.Erase(ctx, outbox.EraseOptions{})),
		"tenant is 257 bytes": errOf(p.Pause(ctx, hooks, long)),
		"needs a filter":      errOf(o.CancelAll(ctx, dlq.Bulk{Sink: hooks})),
		"not both":            errOf(o.SendNowAll(ctx, dlq.Bulk{Sink: hooks, All: true, Filter: dlq.Filter{Tenant: "a"}})),
		"async":               errOf(o.CancelAll(ctx, dlq.Bulk{Sink: hooks, All: true, Async: true})),
		"was given 0":         errOf(o.Cancel(ctx, nil)),
		"none of them empty":  errOf(o.Cancel(ctx, []string{"m", ""})),
		"is not a state":      errOf(o.Count(ctx, hooks, dlq.Filter{State: "stuck"})),
		"outbox is delivered": errOf(o.Count(ctx, hooks, dlq.Filter{State: dlq.StateDelivered})),
		"no receipt is held":  errOf(p.History(ctx, outbox.ReceiptOptions{Filter: dlq.Filter{State: dlq.StateHeld}})),
		"has no reason":       errOf(p.History(ctx, outbox.ReceiptOptions{Filter: dlq.Filter{Reason: retrier.Exhausted}})),
		`"x" is not a cursor`: errOf(p.History(ctx, outbox.ReceiptOptions{Cursor: "x"})),
		`"y" is not a cursor`: errOf(p.Tenants(ctx, hooks, outbox.TenantOptions{Cursor: "y"})),
		"limit is 1001":       errOf(p.Tenants(ctx, hooks, outbox.TenantOptions{Limit: 1001})),
	} {
		s.refused(err, parsec.ErrInvalidArgument, mention)
	}
	for _, err := range []error{
		errOf(p.Pause(ctx, "hoks", "")), errOf(p.Tenants(ctx, "hoks", outbox.TenantOptions{})), errOf(o.List(ctx, "hoks", dlq.ListOptions{})),
		errOf(p.History(ctx, outbox.ReceiptOptions{Sinks: []string{"hoks"}})), errOf(p.Erase(ctx, outbox.EraseOptions{Tenant: "a", Sinks: []string{"hoks"}})),
	} {
		s.refused(err, parsec.ErrSinkUnavailable, `no sink named "hoks"`)
	}
	equal(s, "afterwards", s.where(p, "m"), "waiting 0")
}

// dlqAlone is a store of the user's own, which has no outbox.
type dlqAlone struct{ dlq.Store }

func TestWithADLQAlone(t *testing.T) {
	s := inMemory(t)
	p := s.start(parsec.Options{DLQ: dlqAlone{s.store}})
	must(p.PublishOrSink(s.ctx, hooks, sink.Message{ID: "m", Subject: "reject", Recipient: map[string]string{"url": "https://example.com/hook"}}))
	equal(s, "tenant", must(p.Find(s.ctx, "m")).Matches[0].Tenant, "example.com")
	equal(s, "erased", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "example.com"})), "{0 1 0}")
	equal(s, "note", strings.Contains(must(p.Find(s.ctx, "m")).Note, "there is no outbox"), "true")
	for _, err := range []error{
		errOf(p.Pause(s.ctx, hooks, "")), errOf(p.History(s.ctx, outbox.ReceiptOptions{})),
		errOf(p.Tenants(s.ctx, hooks, outbox.TenantOptions{})), errOf(p.Deliveries(s.ctx)),
	} {
		s.refused(err, parsec.ErrConfigInvalid, "there is no outbox")
	}
}

func TestCancelLeavesTheDeadLetterOfAnotherMessageWithItsID(t *testing.T) {
	inFakeTime(t, func(s *site) {
		s.answerWith(func(_ context.Context, m sink.Message) error {
			if strings.HasSuffix(m.Recipient["url"], "/gone") {
				return sink.Terminal(errDown)
			}
			return errDown
		})
		p := s.start(parsec.Options{})
		must(p.EnqueueMany(s.ctx, hooks, []sink.Message{
			{ID: "m", Recipient: map[string]string{"url": "https://example.com/gone"}},
			{ID: "m", Recipient: map[string]string{"url": "https://example.com/down"}},
		}))
		s.awaitWhere(p, "m", "waiting 1, dead_lettered 1")
		must(p.Outbox().Cancel(s.ctx, []string{"m"}))
		equal(s, "afterwards", s.where(p, "m"), "dead_lettered 1, cancelled 1")
	})
}

func TestEraseCoversAReplayInFlight(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.console()
		parked := must(p.PublishOrSink(s.ctx, hooks, sink.Message{ID: "m", Tenant: "a", Subject: "reject"}))
		release := s.hangOn("m")
		go func() { _, _ = p.DLQ().Replay(s.ctx, parked.ItemID) }()
		synctest.Wait()
		equal(s, "erased", must(s.console().Erase(s.ctx, outbox.EraseOptions{Tenant: "a"})), "{0 1 0}")
		release()
		synctest.Wait()
		equal(s, "sends, and what is left", fmt.Sprint(s.sends(), s.where(p, "m")), "[m m]")
	})
}

func TestCancellingAKeySendsNoneOfIt(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.start(parsec.Options{})
		s.enqueue(p, sink.Message{ID: "first", OrderKey: "k", Subject: "fail"})
		s.enqueueMany(p, 2500, "m", sink.Message{OrderKey: "k"})
		s.awaitWhere(p, "first", "waiting 1")
		slowly := func(dlq.Summary) { time.Sleep(time.Second) }
		equal(s, "cancelled", must(p.Outbox().CancelAll(s.ctx, dlq.Bulk{Sink: hooks, All: true, Progress: slowly})).Cancelled, "2501")
		equal(s, "sends", len(s.sends()), "1")
	})
}

func TestAgeRunsFromAResume(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.start(parsec.Options{OutboxRetry: retrier.Config{MaxAge: 5 * time.Minute, Schedule: []time.Duration{time.Minute, time.Minute, 4 * time.Minute, time.Hour}}})
		must(p.Pause(s.ctx, hooks, "a"))
		s.enqueue(p, sink.Message{ID: "m", Tenant: "a", Subject: "fail"})
		time.Sleep(20 * time.Minute)
		must(p.Resume(s.ctx, hooks, "a"))
		time.Sleep(3 * time.Minute)
		equal(s, "within its age", s.where(p, "m"), "waiting 3")
		time.Sleep(4 * time.Minute)
		equal(s, "past it", s.where(p, "m"), "dead_lettered 4")
	})
}

func TestTheHistoryAgesOutOrIsOff(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.start(parsec.Options{History: &parsec.History{For: 10 * time.Minute}})
		s.enqueue(p, sink.Message{ID: "old"})
		time.Sleep(9 * time.Minute)
		s.enqueue(p, sink.Message{ID: "new"})
		synctest.Wait()
		equal(s, "within the time", s.history(p, outbox.ReceiptOptions{}), "[new old]")
		time.Sleep(3 * time.Minute)
		equal(s, "past it", s.history(p, outbox.ReceiptOptions{}), "[new]")
	})
	inFakeTime(t, func(s *site) {
		var hooked atomic.Int32
		worker := s.start(parsec.Options{History: &parsec.History{Off: true}, OnDeliver: func(outbox.Receipt) { hooked.Add(1); panic("a bad hook") }})
		s.enqueue(worker, sink.Message{ID: "enqueued"})
		s.enqueue(worker, sink.Message{ID: "cancelled"}, later())
		must(worker.PublishOrSink(s.ctx, hooks, sink.Message{ID: "direct"}))
		time.Sleep(time.Second)
		p := s.console()
		must(p.Outbox().Cancel(s.ctx, []string{"cancelled"}))
		time.Sleep(time.Minute)
		equal(s, "receipts, sends, hooks", fmt.Sprint(s.history(p, outbox.ReceiptOptions{}), len(s.sends()), hooked.Load()), "[] 2 2")
		equal(s, "note", strings.HasSuffix(must(p.Find(s.ctx, "direct")).Note, "turned off"), "true")
	})
}

// cramped is storage that has no room for a message or a dead letter while it holds any receipt.
type cramped struct {
	store
	rows outbox.Store
}

func (c cramped) full(ctx context.Context) bool { return must(c.rows.Stat(ctx)).HistorySince != 0 }

func (c cramped) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	if c.full(ctx) {
		return nil, dlq.ErrOverflow
	}
	return c.store.Add(ctx, req)
}

func (c cramped) Outbox(context.Context) (outbox.Store, error) {
	return crampedOutbox{c.rows, c.full}, nil
}

type crampedOutbox struct {
	outbox.Store
	full func(context.Context) bool
}

func (c crampedOutbox) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	if c.full(ctx) {
		return nil, dlq.ErrOverflow
	}
	return c.Store.Put(ctx, req)
}

func TestTheHistoryGivesWayOnAFullStore(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.start(parsec.Options{DLQ: cramped{s.store, must(s.store.Outbox(s.ctx))}})
		for _, id := range []string{"first", "second"} {
			s.enqueue(p, sink.Message{ID: id})
			s.awaitWhere(p, id, "delivered 1")
		}
		equal(s, "after a message", s.history(p, outbox.ReceiptOptions{}), "[second]")
		equal(s, "a dead letter", must(p.PublishOrSink(s.ctx, hooks, sink.Message{ID: "third", Subject: "reject"})).Outcome, "dead_lettered")
		equal(s, "after it", fmt.Sprint(s.history(p, outbox.ReceiptOptions{}), s.sends()), "[] [first second third]")
	})
}

func TestDeliveriesByHour(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p, rows := s.console(), must(s.store.Outbox(s.ctx))
		deliver := func(n int, delay time.Duration, tenant string) {
			var batch history.Batch
			for range n {
				batch.Add(&outbox.Receipt{Tenant: tenant, AcceptedAt: time.Now().Add(-delay), At: time.Now()})
			}
			must(rows.Settle(s.ctx, outbox.SettleRequest{Sink: hooks, Receipts: batch.Receipts()}))
		}
		deliver(98, time.Second, "")
		deliver(2, time.Minute, "")
		equal(s, "at once", must(p.Deliveries(s.ctx)).All.Hourly[23].Delivered, "100")
		time.Sleep(2 * time.Hour)
		deliver(7, time.Second, "")
		for _, reader := range []*parsec.Parsec{p, p, s.console()} {
			day := must(reader.Deliveries(s.ctx)).All
			equal(s, "by hour", fmt.Sprint(day.Hourly[21].Delivered, day.Hourly[22].Delivered, day.Hourly[23].Delivered, day.Total.Delivered), "100 0 7 107")
			if h := day.Hourly[21]; math.Abs(h.MedianSeconds-1) > 0.1 || math.Abs(h.P99Seconds-60) > 6 {
				s.Errorf("the delays are %+v, want a second and a minute", h)
			}
		}

		for range 40 {
			deliver(1, time.Second, strings.Repeat("t", 1<<20))
		}
		equal(s, "too much for one call", must(p.Deliveries(s.ctx)).Partial, "true")
		deliver(1, time.Second, "")
		for range 2 {
			got := must(p.Deliveries(s.ctx))
			equal(s, "the rest", fmt.Sprint(got.All.Total.Delivered, got.Partial), "148 false")
		}
	})
}

func TestEraseLeavesWhatAnEditGaveAnotherTenant(t *testing.T) {
	for gone, kept := range map[string]string{"a.test": "b.test", "b.test": "a.test"} {
		s := inMemory(t)
		p := s.console()
		parked := must(p.PublishOrSink(s.ctx, hooks, sink.Message{Subject: "reject", Recipient: map[string]string{"url": "https://a.test/"}}))
		must(p.DLQ().EditAndReplay(s.ctx, parked.ItemID, dlq.Patch{Recipient: map[string]string{"url": "https://b.test/"}}))
		equal(s, "erased", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: gone})).DLQ, "1")
		equal(s, "left", must(p.DLQ().Count(s.ctx, hooks, dlq.Filter{})), "1")
		equal(s, "left of the other", must(p.DLQ().Count(s.ctx, hooks, dlq.Filter{Tenant: kept})), "1")
	}
}

func TestATenantWhoseMessagesAllParkHasALastError(t *testing.T) {
	s := inMemory(t)
	p := s.console()
	must(p.PublishOrSink(s.ctx, hooks, sink.Message{Tenant: "a", Subject: "reject"}))
	for name, want := range map[string]string{"a": "400 Bad Request", "b": ""} {
		equal(s, name, must(p.Tenants(s.ctx, hooks, outbox.TenantOptions{Tenant: name})).Tenants[0].LastError, want)
	}
}

// intercepted is storage whose outbox calls a function before each Settle.
type intercepted struct {
	store
	before func(outbox.SettleRequest, func(outbox.SettleRequest))
}

func (i intercepted) Outbox(ctx context.Context) (outbox.Store, error) {
	rows, err := i.store.Outbox(ctx)
	return interceptedOutbox{rows, i.before}, err
}

type interceptedOutbox struct {
	outbox.Store
	before func(outbox.SettleRequest, func(outbox.SettleRequest))
}

func (i interceptedOutbox) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	i.before(req, func(req outbox.SettleRequest) { must(i.Store.Settle(ctx, req)) })
	return i.Store.Settle(ctx, req)
}

func TestAMessageThatGoesMeanwhileIsNotFound(t *testing.T) {
	inFakeTime(t, func(s *site) {
		p := s.start(parsec.Options{NoWorkers: true, DLQ: intercepted{s.store, func(req outbox.SettleRequest, settle func(outbox.SettleRequest)) {
			for _, change := range req.Changes {
				if change.Action = outbox.Remove; change.Row.Tenant == "goes" {
					settle(outbox.SettleRequest{Sink: hooks, Changes: []outbox.Change{change}, Now: req.Now})
				}
			}
		}}})
		s.enqueueMany(p, 3, "goes", sink.Message{Tenant: "goes"}, later())
		s.enqueue(p, sink.Message{ID: "stays"}, later())
		s.refused(errOf(p.Outbox().Cancel(s.ctx, []string{"goes0"})), parsec.ErrDLQNotFound, "goes0")
		equal(s, "sent now", must(p.Outbox().SendNow(s.ctx, []string{"goes1", "stays"})), "{1 0 [goes1]}")
		equal(s, "cancelled", must(p.Outbox().Cancel(s.ctx, []string{"goes2", "stays"})), "{1 [goes2]}")
	})
}

func TestErasesInTwoProcessesBringNothingBack(t *testing.T) {
	inFakeTime(t, func(s *site) {
		var rewrites atomic.Int64
		slow := parsec.Options{NoWorkers: true, DLQ: intercepted{s.store, func(req outbox.SettleRequest, _ func(outbox.SettleRequest)) {
			if len(req.Rewrite) > 0 {
				time.Sleep(time.Duration(rewrites.Add(1)) * 100 * time.Millisecond)
			}
		}}}
		p := s.start(slow)
		for _, name := range []string{"a", "b", "c"} {
			s.enqueue(p, sink.Message{ID: name, Tenant: name})
		}
		must(p.Outbox().Cancel(s.ctx, []string{"a", "b", "c"}))
		var erases sync.WaitGroup
		for _, name := range []string{"a", "b"} {
			process := s.start(slow)
			erases.Go(func() {
				equal(s, "erased of "+name, must(process.Erase(s.ctx, outbox.EraseOptions{Tenant: name})).History, "1")
			})
		}
		erases.Wait()
		equal(s, "receipts", s.history(p, outbox.ReceiptOptions{}), "[c]")
	})
}

// losingAnswers is storage whose outbox makes its first change of rows, and then fails.
type losingAnswers struct{ store }

func (l losingAnswers) Outbox(ctx context.Context) (outbox.Store, error) {
	rows, err := l.store.Outbox(ctx)
	return &losingOutbox{Store: rows}, err
}

type losingOutbox struct {
	outbox.Store
	lost atomic.Bool
}

func (l *losingOutbox) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	results, err := l.Store.Settle(ctx, req)
	if len(req.Changes) > 0 && !l.lost.Swap(true) {
		return nil, errDown
	}
	return results, err
}

func TestARemovalWhoseAnswerIsLostStillCounts(t *testing.T) {
	inFakeTime(t, func(s *site) {
		start := func() *parsec.Parsec { return s.start(parsec.Options{NoWorkers: true, DLQ: losingAnswers{s.store}}) }
		p := start()
		s.enqueue(p, sink.Message{ID: "m"})
		s.enqueueMany(p, 3, "erased", sink.Message{Tenant: "a"})
		equal(s, "cancelled", must(p.Outbox().Cancel(s.ctx, []string{"m"})), "{1 []}")
		equal(s, "afterwards", s.where(p, "m"), "cancelled 0")
		equal(s, "erased", must(start().Erase(s.ctx, outbox.EraseOptions{Tenant: "a"})), "{3 0 0}")
	})
}
