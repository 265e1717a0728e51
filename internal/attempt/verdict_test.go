package attempt

import (
	"errors"
	"testing"
	"time"

	"github.com/parsec/parsec/sink"
)

func TestJudge(t *testing.T) {
	const s = time.Second
	down := errors.New("503")
	asks := func(d time.Duration) error { return sink.RetryAfter(down, d) }
	policy := Policy{MaxAttempts: 3, JitterFraction: -1, MaxRetryAfter: 60 * s, MaxAge: 600 * s}.WithDefaults()
	free := Rules{FreeThrottling: true}
	for name, c := range map[string]struct {
		rules   Rules
		failure Failure
		want    Verdict
	}{
		"waits double":                  {Rules{}, Failure{Err: down, Charged: 1}, Verdict{Wait: 2 * s}},
		"the last attempt":              {Rules{}, Failure{Err: down, Charged: 2}, Verdict{Reason: Exhausted}},
		"terminal, though it throttles": {free, Failure{Err: sink.Terminal(asks(s))}, Verdict{Reason: Terminal}},
		"a panic":                       {Rules{}, Failure{Err: ErrPanic}, Verdict{Reason: Panic}},
		"a panic that is retried":       {Rules{RetryPanics: true}, Failure{Err: ErrPanic}, Verdict{Wait: s}},
		"a panic on the last attempt":   {Rules{RetryPanics: true}, Failure{Err: ErrPanic, Charged: 2}, Verdict{Reason: Panic}},
		"the receiver's longer wait":    {Rules{}, Failure{Err: asks(9 * s)}, Verdict{Wait: 9 * s, Throttled: true, Pause: 9 * s}},
		"throttling is charged":         {Rules{}, Failure{Err: asks(s), Charged: 2}, Verdict{Reason: Exhausted, Throttled: true, Pause: s}},
		"free throttling backs off":     {free, Failure{Err: asks(s), Charged: 2, Uncharged: 1}, Verdict{Wait: 8 * s, Throttled: true, Pause: s, Free: true}},
		"free throttling ends by age":   {free, Failure{Err: asks(s), Age: 600 * s}, Verdict{Reason: Exhausted, Throttled: true, Pause: s, Free: true}},
		"too long a wait":               {Rules{}, Failure{Err: asks(61 * s)}, Verdict{Reason: Exhausted, Throttled: true, Pause: 60 * s}},
		"too long a wait, shortened":    {Rules{ShortenLongWaits: true}, Failure{Err: asks(61 * s)}, Verdict{Wait: 60 * s, Throttled: true, Pause: 60 * s}},
		"the last wait ends at MaxAge":  {Rules{}, Failure{Err: down, Charged: 1, Age: 599 * s}, Verdict{Wait: s}},
		"but not before the receiver's": {Rules{}, Failure{Err: asks(9 * s), Age: 599 * s}, Verdict{Wait: 9 * s, Throttled: true, Pause: 9 * s}},
	} {
		if got := policy.Judge(c.rules, c.failure); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestOwnDoublingWinsOverAnInheritedSchedule(t *testing.T) {
	inherited := Policy{Schedule: []time.Duration{time.Minute}, JitterFraction: -1}
	for base, want := range map[time.Duration]time.Duration{0: time.Minute, time.Second: 2 * time.Second} {
		policy := Policy{BaseBackoff: base}.Or(inherited).WithDefaults()
		if got := policy.Backoff(2); got != want {
			t.Errorf("BaseBackoff %s: the second wait is %s, want %s", base, got, want)
		}
	}
}

func TestCrashRule(t *testing.T) {
	for deaths, want := range [][2]bool{{false, false}, {true, false}, {true, false}, {false, true}} {
		if alone, crashed := (CrashRule{AloneAfter: 1, GiveUpAfter: 3}).Judge(deaths); [2]bool{alone, crashed} != want {
			t.Errorf("after %d deaths: alone and crashed are %v %v, want %v", deaths, alone, crashed, want)
		}
	}
}
