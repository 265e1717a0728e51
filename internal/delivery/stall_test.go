package delivery_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// stallingOutbox holds up a process's calls on their way to the store and back, as a frozen process would.
type stallingOutbox struct {
	outbox.Store
	// lag, unless nil, delays each way besides.
	lag func() time.Duration
	// until is when the stall ends, in Unix nanoseconds. One of atSettle begins with the next Settle.
	until, atSettle atomic.Int64
	// afterSettle, if set, follows a Settle that worked, whose answer is then lost.
	afterSettle func()
}

func (p *process) stalling(lag func() time.Duration) *stallingOutbox {
	o := &stallingOutbox{Store: p.outbox.Store, lag: lag}
	p.outbox.replacement.Store(new(outbox.Store(o)))
	return o
}

func (o *stallingOutbox) stall(d time.Duration) { o.until.Store(time.Now().Add(d).UnixNano()) }

func (o *stallingOutbox) wait() {
	if o.lag != nil {
		time.Sleep(o.lag())
	}
	time.Sleep(time.Until(time.Unix(0, o.until.Load())))
}

func (o *stallingOutbox) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	o.wait()
	defer o.wait()
	return o.Store.Put(ctx, req)
}

func (o *stallingOutbox) Read(ctx context.Context, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
	o.wait()
	defer o.wait()
	return o.Store.Read(ctx, req)
}

func (o *stallingOutbox) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	o.wait()
	defer o.wait()
	return o.Store.Sync(ctx, req)
}

func (o *stallingOutbox) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	if d := o.atSettle.Swap(0); d != 0 {
		o.stall(time.Duration(d))
	}
	o.wait()
	defer o.wait()
	results, err := o.Store.Settle(ctx, req)
	if err == nil && o.afterSettle != nil {
		o.afterSettle()
		return nil, errDown
	}
	return results, err
}

// answerFirst gives the first sends the answers of their own, and refuses the rest.
func (s *site) answerFirst(answers ...func() error) {
	var sends atomic.Int64
	s.set(func(context.Context, sink.Message) error {
		if n := int(sends.Add(1)); n <= len(answers) {
			return answers[n-1]()
		}
		return errDown
	})
}

// refusingSite gives each message three attempts, and refuses them all.
func refusingSite(t *testing.T, backoff time.Duration) *site {
	s := newSite(t, parsec.SinkOptions{NoBreaker: true, OutboxRetry: retrier.Config{
		MaxAttempts: 3, BaseBackoff: backoff, MaxBackoff: backoff, JitterFraction: retrier.NoJitter,
	}})
	s.always(errDown)
	return s
}

func TestALateResultUndoesNoLaterAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		p := s.open()
		p.stalling(nil).atSettle.Store(int64(100 * time.Second))
		p.enqueue(sink.Message{})
		q := s.open()
		time.Sleep(110 * time.Second)
		equal(t, "sends as the stall ends: one of its own, and two of the other's", len(s.seen()), 3)
		time.Sleep(10 * time.Minute)
		sends := s.seen()
		equal(t, "sends, parked", fmt.Sprint(len(sends), len(q.parked())), "4 1")
		equal(t, "the last wait", (sends[3].began - sends[2].began).Round(time.Second), time.Minute)
	})
}

func TestALateThrottledSendUndoesNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		s.answerFirst(func() error { return sink.RetryAfter(errBusy, time.Second) })
		p := s.open()
		p.stalling(nil).atSettle.Store(int64(50 * time.Second))
		p.enqueue(sink.Message{})
		q := s.open()
		time.Sleep(10 * time.Minute)
		equal(t, "sends after the throttled one, parked", fmt.Sprint(len(s.seen())-1, len(q.parked())), "3 1")
	})
}

func TestARowIsReadAgainWhenItsResultIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		s.answerFirst(func() error { return sink.Terminal(errDown) }, func() error { time.Sleep(20 * time.Second); return errDown })
		// It records the final answer during the other's send, and dies before it can park the message or tell anyone.
		p := s.open()
		store := p.stalling(nil)
		store.afterSettle = p.kill
		store.atSettle.Store(int64(20 * time.Second))
		p.enqueue(sink.Message{})
		q := s.open()
		time.Sleep(40 * time.Second)
		equal(t, "sends, parked, waiting", fmt.Sprint(len(s.seen()), len(q.parked()), q.status().OutboxCount), "2 1 0")
	})
}

// stallBeforeASend returns a process that stalls for 100 s as it records a send in advance,
// which it does after a crash, and another that takes over. The stall has 10 s to go.
func (s *site) stallBeforeASend() (stalled, other *process) {
	crashed := s.open()
	crashed.enqueue(sink.Message{}, parsec.After(30*time.Second))
	time.Sleep(time.Second)
	crashed.kill()
	stalled = s.open()
	stalled.stalling(nil).atSettle.Store(int64(100 * time.Second))
	time.Sleep(30 * time.Second)
	other = s.open()
	time.Sleep(89 * time.Second)
	return stalled, other
}

func (p *process) onlyRow(holds bool) *outbox.Row {
	rows, _, err := p.outbox.Scan(p.t.Context(), outbox.ScanRequest{Sink: "hooks", Holds: holds, Limit: 1})
	return &must(rows, err)[0]
}

