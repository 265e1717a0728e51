package retrier_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/goleak"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("503")

// script is a sink that returns its errors in turn, repeating the last, and notes the waits between calls.
type script struct {
	errs  []error
	last  time.Time
	waits []time.Duration
}

func (s *script) Name() string { return "script" }

func (s *script) Send(context.Context, sink.Message) error {
	if !s.last.IsZero() {
		s.waits = append(s.waits, time.Since(s.last))
	}
	s.last = time.Now()
	return s.errs[min(len(s.waits), len(s.errs)-1)]
}

func wrap(tb testing.TB, s sink.Sink, cfg retrier.Config) *retrier.Retrier {
	tb.Helper()
	r, err := retrier.New(s, retrier.Config(attempt.Policy(cfg).Or(attempt.Policy{JitterFraction: retrier.NoJitter})))
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func seconds(counts ...int) (waits []time.Duration) {
	for _, n := range counts {
		waits = append(waits, time.Duration(n)*time.Second)
	}
	return waits
}

func TestSchedule(t *testing.T) {
	hint := func(d time.Duration) error { return sink.RetryAfter(errDown, d) }
	for name, c := range map[string]struct {
		cfg      retrier.Config
		errs     []error
		deadline time.Duration
		waits    []time.Duration
		reason   retrier.Reason
	}{
		"first success":      {errs: []error{nil}},
		"late success":       {errs: []error{errDown, errDown, nil}, waits: seconds(1, 2)},
		"defaults":           {errs: []error{errDown}, waits: seconds(1, 2, 4, 8), reason: retrier.Exhausted},
		"cap":                {cfg: retrier.Config{MaxAttempts: 8}, errs: []error{errDown}, waits: seconds(1, 2, 4, 8, 16, 30, 30), reason: retrier.Exhausted},
		"retries off":        {cfg: retrier.Config{MaxAttempts: 1}, errs: []error{errDown}, reason: retrier.Exhausted},
		"base above the cap": {cfg: retrier.Config{BaseBackoff: time.Hour}, errs: []error{errDown, nil}, waits: seconds(30)},
		"past 15 minutes": {
			cfg:  retrier.Config{BaseBackoff: 1000 * time.Second, MaxBackoff: time.Hour},
			errs: []error{errDown}, waits: seconds(1000, 2000, 3600, 3600), reason: retrier.Exhausted,
		},
		"terminal":          {errs: []error{errDown, fmt.Errorf("x: %w", sink.Terminal(errDown))}, waits: seconds(1), reason: retrier.Terminal},
		"backoff.Permanent": {errs: []error{backoff.Permanent(errDown)}, reason: retrier.Terminal},
		"classifier": {
			cfg:  retrier.Config{IsTerminal: func(err error) bool { return errors.Is(err, errDown) }},
			errs: []error{fs.ErrClosed, errDown}, waits: seconds(1), reason: retrier.Terminal,
		},
		"the sink's own timeout":  {errs: []error{context.DeadlineExceeded, nil}, waits: seconds(1)},
		"hint is a minimum":       {errs: []error{hint(time.Minute), hint(time.Second), errDown, nil}, waits: seconds(60, 2, 4)},
		"hint at the limit":       {errs: []error{hint(5 * time.Minute), nil}, waits: seconds(300)},
		"hint past the limit":     {errs: []error{hint(5*time.Minute + 1)}, reason: retrier.Exhausted},
		"hint under a high limit": {cfg: retrier.Config{MaxRetryAfter: time.Hour}, errs: []error{hint(time.Hour), nil}, waits: seconds(3600)},
		"hint past the deadline":  {errs: []error{hint(time.Minute)}, deadline: 59 * time.Second, reason: retrier.Exhausted},
		"hint before deadline":    {errs: []error{hint(time.Minute), nil}, deadline: 61 * time.Second, waits: seconds(60)},
		"terminal beats a hint":   {errs: []error{sink.Terminal(hint(time.Second))}, reason: retrier.Terminal},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				if c.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
					defer cancel()
				}
				s := &script{errs: c.errs}
				attempts, failure := wrap(t, s, c.cfg).Deliver(ctx, sink.Message{})
				if !slices.Equal(s.waits, c.waits) || attempts != len(c.waits)+1 || time.Since(s.last) != 0 {
					t.Errorf("%d attempts, waits %v and then %s; want waits %v", attempts, s.waits, time.Since(s.last), c.waits)
				}
				if (failure == nil) != (c.reason == "") {
					t.Fatalf("failure %v, want reason %q", failure, c.reason)
				}
				if failure != nil && (failure.Reason != c.reason || len(failure.History) != attempts || !errors.Is(failure, errDown)) {
					t.Errorf("failure %#v, want reason %q", failure, c.reason)
				}
			})
		})
	}
}

func TestCancellationDuringAWaitKeepsBothCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(1500*time.Millisecond, cancel)
		start := time.Now()
		err := wrap(t, &script{errs: []error{errDown}}, retrier.Config{}).Send(ctx, sink.Message{})
		if !errors.Is(err, errDown) || !errors.Is(err, context.Canceled) || time.Since(start) != 1500*time.Millisecond {
			t.Fatalf("%v after %s", err, time.Since(start))
		}
		if want := "interrupted after attempt 2: 503 (context canceled)"; err.Error() != want {
			t.Errorf("got %q, want %q", err, want)
		}
	})
}

func TestCancellationDuringTheLastAttempt(t *testing.T) {
	for want, result := range map[retrier.Reason]error{"": nil, retrier.Interrupted: errDown, retrier.Terminal: sink.Terminal(errDown)} {
		ctx, cancel := context.WithCancel(t.Context())
		s := sink.Func("s", func(context.Context, sink.Message) error { cancel(); return result })
		var got retrier.Reason
		if _, failure := wrap(t, s, retrier.Config{MaxAttempts: 1}).Deliver(ctx, sink.Message{}); failure != nil {
			got = failure.Reason
		}
		if got != want {
			t.Errorf("the sink returned %v: reason %q, want %q", result, got, want)
		}
	}
}

func TestPanicIsTerminal(t *testing.T) {
	for want, send := range map[string]func() error{
		"boom":         func() error { panic("boom") },
		"nil argument": func() error { panic(nil) },
		"503":          func() error { panic(errDown) },
		"nil pointer":  func() error { return (*fs.PathError)(nil) },
	} {
		s := sink.Func("s", func(context.Context, sink.Message) error { return send() })
		attempts, failure := wrap(t, s, retrier.Config{}).Deliver(t.Context(), sink.Message{})
		if attempts != 1 || failure == nil || failure.Reason != retrier.Panic || !strings.Contains(failure.History[0].Error, want) {
			t.Errorf("%s: %d attempts, %v", want, attempts, failure)
		}
	}
}

func TestGoexitIsNeverTakenForADelivery(t *testing.T) {
	r := wrap(t, sink.Func("s", func(context.Context, sink.Message) error { runtime.Goexit(); return nil }), retrier.Config{})
	var wg sync.WaitGroup
	wg.Go(func() { t.Errorf("Send returned %v", r.Send(t.Context(), sink.Message{})) })
	wg.Wait()
}

func TestHistoryKeepsTheFirstAndNewestAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{}
		for n := range 100 {
			s.errs = append(s.errs, fmt.Errorf("error %d", n))
		}
		start := time.Now()
		_, failure := wrap(t, s, retrier.Config{MaxAttempts: 100, MaxBackoff: time.Second}).Deliver(t.Context(), sink.Message{})
		if failure.Attempts != 100 || len(failure.History) != retrier.MaxHistory {
			t.Fatalf("%d attempts, %d kept", failure.Attempts, len(failure.History))
		}
		for i, got := range failure.History {
			n := 0
			if i > 0 {
				n = 100 - retrier.MaxHistory + i
			}
			if got.Error != s.errs[n].Error() || got.At.Sub(start) != time.Duration(n)*time.Second {
				t.Errorf("History[%d] = %v, want error %d", i, got, n)
			}
		}
	})
}

