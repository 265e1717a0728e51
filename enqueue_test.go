package parsec_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/brokenstore"
)

func sharedStores() parsec.Options {
	return parsec.Options{DLQ: must(memdlq.New()), Outbox: must(memdlq.New())}
}

func TestEnqueueRetriesAcrossARestartAndThenParks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, opts := newReceiver("orders", errDown), sharedStores()
		opts.OutboxRetry.MaxAttempts = 5
		p := open(t, opts, r)
		res := must(p.Enqueue(t.Context(), "orders", sink.Message{}))
		synctest.Wait()
		equal(t, "attempts before any time passed", r.attempts(), 1)
		time.Sleep(4 * time.Second)
		equal(t, "Close", p.Close(), nil)

		p = open(t, opts, r)
		time.Sleep(time.Minute)
		equal(t, "attempts", r.attempts(), 5)
		for i, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second} {
			if wait := r.times[i+1] - r.times[i]; wait < want || wait > want+time.Second {
				t.Errorf("wait %d was %s, want %s", i+1, wait, want)
			}
		}
		item := items(t, p.DLQ())[0]
		equal(t, "item", fmt.Sprint(item.Reason, " ", item.Attempts, len(item.History), " ", item.Message.ID), "exhausted 5 5 "+res.MessageID)
		equal(t, "outbox", len(items(t, p.Outbox())), 0)
	})
}

func TestAStuckSinkHoldsUpNoOtherAndCloseKeepsItsMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, quick, opts := newReceiver("orders", nil), newReceiver("mail", nil), sharedStores()
		stuck.answer = hang
		p := open(t, opts, stuck, quick)
		for range 500 {
			must(p.Enqueue(t.Context(), "orders", sink.Message{}))
			must(p.Enqueue(t.Context(), "mail", sink.Message{}))
		}
		synctest.Wait()
		equal(t, "in flight, delivered", fmt.Sprint(stuck.attempts(), quick.attempts()), "4 500")
		equal(t, "Close", p.Close(), nil)

		idle := open(t, opts)
		equal(t, "charged", slices.ContainsFunc(items(t, idle.Outbox()), func(item dlq.Item) bool { return item.Attempts > 0 }), false)
		equal(t, "warned", strings.Contains(fmt.Sprint(must(idle.Status(t.Context())).Warnings), `500 messages wait for sink "orders"`), true)
		next := newReceiver("orders", nil)
		open(t, opts, next)
		synctest.Wait()
		equal(t, "delivered at the next start, with no lease to wait out", next.attempts(), 500)
	})
}

func TestWorkersShareAnOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, a, b := sharedStores(), newReceiver("orders", nil), newReceiver("orders", nil)
		// Each send outlasts a lease, which must be renewed.
		a.answer = func(context.Context, sink.Message) error { time.Sleep(time.Minute); return nil }
		b.answer = a.answer
		open(t, opts, a)
		open(t, opts, b)
		opts.NoWorkers = true
		producer := open(t, opts, newReceiver("orders", errDown))
		for range 600 {
			must(producer.Enqueue(t.Context(), "orders", sink.Message{}))
		}
		time.Sleep(20 * time.Minute)
		equal(t, "both worked", a.attempts() > 0 && b.attempts() > 0, true)
		ids := slices.Sorted(slices.Values(slices.Concat(a.ids, b.ids)))
		equal(t, "sends, distinct", fmt.Sprint(len(ids), len(slices.Compact(ids))), "600 600")
	})
}

func TestASpentMessageWaitsForRoomInTheDLQ(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", sink.Terminal(errDown))
		p := open(t, parsec.Options{DLQ: must(memdlq.New(memdlq.WithCapacity(1))), OutboxURL: "memory:"}, r)
		blocker := must(p.PublishOrSink(t.Context(), "orders", sink.Message{})).ItemID
		res := must(p.Enqueue(t.Context(), "orders", sink.Message{}))
		time.Sleep(time.Minute)
		equal(t, "outbox, attempts", fmt.Sprint(len(items(t, p.Outbox())), r.attempts()), "1 2")
		must(p.DLQ().Discard(t.Context(), blocker))
		time.Sleep(2 * time.Minute)
		item := items(t, p.DLQ())[0]
		equal(t, "parked", fmt.Sprint(item.Message.ID, item.Reason, len(items(t, p.Outbox())), r.attempts()), res.MessageID+"terminal0 2")
	})
}

