package delivery_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// A limiter admits a request, which takes some time, or refuses it.
type limiter func() (admitted bool)

func bucket(perSecond float64, burst int) limiter {
	l := rate.NewLimiter(rate.Limit(perSecond), burst)
	return func() bool {
		ok := l.Allow()
		time.Sleep(5 * time.Millisecond)
		return ok
	}
}

func eachSecond(n int) limiter {
	var mu sync.Mutex
	counts := map[int64]int{}
	return func() bool {
		defer time.Sleep(5 * time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		counts[time.Now().Unix()]++
		return counts[time.Now().Unix()] <= n
	}
}

func atOnce(n int64, each time.Duration) limiter {
	var inFlight atomic.Int64
	return func() bool {
		if inFlight.Add(1) > n {
			inFlight.Add(-1)
			time.Sleep(time.Millisecond)
			return false
		}
		time.Sleep(each)
		inFlight.Add(-1)
		return true
	}
}

func TestAReceiverThatThrottlesIsUsedToFourFifths(t *testing.T) {
	for name, c := range map[string]struct {
		limiter   func() limiter
		perSecond float64
	}{
		"10 a second, evenly":    {func() limiter { return bucket(10, 1) }, 10},
		"10 a second, in bursts": {func() limiter { return bucket(10, 10) }, 10},
		"10 in each second":      {func() limiter { return eachSecond(10) }, 10},
		"1 a second":             {func() limiter { return bucket(1, 1) }, 1},
		"3 at once, quickly":     {func() limiter { return atOnce(3, 50*time.Millisecond) }, 60},
		"3 at once":              {func() limiter { return atOnce(3, 200*time.Millisecond) }, 15},
		"3 at once, slowly":      {func() limiter { return atOnce(3, time.Second) }, 3},
	} {
		for _, pause := range []time.Duration{0, time.Second} {
			t.Run(fmt.Sprint(name, ", pausing ", pause), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s, admit := newSite(t, parsec.SinkOptions{}), c.limiter()
					s.set(func(context.Context, sink.Message) error {
						if admit() {
							return nil
						}
						return sink.RetryAfter(errBusy, pause)
					})
					p, n := s.open(), int(max(40*c.perSecond, 100))
					p.enqueueMany("a", n)
					ideal := time.Duration(float64(n) / c.perSecond * float64(time.Second))
					time.Sleep(ideal * 5 / 4)
					equal(t, "delivered, parked", fmt.Sprint(s.delivered(), len(p.parked())), fmt.Sprint(n, 0))
				})
			})
		}
	}
}

func TestThrottlingSpendsNoAttemptAndPausesEveryProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{OutboxRetry: retrier.Config{MaxAttempts: 1}})
		s.always(sink.RetryAfter(errBusy, 2*time.Minute))
		p, q := s.open(), s.open()
		time.Sleep(time.Second)
		p.enqueue(sink.Message{Tenant: "a"})
		time.Sleep(time.Second)
		q.enqueueMany("a", 100)
		s.always(nil)
		time.Sleep(118 * time.Second)
		equal(t, "requests, throttled", fmt.Sprint(len(s.seen()), q.status().ThrottledTenants), "1 1")
		time.Sleep(10 * time.Second)
		equal(t, "delivered, parked", fmt.Sprint(s.delivered(), len(p.parked())), "101 0")
	})
}

func TestAWaitOverAnHourIsTakenAsAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{}).forHours()
		s.always(sink.RetryAfter(errBusy, 3*time.Hour))
		s.open().enqueue(sink.Message{})
		time.Sleep(61 * time.Minute)
		requests := s.seen()
		equal(t, "requests, wait", fmt.Sprint(len(requests), requests[1].began-requests[0].began), "2 1h0m0s")
	})
}

func TestAWaitOverTheUsersMaxRetryAfterParks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{OutboxRetry: retrier.Config{MaxRetryAfter: time.Minute}})
		s.always(sink.RetryAfter(errBusy, time.Hour))
		p := s.open()
		p.enqueue(sink.Message{})
		time.Sleep(time.Second)
		equal(t, "reason", p.parked()[0].Reason, retrier.Exhausted)
	})
}

func TestOneMessageThatIsAlwaysThrottledStallsNoOthers(t *testing.T) {
	for _, pause := range []time.Duration{0, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, parsec.SinkOptions{})
			s.set(func(_ context.Context, m sink.Message) error {
				time.Sleep(10 * time.Millisecond)
				return map[string]error{"bad": sink.RetryAfter(errBusy, pause)}[m.ID]
			})
			p := s.open()
			p.enqueue(sink.Message{ID: "bad", Tenant: "a"})
			p.enqueueMany("a", 1000)
			time.Sleep(10*time.Second + 3*pause)
			equal(t, "delivered", s.delivered(), 1000)
			time.Sleep(5 * time.Minute)
			within(t, "its requests", len(s.seen())-1000, 6, 10)
		})
	}
}

func TestAReceiverThatOnlyThrottlesIsAskedSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, parsec.SinkOptions{})
		s.always(sink.RetryAfter(errBusy, 0))
		s.open().enqueueMany("a", 500)
		time.Sleep(10 * time.Minute)
		within(t, "requests", len(s.seen()), 15, 60)
		s.always(nil)
		time.Sleep(90 * time.Second)
		within(t, "delivered soon after", s.delivered(), 490, 500)
	})
}
