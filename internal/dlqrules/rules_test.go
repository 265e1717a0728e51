package dlqrules

import (
	"math"
	"testing"
	"time"
)

func TestNextGrowsAndNamesItsSink(t *testing.T) {
	for _, c := range []struct {
		name string
		last ID
		now  int64
		want ID
	}{
		{"first", ID{}, 50, ID{50, 3_000_000}},
		{"first, with the clock before 1970", ID{}, -5, ID{1, 3_000_000}},
		{"later", ID{50, 3_000_007}, 51, ID{51, 3_000_000}},
		{"same millisecond", ID{50, 3_000_007}, 50, ID{50, 3_000_008}},
		{"clock stepped back", ID{50, 3_000_007}, 10, ID{50, 3_000_008}},
		{"range used up", ID{50, 3_999_999}, 10, ID{51, 3_000_000}},
	} {
		if got := Next(c.last, 3, c.now); got != c.want || got.Sink() != 3 {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestLongestLeaseDoesNotWrapAround(t *testing.T) {
	var l Lease
	if !l.Take("a", time.Hour, math.MaxInt64) || l.Take("b", 2*time.Hour, time.Second) {
		t.Errorf("lease is %+v", l)
	}
}

func TestHoursDoNotPileUp(t *testing.T) {
	h, now := Hourly{}, time.Unix(1e9, 0)
	for range 1000 {
		now = now.Add(time.Hour)
		h.Count(now, now)
		h.Count(now.AddDate(1, 0, 0), now)
	}
	if len(h) != hoursKept+1 || h[now.Unix()/3600-24] != 1 {
		t.Errorf("hours are %v", h)
	}
}
