package config

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/parsec/parsec"
)

// wholeWait reads a wait that is one whole number and a unit, with no chance of overflow.
func wholeWait(pattern *regexp.Regexp, text string) (_ *big.Int, ok bool) {
	parts := pattern.FindStringSubmatch(text)
	if parts == nil {
		return nil, false
	}
	n, _ := new(big.Int).SetString(parts[1], 10)
	unit := map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}[parts[2]]
	return n.Mul(n, big.NewInt(int64(unit))), true
}

// A schedule is refused with its file's name, or has one wait for each entry: the one written,
// which the retrier then keeps to.
func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{"[5s, 5m, 2h, 3d]", "\n  - 1h30m\n  - '65535d'", "[&w 1s, *w]", "[106752d]", "[2562047h]", "[0s]", "[]", "5s", "[[1s]]", "[${TRICK}]"} {
		f.Add(seed)
	}
	whole := regexp.MustCompile(`^([0-9]+)(ms|[smhd])$`)
	f.Fuzz(func(t *testing.T, text string) {
		file := []byte("outbox_retry:\n jitter_fraction: 0\n schedule: " + text)
		c, err := Parse("p.yaml", file, lookup)
		if err != nil {
			if !errors.Is(err, parsec.ErrConfigInvalid) || !strings.Contains(err.Error(), "p.yaml") || strings.Contains(err.Error(), "hunter2") && !strings.Contains(text, "hunter2") {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		var written struct {
			Retry struct{ Schedule []string } `yaml:"outbox_retry"`
		}
		policy := c.outboxRetry
		if yaml.Unmarshal(file, &written) == nil {
			if len(policy.Schedule) != len(written.Retry.Schedule) {
				t.Fatalf("%q became %v", written.Retry.Schedule, policy.Schedule)
			}
			for i, entry := range written.Retry.Schedule {
				if want, ok := wholeWait(whole, entry); ok && want.Cmp(big.NewInt(int64(policy.Schedule[i]))) != 0 {
					t.Errorf("%q became %v", entry, policy.Schedule[i])
				}
			}
		}
		if err := policy.Validate(); err != nil || len(policy.Schedule) == 0 {
			t.Fatalf("accepted %v, of which the library says %v", policy.Schedule, err)
		}
		for i, wait := range append(slices.Clone(policy.Schedule), policy.Schedule[len(policy.Schedule)-1]) {
			if got := policy.Backoff(i + 1); got != min(wait, math.MaxInt64/4) {
				t.Errorf("wait %d of %v is %v", i+1, policy.Schedule, got)
			}
		}
		again, err := Parse("p.yaml", []byte("outbox_retry: {schedule: "+strings.ReplaceAll(fmt.Sprint(policy.Schedule), " ", ", ")+"}"), lookup)
		if err != nil || !slices.Equal(again.outboxRetry.Schedule, policy.Schedule) {
			t.Errorf("%v does not read back: %v", policy.Schedule, err)
		}
	})
}
