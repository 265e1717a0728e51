package parsec_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestRetryParkReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver("orders", errDown)
		p := open(t, parsec.Options{}, r)
		res := must(p.PublishOrSink(t.Context(), "orders", sink.Message{Body: []byte("paid")}))
		equal(t, "attempts", fmt.Sprint(r.times), "[0s 1s 3s 7s 15s]")
		item := must(p.DLQ().Get(t.Context(), res.ItemID))
		equal(t, "item", fmt.Sprint(item.Reason, " ", item.Attempts, len(item.History), " ", item.LastError), "exhausted 5 5 "+errDown.Error())
		s := statusOf(t, p, "orders")
		equal(t, "status", fmt.Sprint(s.Health, " ", s.Count, s.Hourly[23], s.Totals.FailedAttempts, s.Totals.Parked), "failing 1 1 5 1")

		r.set(nil)
		equal(t, "replay", must(p.DLQ().Replay(t.Context(), res.ItemID)).Outcome, dlq.Delivered)
		for _, id := range r.ids {
			equal(t, "message id", id, res.MessageID)
		}
		s = statusOf(t, p, "orders")
		equal(t, "status", fmt.Sprint(s.Health, " ", s.Count), "ok 0")
	})
}

func TestEverySinkGetsOneRetrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain, tuned, own := newReceiver("plain", errDown), newReceiver("tuned", errDown), newReceiver("own", errDown)
		p := open(t, parsec.Options{
			SinkRetry:    retrier.Config{MaxAttempts: 2, BaseBackoff: 5 * time.Second},
			PerSinkRetry: map[string]retrier.Config{"tuned": {MaxAttempts: 3}},
		}, tuned, plain, must(retrier.New(own, retrier.Config{MaxAttempts: 4})))
		for _, name := range []string{"tuned", "plain", "own"} {
			must(p.PublishOrSink(t.Context(), name, sink.Message{}))
		}
		equal(t, "attempts", fmt.Sprint(tuned.times, plain.attempts(), own.attempts()), "[0s 5s 15s] 2 4")
	})
}

