package parsec_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

func TestReloadSendsEveryRouteToTheNewSink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, old, fresh := t.Context(), newReceiver("orders", sink.Terminal(errDown)), newReceiver("orders", nil)
		p := open(t, parsec.Options{}, old)
		relayed := must(p.Sink("orders"))
		parked := must(p.PublishOrSink(ctx, "orders", sink.Message{}))

		equal(t, "reload", p.Reload(parsec.Options{Sinks: []sink.Sink{fresh}}), nil)
		must(p.PublishOrSink(ctx, "orders", sink.Message{}))
		must(p.Enqueue(ctx, "orders", sink.Message{}))
		must(p.DLQ().Replay(ctx, parked.ItemID))
		equal(t, "relayed", relayed.Send(ctx, sink.Message{}), nil)
		time.Sleep(time.Minute)

		equal(t, "attempts on the old sink", old.attempts(), 1)
		equal(t, "attempts on the new sink", fresh.attempts(), 4)
		equal(t, "failures counted before the reload", statusOf(t, p, "orders").Totals.FailedAttempts, 1)
	})
}

func TestReloadRepeatsNoSendAndCutsNoneShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := newReceiver("orders", nil)
		slow.answer = func(ctx context.Context, _ sink.Message) error {
			time.Sleep(time.Second)
			return ctx.Err()
		}
		p := open(t, parsec.Options{}, slow)
		const messages = 40
		for i := range messages {
			must(p.Enqueue(t.Context(), "orders", sink.Message{ID: fmt.Sprint(i)}))
		}
		// The sink comes and goes, with other limits each time, while its sends are in flight.
		for i := range 31 {
			time.Sleep(300 * time.Millisecond)
			opts := parsec.Options{}
			if i%3 != 1 {
				opts = guarded(parsec.SinkOptions{Concurrency: 1 + i%4})
				opts.Sinks = []sink.Sink{slow}
			}
			equal(t, "reload", p.Reload(opts), nil)
		}
		time.Sleep(5 * time.Minute)
		status := statusOf(t, p, "orders")
		equal(t, "attempts", slow.attempts(), messages)
		equal(t, "waiting or parked", status.OutboxCount+status.Count, 0)
	})
}

func TestTheMessagesOfARemovedSinkStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, orders := t.Context(), newReceiver("orders", nil)
		p := open(t, parsec.Options{}, orders)
		must(p.Enqueue(ctx, "orders", sink.Message{}, parsec.After(time.Minute)))
		equal(t, "reload", p.Reload(parsec.Options{}), nil)
		time.Sleep(time.Hour)

		_, err := p.Enqueue(ctx, "orders", sink.Message{})
		refused(t, err, dlq.ErrUnavailable, "no sink is named")
		equal(t, "health", statusOf(t, p, "orders").Health, parsec.HealthNotConfigured)
		equal(t, "warned", strings.Contains(fmt.Sprint(must(p.Status(ctx)).Warnings), `1 messages wait for sink "orders"`), true)
		equal(t, "attempts while it is gone", orders.attempts(), 0)

		equal(t, "reload", p.Reload(parsec.Options{Sinks: []sink.Sink{orders}}), nil)
		time.Sleep(time.Minute)
		equal(t, "attempts once it is back", orders.attempts(), 1)
	})
}

func TestABadReloadChangesNothing(t *testing.T) {
	old := newReceiver("orders", nil)
	p := open(t, parsec.Options{}, old)
	opts := guarded(parsec.SinkOptions{Rate: -1})
	opts.Sinks = []sink.Sink{newReceiver("orders", nil)}
	refused(t, p.Reload(opts), parsec.ErrConfigInvalid, "Rate")
	must(p.PublishOrSink(t.Context(), "orders", sink.Message{}))
	equal(t, "attempts", old.attempts(), 1)
}
