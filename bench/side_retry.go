package main

import (
	"context"
	"time"

	avast "github.com/avast/retry-go/v4"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	sethvargo "github.com/sethvargo/go-retry"

	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// The peers get Parsec's default policy.
const (
	maxAttempts   = 5
	baseBackoff   = time.Second
	maxBackoff    = 30 * time.Second
	jitterPercent = 20
)

// wrapper returns a call that sends m to s with retries. Whatever a library
// allows to be built once and shared is built outside that call.
type wrapper func(ctx context.Context, s sink.Sink, m sink.Message) func() error

func retries(wrap wrapper) func(*trial) {
	return func(t *trial) {
		sent := 0
		send := wrap(t.ctx, sink.Func(topic, func(context.Context, sink.Message) error {
			sent++
			return nil
		}), sink.Message{ID: "order-1", Body: text(bodyBytes)})
		t.timed(func() {
			for range t.work {
				check(send())
			}
		})
		expect("sends", sent, t.want)
	}
}

func unwrapped(ctx context.Context, s sink.Sink, m sink.Message) func() error {
	return func() error { return s.Send(ctx, m) }
}

func withRetrier(ctx context.Context, s sink.Sink, m sink.Message) func() error {
	r := must(retrier.New(s, retrier.Config{}))
	return func() error { return r.Send(ctx, m) }
}

// withSethvargo builds a backoff for each call, since one counts its own attempts.
func withSethvargo(ctx context.Context, s sink.Sink, m sink.Message) func() error {
	send := func(ctx context.Context) error { return sethvargo.RetryableError(s.Send(ctx, m)) }
	return func() error {
		backoff := sethvargo.WithCappedDuration(maxBackoff, sethvargo.NewExponential(baseBackoff))
		return sethvargo.Do(ctx, sethvargo.WithMaxRetries(maxAttempts-1, sethvargo.WithJitterPercent(jitterPercent, backoff)), send)
	}
}

func withAvast(ctx context.Context, s sink.Sink, m sink.Message) func() error {
	send := unwrapped(ctx, s, m)
	options := []avast.Option{avast.Context(ctx), avast.Attempts(maxAttempts), avast.Delay(baseBackoff), avast.MaxDelay(maxBackoff)}
	return func() error { return avast.Do(send, options...) }
}

func withFailsafe(ctx context.Context, s sink.Sink, m sink.Message) func() error {
	send := unwrapped(ctx, s, m)
	policy := retrypolicy.NewBuilder[struct{}]().WithMaxAttempts(maxAttempts).
		WithBackoff(baseBackoff, maxBackoff).WithJitterFactor(jitterPercent / 100.0).Build()
	executor := failsafe.With(policy).WithContext(ctx)
	return func() error { return executor.Run(send) }
}