const childVariable = "PARSEC_TEST_CHILD_STORE"

// runChild works the outbox at path until only the message "waiting", which fails
// and backs off for an hour, is left. It dies on the message "poison".
func runChild(path string) {
	ctx := context.Background()
	p := must(parsec.New(ctx, parsec.Options{
		DLQURL: "bolt:" + path, Logger: slog.New(slog.DiscardHandler), SinkRetry: retrier.Config{BaseBackoff: time.Hour, MaxBackoff: time.Hour},
		Sinks: []sink.Sink{sink.Func("orders", func(_ context.Context, m sink.Message) error {
			fmt.Println(m.ID)
			if m.ID == "poison" {
				os.Exit(9)
			}
			return map[string]error{"waiting": errDown}[m.ID]
		})},
	}))
	for must(p.Outbox().Count(ctx, "orders", dlq.Filter{})) > 1 {
		time.Sleep(5 * time.Millisecond)
	}
	if p.Close() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func TestOnlyTheMessageThatKillsTheProcessIsParkedAsCrashed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dlq.db")
	opts := parsec.Options{DLQURL: "bolt:" + path, NoWorkers: true}
	p := open(t, opts, newReceiver("orders", nil))
	for _, id := range []string{"waiting", "a", "poison", "b", "c"} {
		must(p.Enqueue(t.Context(), "orders", sink.Message{ID: id}))
	}
	equal(t, "Close", p.Close(), nil)

	var sent []string
	deaths := 0
	for ; deaths < 10; deaths++ {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		child := exec.CommandContext(ctx, os.Args[0])
		child.Env = append(os.Environ(), childVariable+"="+path, "GORACE=atexit_sleep_ms=0")
		out, err := child.Output()
		cancel()
		if sent = append(sent, strings.Fields(string(out))...); err == nil {
			break
		}
	}
	equal(t, "deaths: two among others, then three alone", deaths, 5)
	equal(t, "sent", fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(sent)))), "[a b c poison waiting]")
	p = open(t, opts)
	parked := items(t, p.DLQ())
	equal(t, "parked", fmt.Sprint(len(parked), parked[0].Message.ID, " ", parked[0].Reason), "1poison crashed")
	var waiting strings.Builder
	must(p.Outbox().Export(t.Context(), &waiting, "", dlq.Filter{}))
	equal(t, "deaths during its wait charged nothing", strings.Contains(waiting.String(), `"attempts":1,`), true)
}

type silentStore struct{ dlq.Store }

func (silentStore) Add(ctx context.Context, _ dlq.AddRequest) ([]dlq.ID, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestASilentDLQHoldsUpNoDelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", nil)
		r.answer = func(_ context.Context, m sink.Message) error {
			return map[string]error{"bad": sink.Terminal(errDown)}[m.ID]
		}
		p := open(t, parsec.Options{DLQ: silentStore{must(memdlq.New())}, OutboxURL: "memory:"}, r)
		for range 500 {
			must(p.Enqueue(t.Context(), "orders", sink.Message{ID: "bad"}))
		}
		must(p.Enqueue(t.Context(), "orders", sink.Message{ID: "good"}))
		time.Sleep(time.Minute)
		s := statusOf(t, p, "orders")
		equal(t, "delivered, waiting, attempts", fmt.Sprint(s.Totals.Delivered, s.OutboxCount, r.attempts()), "1 500 501")
	})
}

func TestAnUnconfirmedSpentMessageIsParkedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, store := newReceiver("orders", sink.Terminal(errDown)), &brokenstore.Mute{Store: must(memdlq.New())}
		store.On.Store(true)
		shared := parsec.Options{DLQ: store, Outbox: must(memdlq.New())}
		p, _ := open(t, shared, r), open(t, shared, r)
		for range 300 {
			must(p.Enqueue(t.Context(), "orders", sink.Message{}))
		}
		time.Sleep(5 * time.Minute)
		equal(t, "waiting, some landed", fmt.Sprint(len(items(t, p.Outbox())), len(items(t, p.DLQ())) > 0), "300 true")
		store.On.Store(false)
		time.Sleep(3 * time.Minute)
		equal(t, "waiting, parked, sends", fmt.Sprint(len(items(t, p.Outbox())), len(items(t, p.DLQ())), r.attempts()), "0 300 300")
	})
}