func TestAStallBeforeASendAddsNoAttempt(t *testing.T) {
	for name, regains := range map[string]bool{"the other process stays": false, "the slice is back before the write is": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := refusingSite(t, time.Minute)
				p, q := s.stallBeforeASend()
				equal(t, "sends during the stall, and processes that made them", fmt.Sprint(len(s.seen()), s.processesUsed()), "2 1")
				if regains {
					equal(t, "Close", q.Close(), nil)
					p.outbox.settleLag.Store(int64(2 * time.Second))
				}
				time.Sleep(10 * time.Minute)
				sends := s.seen()
				equal(t, "sends, parked", fmt.Sprint(len(sends), len(p.parked())), "3 1")
				within(t, "the last wait", sends[2].began-sends[1].began, time.Minute, 65*time.Second)
			})
		})
	}
}

func TestAStallBeforeASendLeavesItToTheProcessThatTookOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		s.set(taking(2 * time.Minute))
		p, _ := s.stallBeforeASend()
		p.outbox.settleLag.Store(int64(2 * time.Second)) // so it has its leases again when the write returns
		time.Sleep(10 * time.Minute)
		equal(t, "sends, deliveries", fmt.Sprint(len(s.seen()), s.delivered()), "1 1")
	})
}

func TestAStallBeforeASendUndoesNoThrottledSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		s.always(sink.RetryAfter(errBusy, 10*time.Minute))
		p, _ := s.stallBeforeASend()
		time.Sleep(time.Minute)
		equal(t, "throttled sends", delivery.ProgressOf(p.onlyRow(false)).Throttled, 1)
	})
}

func TestALateFinalAnswerLeavesAHoldItsOneDeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.always(sink.Terminal(errDown))
		p := s.open()
		p.stalling(nil).atSettle.Store(int64(time.Minute))
		p.enqueue(sink.Message{OrderKey: "k"})
		s.open()
		time.Sleep(2 * time.Minute)
		equal(t, "sends, parked", fmt.Sprint(len(s.seen()), len(p.parked())), "2 1")
		equal(t, "the hold's dead letter", delivery.HoldOf(p.onlyRow(true)).Lineage, p.parked()[0].ID)
	})
}

func TestALateFinalAnswerUndoesNoLaterAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		s.answerFirst(func() error { return sink.Terminal(errDown) })
		p := s.open()
		p.stalling(nil).atSettle.Store(int64(100 * time.Second))
		p.enqueue(sink.Message{})
		s.open()
		time.Sleep(10 * time.Minute)
		parked := p.parked()
		equal(t, "parked, with attempts", fmt.Sprint(len(parked), parked[0].Attempts), "1 3")
	})
}

func TestADamagedNoteIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := refusingSite(t, time.Minute)
		p := s.open()
		p.enqueue(sink.Message{}, parsec.After(time.Second))
		damage := outbox.Change{Row: *p.onlyRow(false), Action: outbox.Annotate, Note: bytes.Repeat([]byte{0xff}, 20)}
		must(p.outbox.Settle(t.Context(), outbox.SettleRequest{Sink: "hooks", Changes: []outbox.Change{damage}}))
		time.Sleep(10 * time.Minute)
		equal(t, "sends, parked", fmt.Sprint(len(s.seen()), len(p.parked())), "3 1")
	})
}

// Only a send whose result a stall has held up may be made again.
func TestStallsAtRandomKeepTheCapOnAttempts(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { stallAtRandom(t, seed) })
		})
	}
}

func stallAtRandom(t *testing.T, seed uint64) {
	const lease, longestLag, messages = 2 * time.Second, 100 * time.Millisecond, 120
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(d time.Duration) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return time.Duration(random.Int64N(int64(d)))
	}
	lag := func() time.Duration { return upTo(longestLag) }
	s := refusingSite(t, upTo(time.Second)+time.Millisecond)
	s.opts.LeaseTTL = lease
	all := []*process{s.open(), s.open()}
	stores := []*stallingOutbox{all[0].stalling(lag), all[1].stalling(lag)}

	var senders sync.WaitGroup
	for i := range messages {
		senders.Go(func() {
			time.Sleep(upTo(15 * lease))
			_, _ = all[i%2].Enqueue(t.Context(), "hooks", sink.Message{ID: fmt.Sprint(i), Tenant: fmt.Sprint(i % 7)})
		})
	}
	type stall struct {
		process  int
		from, to time.Duration
	}
	var stalls []stall
	for range 4 {
		time.Sleep(lease + upTo(lease))
		victim, length, now := int(upTo(2)), lease/2+upTo(2*lease), time.Since(s.start)
		stores[victim].stall(length)
		stalls = append(stalls, stall{all[victim].number, now - 8*longestLag, now + length})
		time.Sleep(length)
	}
	senders.Wait()
	time.Sleep(10 * lease)

	counted := map[string]int{}
	for _, r := range s.seen() {
		heldUp := false
		for _, st := range stalls {
			heldUp = heldUp || r.process == st.process && st.from <= r.began && r.began <= st.to
		}
		if !heldUp {
			counted[r.ID]++
		}
	}
	within(t, "messages sent", len(counted), messages/2, messages)
	for id, n := range counted {
		within(t, "attempts of message "+id, n, 1, 3)
	}
	equal(t, "waiting", all[0].status().OutboxCount, 0)
}
