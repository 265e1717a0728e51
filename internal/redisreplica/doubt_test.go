package redisreplica

import (
	"testing"
	"time"
)

func TestDoubt(t *testing.T) {
	// Each story has the count of replicas for each second, and the second at which the doubt ends.
	for name, story := range map[string]struct {
		replicas []int
		until    int64
	}{
		"replicas join":             {[]int{0, 1, 2}, 0},
		"one leaves":                {[]int{1, 0, 0}, 5},
		"it stays away":             {[]int{1, 0, 0, 0, 0, 0}, 0},
		"it comes back":             {[]int{1, 0, 1}, 0},
		"another follows it":        {[]int{2, 1, 0}, 17},
		"two leave at once":         {[]int{2, 0}, 16},
		"one of two comes back":     {[]int{2, 0, 1}, 16},
		"another leaves long after": {[]int{2, 1, 1, 1, 1, 1, 0}, 10},
	} {
		var d doubt
		for second, replicas := range story.replicas {
			d = d.after(replicas, time.Unix(int64(second), 0))
		}
		if got := max(d.until.Unix(), 0); got != story.until {
			t.Errorf("%s: the doubt ends at %d, want %d", name, got, story.until)
		}
	}
}
