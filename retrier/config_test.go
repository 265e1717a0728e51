package retrier_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/retrier"
)

func TestInvalidConfigNamesTheField(t *testing.T) {
	for field, configs := range map[string][]retrier.Config{
		"MaxAttempts":    {{MaxAttempts: -1}},
		"BaseBackoff":    {{BaseBackoff: -1}},
		"MaxBackoff":     {{MaxBackoff: -1}},
		"MaxRetryAfter":  {{MaxRetryAfter: -1}},
		"JitterFraction": {{JitterFraction: 1.01}, {JitterFraction: -0.5}, {JitterFraction: math.NaN()}},
	} {
		for _, cfg := range configs {
			if _, err := retrier.New(&script{}, cfg); !errors.Is(err, errcode.ConfigInvalid) || !strings.Contains(err.Error(), field) {
				t.Errorf("%+v: %v, want an error naming %s", cfg, err, field)
			}
		}
	}
	if _, err := retrier.New(nil, retrier.Config{}); !errors.Is(err, errcode.ConfigInvalid) {
		t.Errorf("nil sink: %v", err)
	}
}

func TestUnsetFieldsComeFromTheOtherConfigThenTheDefaults(t *testing.T) {
	shared := attempt.Policy{MaxAttempts: 2, BaseBackoff: time.Minute, JitterFraction: 0.5, IsTerminal: func(error) bool { return true }}
	got := attempt.Policy{MaxAttempts: 8, JitterFraction: retrier.NoJitter}.Or(shared).WithDefaults()
	if got.MaxAttempts != 8 || got.JitterFraction != retrier.NoJitter || got.BaseBackoff != time.Minute ||
		got.MaxBackoff != 30*time.Second || got.MaxRetryAfter != 5*time.Minute || !got.Terminal(errDown) {
		t.Errorf("got %+v", got)
	}
}

// Each tenth of the range expects 1,000 draws, give or take 30, so chance never leaves these bounds.
func TestJitterIsUniformOverItsRange(t *testing.T) {
	for _, c := range []struct {
		fraction  float64
		failed    int
		low, high time.Duration
	}{
		{0, 1, 800 * time.Millisecond, 1200 * time.Millisecond},
		{0, 9, 24 * time.Second, 36 * time.Second}, // jitter applies after the cap
		{0.5, 3, 2 * time.Second, 6 * time.Second},
		{1, 1, 0, 2 * time.Second},
	} {
		var tenths [10]int
		for range 10_000 {
			wait := retrier.Config{JitterFraction: c.fraction}.Backoff(c.failed)
			if wait < c.low || wait > c.high {
				t.Fatalf("%+v: drew %s", c, wait)
			}
			tenths[min((wait-c.low)*10/(c.high-c.low), 9)]++
		}
		for _, n := range tenths {
			if n < 750 || n > 1250 {
				t.Fatalf("%+v: uneven spread %v", c, tenths)
			}
		}
	}
}

func TestWaitNeverOverflows(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, base := range []time.Duration{time.Second, math.MaxInt64} {
		for _, failed := range []int{36, 37, 63, 64, 65, math.MaxInt} {
			for jitter, least := range map[float64]time.Duration{retrier.NoJitter: 70 * year, 0.2: 50 * year, 1: 1} {
				cfg := retrier.Config{BaseBackoff: base, MaxBackoff: math.MaxInt64, JitterFraction: jitter}
				if wait := cfg.Backoff(failed); wait < least {
					t.Errorf("base %s, jitter %v, after %d failures: %s", base, jitter, failed, wait)
				}
			}
		}
	}
}
