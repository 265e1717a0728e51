//go:build linux

package main

import (
	"testing"

	"github.com/parsec/parsec/test/system/rig"
)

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

func TestRestTellsLeaksFromPools(t *testing.T) {
	fresh := holdings{goroutines: 80, Files: rig.Files{Stores: 5, Others: 12}}
	for name, c := range map[string]struct {
		change func(*holdings)
		kept   int
	}{
		"a full pool of the store's": {func(h *holdings) { h.Stores += 20 }, 0},
		"callers":                    {func(h *holdings) { h.Callers, h.goroutines = 30, 110 }, 0},
		"receivers' connections":     {func(h *holdings) { h.Receivers, h.goroutines = 30, 140 }, 1},
		"goroutines":                 {func(h *holdings) { h.goroutines = 110 }, 1},
		"a file":                     {func(h *holdings) { h.Others++ }, 1},
		"a receipt and an id":        {func(h *holdings) { h.history, h.uniques = 1, 1 }, 2},
	} {
		rested := fresh
		c.change(&rested)
		if kept := rested.beyond(fresh); len(kept) != c.kept {
			t.Errorf("%s: found %q, and want %d findings", name, kept, c.kept)
		}
	}
}
