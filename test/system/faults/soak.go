//go:build linux

package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/work"
)

// gauge is a resource that must level off.
type gauge struct {
	name string
	// slack is the growth that is put down to chance, besides a quarter.
	slack   float64
	samples []float64
}

// levels compares the run after its first fifth, a third at a time. The load
// comes in waves, so a third's level is its lower quartile: a leak lifts the
// troughs too.
func (g *gauge) levels() (early, middle, late float64, steady bool) {
	warm := g.samples[len(g.samples)/5:]
	level := func(third int) float64 {
		sorted := slices.Sorted(slices.Values(warm[third*len(warm)/3 : (third+1)*len(warm)/3]))
		return sorted[(len(sorted)-1)/4]
	}
	early, middle, late = level(0), level(1), level(2)
	return early, middle, late, late <= 1.25*early+g.slack
}

const soakSamples = 60

// keepFlapping flaps the receiver every few seconds, for the plan's time.
func (s *site) keepFlapping() {
	for began := time.Now(); time.Since(began) < s.run.soak; {
		s.inject(faultKind{flapName, s.flap})
	}
}

// soak samples the servers together, at even steps through the plan's time.
func (s *site) soak() {
	var (
		goroutines = &gauge{name: "goroutines", slack: 50}
		heap       = &gauge{name: "heap, MiB", slack: 4}
		files      = &gauge{name: "open files", slack: 25}
		rows       = &gauge{name: "bookkeeping rows", slack: 100}
		shared     = &gauge{name: "shared records", slack: 10}
		history    = &gauge{name: "history records", slack: 10}
	)
	for i, began := 1, time.Now(); i <= soakSamples; i++ {
		if !work.Sleep(s.Context(), time.Until(began.Add(s.run.soak*time.Duration(i)/soakSamples))) {
			return
		}
		kept := s.bookkeeping()
		sample := map[*gauge]float64{rows: float64(kept.rows), shared: float64(kept.shared), history: float64(kept.history)}
		for _, server := range s.servers {
			metrics := server.Metrics()
			if metrics["go_goroutines"] == 0 || metrics["go_memstats_heap_alloc_bytes"] == 0 {
				s.Fatalf("the server's metrics have no goroutines or no heap")
			}
			sample[goroutines] += metrics["go_goroutines"]
			sample[heap] += metrics["go_memstats_heap_alloc_bytes"] / (1 << 20)
			sample[files] += float64(server.OpenFiles())
		}
		for g, value := range sample {
			g.samples = append(g.samples, value)
		}
	}

	var table strings.Builder
	fmt.Fprintf(&table, "%-20s %8s %8s %8s %8s\n", s.name, "early", "middle", "late", "peak")
	for _, g := range []*gauge{goroutines, heap, files, rows, shared, history} {
		early, middle, late, steady := g.levels()
		fmt.Fprintf(&table, "  %-18s %8.1f %8.1f %8.1f %8.1f\n", g.name, early, middle, late, slices.Max(g.samples))
		if !steady {
			s.Errorf("%s did not level off: %.1f, then %.1f, then %.1f", g.name, early, middle, late)
		}
	}
	log.Print(table.String())
}
