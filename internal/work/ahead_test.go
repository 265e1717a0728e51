package work_test

import (
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/internal/work"
)

// slowly yields 0 to 9, a second each, and fails at the last.
func slowly(made *int) func(func(int, error) bool) {
	return func(yield func(int, error) bool) {
		for i := range 10 {
			time.Sleep(time.Second)
			if *made++; !yield(i, map[int]error{9: io.EOF}[i]) {
				return
			}
		}
	}
}

func TestAheadOverlapsAndKeepsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, want := time.Now(), 0
		for got, err := range work.Ahead(slowly(new(int))) {
			if got != want || (err != nil) != (got == 9) {
				t.Errorf("value %d is %d, %v", want, got, err)
			}
			want++
			time.Sleep(time.Second)
		}
		if took := time.Since(start); want != 10 || took != 11*time.Second {
			t.Errorf("%d values took %s; want 10 in 11s", want, took)
		}
	})
}

func TestAheadMakesOnlyOneValueTooMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		made := 0
		for i, err := range work.Ahead(slowly(&made)) {
			if time.Sleep(time.Minute); i == 2 || err != nil {
				break
			}
		}
		if made != 4 {
			t.Errorf("%d values were made for a loop that took 3", made)
		}
	})
}

func TestEach(t *testing.T) {
	for _, n := range []int{0, 1, 1000} {
		calls := make([]int, n)
		work.Each(n, func(i int) { calls[i]++ })
		if !slices.Equal(calls, slices.Repeat([]int{1}, n)) {
			t.Errorf("the calls for %d numbers were %v", n, calls)
		}
	}
}