func TestRefusalEndsTheAttemptsAndIsNotOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := &attempt.Refusal{Reason: retrier.CircuitOpen, Err: errors.New("open")}
		for want, errs := range [][]error{{refusal}, {errDown, refusal}} {
			attempts, failure := wrap(t, &script{errs: errs}, retrier.Config{}).Deliver(t.Context(), sink.Message{})
			if attempts != want || failure.Reason != retrier.CircuitOpen || !errors.Is(failure, refusal) || !errors.Is(failure.Cause(), errs[0]) {
				t.Errorf("%d attempts, %v; want %d", attempts, failure, want)
			}
		}
		foreign := &script{errs: []error{fmt.Errorf("another sink: %w", refusal), nil}}
		if attempts, failure := wrap(t, foreign, retrier.Config{}).Deliver(t.Context(), sink.Message{}); attempts != 2 || failure != nil {
			t.Errorf("a wrapped refusal: %d attempts, %v; want a retry", attempts, failure)
		}
	})
}

func TestWrappingARetrierDoesNotMultiplyAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{errs: []error{errDown}}
		r := wrap(t, wrap(t, s, retrier.Config{}), retrier.Config{MaxAttempts: 2})
		if err := r.Send(t.Context(), sink.Message{}); err == nil || len(s.waits) != 1 || r.Name() != "script" {
			t.Errorf("%s: %v after %d calls", r.Name(), err, len(s.waits)+1)
		}
	})
}

func TestConcurrentSendsHaveTheirOwnSchedules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := wrap(t, sink.Func("s", func(context.Context, sink.Message) error { return errDown }), retrier.Config{})
		var wg sync.WaitGroup
		for range 64 {
			wg.Go(func() {
				start := time.Now()
				if err := r.Send(t.Context(), sink.Message{}); err == nil || time.Since(start) != 15*time.Second {
					t.Errorf("%v after %s", err, time.Since(start))
				}
			})
		}
		wg.Wait()
	})
}

func succeeding() sink.Sink {
	return sink.Func("s", func(context.Context, sink.Message) error { return nil })
}

func TestFirstSuccessAllocatesNothing(t *testing.T) {
	r, ctx := wrap(t, succeeding(), retrier.Config{}), t.Context()
	allocs := testing.AllocsPerRun(100, func() {
		if _, failure := r.Deliver(ctx, sink.Message{}); failure != nil || r.Send(ctx, sink.Message{}) != nil {
			t.Error("not delivered")
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkFirstSuccess(b *testing.B) {
	for name, s := range map[string]sink.Sink{"bare": succeeding(), "retrier": wrap(b, succeeding(), retrier.Config{})} {
		b.Run(name, func(b *testing.B) {
			ctx, m := b.Context(), sink.Message{Body: make([]byte, 256)}
			b.ReportAllocs()
			for b.Loop() {
				if err := s.Send(ctx, m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestMaxAgeAndAListOfWaits(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  retrier.Config
		want []time.Duration
	}{
		"every wait is used, and none is capped": {retrier.Config{Schedule: seconds(5, 1, 90, 2, 3, 4)}, seconds(5, 1, 90, 2, 3, 4)},
		"the last wait repeats":                  {retrier.Config{Schedule: seconds(1, 7)}, seconds(1, 7, 7, 7)},
		"MaxAttempts cuts the list short":        {retrier.Config{Schedule: seconds(1, 2, 3), MaxAttempts: 2}, seconds(1)},
		"the last attempt is made at MaxAge":     {retrier.Config{MaxAge: 10 * time.Second, MaxAttempts: 99}, seconds(1, 2, 4, 3)},
		"MaxAttempts can come first":             {retrier.Config{MaxAge: time.Hour}, seconds(1, 2, 4, 8)},
		"MaxAge cuts the list short":             {retrier.Config{MaxAge: time.Minute, Schedule: seconds(40, 40, 40)}, seconds(40, 20)},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &script{errs: []error{errDown}}
			_, failure := wrap(t, s, c.cfg).Deliver(t.Context(), sink.Message{})
			if failure == nil || failure.Reason != retrier.Exhausted || !slices.Equal(s.waits, c.want) {
				t.Errorf("%s: got %v after waits of %v, want exhausted after %v", name, failure, s.waits, c.want)
			}
		})
	}
	for field, cfg := range map[string]retrier.Config{"MaxAge": {MaxAge: -1}, "Schedule": {Schedule: seconds(1, 0)}} {
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("a bad %s: got %v", field, err)
		}
	}
}
