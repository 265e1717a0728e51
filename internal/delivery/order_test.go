package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestOrderSurvivesRetriesDeathsAndNewProcesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, each = 150, 6
		s, random := newSite(t, parsec.SinkOptions{}), rand.New(rand.NewPCG(1, 2))
		s.opts.OutboxRetry = retrier.Config{BaseBackoff: 200 * time.Millisecond, MaxBackoff: time.Second}
		var mu sync.Mutex
		s.set(func(context.Context, sink.Message) error {
			mu.Lock()
			took, fails := time.Duration(1+random.IntN(300))*time.Millisecond, random.IntN(10) < 3
			mu.Unlock()
			time.Sleep(took)
			return map[bool]error{true: errDown}[fails]
		})
		all := s.openThree()
		for n := range each {
			for key := range keys {
				all[(n+key)%3].enqueue(sink.Message{Tenant: fmt.Sprint(key % 7), OrderKey: fmt.Sprint(key), Subject: fmt.Sprint(n)})
			}
			if time.Sleep(time.Second); n%2 == 1 {
				all[n/2].kill()
				all[n/2] = s.open()
			}
		}
		time.Sleep(time.Minute)
		next, busyUntil := map[string]int{}, map[string]time.Duration{}
		for _, r := range s.seen() {
			n := must(strconv.Atoi(r.Subject))
			if n > next[r.OrderKey] || r.began < busyUntil[r.OrderKey] {
				t.Fatalf("key %s: message %d was sent at %s, with %d delivered and a send in flight until %s",
					r.OrderKey, n, r.began, next[r.OrderKey], busyUntil[r.OrderKey])
			}
			if busyUntil[r.OrderKey] = r.end; r.delivered && n == next[r.OrderKey] {
				next[r.OrderKey]++
			}
		}
		for key := range keys {
			equal(t, "delivered of a key", next[fmt.Sprint(key)], each)
		}
	})
}

// parkFirst enqueues a1, a2 and a3 of one key, and b1 of another. The receiver refuses a1.
func parkFirst(s *site) (*process, dlq.Item) {
	s.set(func(_ context.Context, m sink.Message) error {
		return map[string]error{"a1": sink.Terminal(errDown)}[m.ID]
	})
	p := s.open()
	for _, id := range []string{"a1", "a2", "a3", "b1"} {
		p.enqueue(sink.Message{ID: id, Tenant: "t", OrderKey: id[:1]})
		time.Sleep(time.Millisecond)
	}
	time.Sleep(2 * time.Minute)
	return p, p.parked()[0]
}

func TestAHeldKeyGoesOnOnceItsLineageHasGone(t *testing.T) {
	ctx := context.Background()
	for name, c := range map[string]struct {
		act  func(s *site, p *process, id string)
		want string
	}{
		"replay":       {func(s *site, p *process, id string) { s.always(nil); must(p.DLQ().Replay(ctx, id)) }, "b1 a1 a2 a3"},
		"async replay": {func(s *site, p *process, id string) { s.always(nil); must(p.DLQ().ReplayAsync(ctx, id, nil)) }, "b1 a1 a2 a3"},
		"discard":      {func(_ *site, p *process, id string) { must(p.DLQ().Discard(ctx, id)) }, "b1 a2 a3"},
		"a process that died before it could release the key": {func(s *site, _ *process, id string) {
			equal(s.t, "Remove", s.store.Remove(ctx, dlq.RemoveRequest{Sink: "hooks", IDs: []dlq.ID{must(dlq.ParseID(id))}}), nil)
		}, "b1 a2 a3"},
		"a command that exits at once": {func(s *site, _ *process, id string) {
			s.opts.NoWorkers = true
			command := s.open()
			must(command.DLQ().Discard(ctx, id))
			equal(s.t, "Close", command.Close(), nil)
		}, "b1 a2 a3"},
		"discard of the first entry only": {func(_ *site, p *process, id string) {
			must(p.DLQ().Replay(ctx, id))
			must(p.DLQ().Discard(ctx, id))
		}, "b1"},
		"an async replay that fails again": {func(_ *site, p *process, id string) { must(p.DLQ().ReplayAsync(ctx, id, nil)) }, "b1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, parsec.SinkOptions{})
				p, item := parkFirst(s)
				equal(t, "delivered, held, waiting", fmt.Sprint(s.deliveredIDs(), p.status().HeldKeys, p.status().OutboxCount), "[b1] 1 2")
				equal(t, "the dead letter's key", item.Tenant+item.OrderKey, "ta")
				c.act(s, p, item.ID)
				time.Sleep(2 * time.Second)
				equal(t, "delivered", strings.Join(s.deliveredIDs(), " "), c.want)
				time.Sleep(5 * time.Minute)
				equal(t, "delivered later", strings.Join(s.deliveredIDs(), " "), c.want)
				equal(t, "still held", p.status().HeldKeys == 1, c.want == "b1")
			})
		})
	}
}

func TestTrimmingReleasesAHeldKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.opts.DLQ = must(memdlq.New(memdlq.WithMaxLen(1)))
		p, _ := parkFirst(s)
		for range 300 {
			must(p.DLQ().Park(t.Context(), "hooks", sink.Message{}, dlq.Failure{}))
		}
		time.Sleep(2 * time.Second)
		equal(t, "delivered", fmt.Sprint(s.deliveredIDs()), "[b1 a2 a3]")
	})
}

// unreadableDLQ has lost its items, and says so only by failing to scan.
type unreadableDLQ struct{ dlq.Store }

func (unreadableDLQ) Get(context.Context, []dlq.ID) ([]dlq.Entry, error) { return nil, nil }
func (unreadableDLQ) Scan(context.Context, dlq.ScanRequest) ([]dlq.Record, bool, error) {
	return nil, false, errDown
}

func TestADLQThatCannotBeReadReleasesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p, _ := parkFirst(s)
		equal(t, "Close", p.Close(), nil)
		s.opts.DLQ = unreadableDLQ{s.store}
		s.open()
		time.Sleep(5 * time.Minute)
		equal(t, "delivered", fmt.Sprint(s.deliveredIDs()), "[b1]")
	})
}

func TestOnDeadLetterContinue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{OnDeadLetter: parsec.Continue})
		p, _ := parkFirst(s)
		equal(t, "delivered, held", fmt.Sprint(s.deliveredIDs(), p.status().HeldKeys), "[a2 a3 b1] 0")
	})
}

func TestAgeRunsFromReachingTheFrontOfAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{OnDeadLetter: parsec.Continue, OutboxRetry: retrier.Config{MaxAge: time.Minute}})
		s.always(errDown)
		p := s.open()
		for range 3 {
			p.enqueue(sink.Message{OrderKey: "k"})
		}
		time.Sleep(time.Second)
		for want := range 4 {
			equal(t, "parked", len(p.parked()), want)
			time.Sleep(time.Minute)
		}
	})
}

func TestSendTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p := s.open()
		p.enqueue(sink.Message{ID: "later"}, parsec.After(5*time.Minute))
		p.enqueue(sink.Message{ID: "sooner"}, parsec.At(time.Now().Add(time.Minute)))
		p.enqueue(sink.Message{ID: "past"}, parsec.At(time.Now().Add(-time.Hour)))
		time.Sleep(6 * time.Minute)
		var sent []string
		for _, r := range s.seen() {
			sent = append(sent, fmt.Sprint(r.ID, " ", r.began))
		}
		equal(t, "sent", fmt.Sprint(sent), "[past 0s sooner 1m0s later 5m0s]")

		_, tooFar := p.Enqueue(t.Context(), "hooks", sink.Message{}, parsec.At(time.Now().AddDate(10, 0, 2)))
		_, withKey := p.Enqueue(t.Context(), "hooks", sink.Message{OrderKey: "k"}, parsec.After(time.Second))
		_, direct := p.PublishOrSink(t.Context(), "hooks", sink.Message{OrderKey: "k"})
		for _, err := range []error{tooFar, withKey, direct} {
			equal(t, "refused", errors.Is(err, parsec.ErrInvalidArgument), true)
		}
	})
}

func TestUniqueFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{UniqueFor: 5 * time.Minute})
		p := s.open()
		time.Sleep(time.Second)
		s.opts.NoWorkers, s.opts.PerSink = true, nil // it follows the process that sends
		command := s.open()
		outcome := func(p *process, tenant string) dlq.Outcome {
			return p.enqueue(sink.Message{ID: "evt", Tenant: tenant}).Outcome
		}
		equal(t, "first", outcome(p, "a"), dlq.Queued)
		time.Sleep(4 * time.Minute)
		equal(t, "again, elsewhere, another tenant", fmt.Sprint(outcome(p, "a"), " ", outcome(command, "a"), " ", outcome(p, "b")), "duplicate duplicate queued")
		time.Sleep(2 * time.Minute)
		equal(t, "after its time", outcome(p, "a"), dlq.Queued)
		synctest.Wait()
		equal(t, "delivered", s.delivered(), 3)
	})
}

func TestAProcessWithAnotherDLQReleasesNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		p, _ := parkFirst(s)
		equal(t, "Close", p.Close(), nil)
		s.opts.DLQ = must(memdlq.New())
		s.open()
		time.Sleep(2 * time.Minute)
		equal(t, "delivered", fmt.Sprint(s.deliveredIDs()), "[b1]")
	})
}