func TestEveryEndingIsParked(t *testing.T) {
	for name, c := range map[string]struct {
		answer          func(context.Context, sink.Message) error
		deadline, close time.Duration
		want            string
	}{
		"terminal":                     {answer: func(context.Context, sink.Message) error { return sink.Terminal(errDown) }, want: "terminal 1"},
		"panic":                        {answer: func(context.Context, sink.Message) error { panic("boom") }, want: "panic 1"},
		"Retry-After of a year":        {answer: func(context.Context, sink.Message) error { return sink.RetryAfter(errDown, 8760*time.Hour) }, want: "exhausted 1"},
		"deadline during an attempt":   {answer: hang, deadline: time.Second, want: "interrupted 1"},
		"deadline during a backoff":    {deadline: 2 * time.Second, want: "interrupted 2"},
		"Close during an attempt":      {answer: hang, close: time.Second, want: "interrupted 1"},
		"Close during a backoff":       {close: 2 * time.Second, want: "interrupted 2"},
		"Close before a later timeout": {deadline: time.Hour, close: 2 * time.Second, want: "interrupted 2"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, store := newReceiver("orders", errDown), must(memdlq.New())
				if c.answer != nil {
					r.answer = c.answer
				}
				p := open(t, parsec.Options{DLQ: store}, r)
				ctx := context.Background()
				if c.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
					defer cancel()
				}
				if c.close > 0 {
					time.AfterFunc(c.close, func() { _ = p.Close() })
				}
				res := must(p.PublishOrSink(ctx, "orders", sink.Message{}))
				equal(t, "Close", p.Close(), nil)
				// The store was handed in, so it is still open.
				item := must(open(t, parsec.Options{DLQ: store}).DLQ().Get(t.Context(), res.ItemID))
				equal(t, "item", fmt.Sprint(item.Reason, " ", item.Attempts), c.want)
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	r := newReceiver("orders", sink.Terminal(errDown))
	p := open(t, parsec.Options{DLQURL: "memory:?capacity=1", MaxBodyBytes: 4, NoWorkers: true}, r)
	enqueue := func(ctx context.Context, name string, m sink.Message) (parsec.Result, error) {
		return p.Enqueue(ctx, name, m)
	}
	for _, send := range []func(context.Context, string, sink.Message) (parsec.Result, error){enqueue, p.PublishOrSink} {
		_, err := send(t.Context(), "ordres", sink.Message{})
		refused(t, err, parsec.ErrSinkUnavailable, "sinks: orders")
		_, err = send(t.Context(), "orders", sink.Message{Body: []byte("12345")})
		refused(t, err, parsec.ErrInvalidArgument, "limit of 4")
		equal(t, "attempts", r.attempts(), 0)
		must(send(t.Context(), "orders", sink.Message{}))
		_, err = send(t.Context(), "orders", sink.Message{})
		refused(t, err, parsec.ErrDLQOverflow, "capacity")
	}
	_, err := p.PublishOrSink(t.Context(), "orders", sink.Message{})
	refused(t, err, errDown, "503")
	equal(t, "code", parsec.Code(err), "PARSEC_SINK_DLQ_OVERFLOW")
	equal(t, "Close", p.Close(), nil)
	_, err = p.PublishOrSink(t.Context(), "orders", sink.Message{})
	refused(t, err, parsec.ErrSinkUnavailable, "closed")
}

func TestCloseDoesNotWaitForADeafSink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, parsec.Options{}, sink.Func("orders", func(context.Context, sink.Message) error {
			time.Sleep(time.Minute)
			return errDown
		}))
		time.AfterFunc(time.Second, func() {
			start := time.Now()
			refused(t, p.Close(), parsec.ErrSinkUnavailable, "still busy")
			equal(t, "within ten seconds", time.Since(start) <= 10*time.Second, true)
		})
		_, err := p.PublishOrSink(t.Context(), "orders", sink.Message{})
		refused(t, err, parsec.ErrDLQOverflow, "closed")
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	store, orders := must(memdlq.New()), []sink.Sink{newReceiver("orders", nil)}
	with := func(o parsec.SinkOptions) parsec.Options {
		opts := guarded(o)
		opts.DLQURL, opts.Sinks = "memory:", orders
		return opts
	}
	for mention, opts := range map[string]parsec.Options{
		`"bolt:PATH"`:          {},
		"no known scheme":      {DLQURL: "host=db password=hunter2"},
		"both DLQ and":         {DLQ: store, DLQURL: "memory:"},
		"two sinks":            {DLQ: store, Sinks: append(orders, orders...)},
		`"email"`:              {DLQ: store, PerSinkRetry: map[string]retrier.Config{"email": {}}},
		"MaxAttempts":          {DLQ: store, SinkRetry: retrier.Config{MaxAttempts: -1}},
		"LeaseTTL":             {DLQ: store, LeaseTTL: -1},
		"Rate":                 with(parsec.SinkOptions{Rate: math.NaN()}),
		"Concurrency":          with(parsec.SinkOptions{Concurrency: -1}),
		"Breaker.ProbeAfter":   with(parsec.SinkOptions{Breaker: &parsec.Breaker{ProbeAfter: -1}}),
		"AutoReplay.Every":     with(parsec.SinkOptions{AutoReplay: &parsec.AutoReplay{Every: -1}}),
		"AutoReplay.MaxRounds": with(parsec.SinkOptions{AutoReplay: &parsec.AutoReplay{MaxRounds: -1}}),
	} {
		_, err := parsec.New(t.Context(), opts)
		refused(t, err, parsec.ErrConfigInvalid, mention)
	}
	_, err := open(t, parsec.Options{DLQ: struct{ dlq.Store }{store}}, orders...).Enqueue(t.Context(), "orders", sink.Message{})
	refused(t, err, parsec.ErrConfigInvalid, "OutboxURL")
}

func TestRetentionNeverTouchesTheOutbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const url = "memory:?max_len=1&max_age=1h"
		store := must(memdlq.OpenURL(t.Context(), url))
		for _, opts := range []parsec.Options{{DLQ: store, Outbox: store}, {DLQURL: url}, {DLQURL: "memory:?max_age=1h", OutboxURL: url}} {
			opts.NoWorkers = true
			p := open(t, opts, newReceiver("orders", sink.Terminal(errDown)))
			for range 3 {
				must(p.Enqueue(t.Context(), "orders", sink.Message{}))
				must(p.PublishOrSink(t.Context(), "orders", sink.Message{}))
			}
			time.Sleep(62 * time.Minute)
			s := statusOf(t, p, "orders")
			equal(t, "parked, trimmed, waiting", fmt.Sprint(s.Count, s.Trimmed, s.OutboxCount), "0 3 3")
			equal(t, "Close", p.Close(), nil)
		}
	})
}

func TestAReplayLinksToTheFirstSend(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	p := open(t, parsec.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}, newReceiver("orders", sink.Terminal(errDown)))
	id := must(p.PublishOrSink(t.Context(), "orders", sink.Message{})).ItemID
	must(p.DLQ().Replay(t.Context(), must(p.DLQ().Replay(t.Context(), id)).NewID))
	ended := spans.Ended()
	equal(t, "spans", len(ended), 3)
	for _, replay := range ended[1:] {
		equal(t, "name", replay.Name(), "parsec.replay")
		equal(t, "link", replay.Links()[0].SpanContext.SpanID(), ended[0].SpanContext().SpanID())
	}
}
