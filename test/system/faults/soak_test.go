//go:build linux

package main

import "testing"

func TestGaugeTellsLeaksFromWaves(t *testing.T) {
	for name, c := range map[string]struct {
		at     func(i int) int
		steady bool
	}{
		"flat":             {func(int) int { return 300 }, true},
		"waves":            {func(i int) int { return 300 + i%4*i*100 }, true},
		"warm-up":          {func(i int) int { return 100 * min(i, 10) }, true},
		"leak":             {func(i int) int { return 300 + 10*i }, false},
		"leak under waves": {func(i int) int { return 300 + 10*i + i%2*5000 }, false},
	} {
		g := gauge{slack: 50}
		for i := range soakSamples {
			g.samples = append(g.samples, float64(c.at(i)))
		}
		if early, _, late, steady := g.levels(); steady != c.steady {
			t.Errorf("%s: from %v to %v is judged steady = %t", name, early, late, steady)
		}
	}
}
