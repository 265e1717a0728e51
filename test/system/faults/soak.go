//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/system/rig"
)

// gauge is a resource that must level off.
type gauge struct {
	name string
	// slack is the growth that is put down to chance, besides a quarter.
	slack   float64
	read    func(holdings) float64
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

const (
	soakSamples = 60
	// warmUp is the least time before a sample counts. Idle connections and many records last a minute.
	warmUp = 80 * time.Second
)

// holdings are what a site's servers and stores hold at one moment.
type holdings struct {
	bookkeeping
	rig.Files
	goroutines, series int
	heapMiB            float64
}

// ownGoroutines leaves out those of net/http, which has two for each connection that it makes and one for each that it takes.
func (h holdings) ownGoroutines() int { return h.goroutines - 2*h.Receivers - h.Callers }

func (s *site) holdings() holdings {
	h := holdings{bookkeeping: s.bookkeeping()}
	for _, server := range s.servers {
		metrics, files := server.Metrics(), server.OpenFiles(s.addrs)
		if metrics["go_goroutines"] == 0 || metrics["go_memstats_next_gc_bytes"] == 0 {
			s.Fatalf("the server's metrics have no goroutines or no heap")
		}
		h.goroutines, h.series = h.goroutines+int(metrics["go_goroutines"]), h.series+len(metrics)
		h.heapMiB += metrics["go_memstats_next_gc_bytes"] / 2 / (1 << 20) // the collector waits for twice what is live
		h.Callers, h.Stores, h.Receivers, h.Others = h.Callers+files.Callers, h.Stores+files.Stores, h.Receivers+files.Receivers, h.Others+files.Others
	}
	return h
}

func newGauges(fresh holdings) []*gauge {
	count := func(name string, slack float64, read func(holdings) int) *gauge {
		return &gauge{name: name, slack: slack, read: func(h holdings) float64 { return float64(read(h)) }}
	}
	return []*gauge{
		count("goroutines", 50, func(h holdings) int { return h.goroutines }),
		count("  of no connection", 10, holdings.ownGoroutines),
		count("open files", 25, func(h holdings) int { return h.Callers + h.Stores + h.Receivers + h.Others }),
		count("  to receivers", 25, func(h holdings) int { return h.Receivers }),
		count("  to stores", 10, func(h holdings) int { return h.Stores }),
		count("  from callers", 10, func(h holdings) int { return h.Callers }),
		count("  others", 2, func(h holdings) int { return h.Others }),
		{name: "heap gained, MiB", slack: 4, read: func(h holdings) float64 { return max(h.heapMiB-fresh.heapMiB, 0) }},
		count("series of metrics", 10, func(h holdings) int { return h.series }),
		count("bookkeeping rows", 100, func(h holdings) int { return h.rows }),
		count("shared records", 10, func(h holdings) int { return h.shared }),
		count("history records", 10, func(h holdings) int { return h.history }),
		count("unique ids", 10, func(h holdings) int { return h.uniques }),
	}
}

// soak keeps up the traffic, a flapping receiver and tenants that come and go, and samples the servers at even steps.
// It returns the check that follows once the stores have been emptied.
func (s *site) soak() (checkRest func()) {
	s.admitVisitors()
	fresh := s.holdings()
	gauges := newGauges(fresh)
	sampling, stop := context.WithCancel(s.Context())
	s.exercise(func() {
		defer stop()
		work.Sleep(sampling, warmUp-s.run.soak/5)
		// A slow machine takes fewer samples, but enough for each third to have two.
		const fewest = 8
		began, step := time.Now(), s.run.soak/soakSamples
		for n := 0; (n < fewest || time.Since(began) < s.run.soak) && work.Sleep(sampling, step-time.Since(began)%step); n++ {
			h := s.holdings()
			for _, g := range gauges {
				g.samples = append(g.samples, g.read(h))
			}
		}
	}, func() {
		for sampling.Err() == nil {
			s.inject(faultKind{flapName, s.flap})
		}
	}, func() { s.hostVisitors(sampling) })

	return func() {
		rested := s.awaitRest(fresh)
		var table strings.Builder
		fmt.Fprintf(&table, "%-22s %8s %8s %8s %8s %8s %8s\n", s.name, "fresh", "early", "middle", "late", "peak", "at rest")
		for _, g := range gauges {
			early, middle, late, steady := g.levels()
			fmt.Fprintf(&table, "  %-20s %8.0f %8.0f %8.0f %8.0f %8.0f %8.0f\n", g.name, g.read(fresh), early, middle, late, slices.Max(g.samples), g.read(rested))
			if !steady {
				s.Errorf("%s did not level off: %.1f, then %.1f, then %.1f", strings.TrimSpace(g.name), early, middle, late)
			}
		}
		log.Print(table.String())
	}
}

// awaitRest waits until idle servers have given back what the load made them take.
func (s *site) awaitRest(fresh holdings) (h holdings) {
	s.awaitNone("not given back", func() []string {
		work.Sleep(s.Context(), 2*time.Second)
		h = s.holdings()
		return h.beyond(fresh)
	})
	return h
}

// beyond describes what servers at rest hold that they did not when they were fresh. Only their pools of connections to stores may stay filled.
func (h holdings) beyond(fresh holdings) (kept []string) {
	// A sample can catch a poll of the store in each process.
	const busy = 10
	for _, c := range []struct {
		what      string
		has, most int
	}{
		{"goroutines", h.ownGoroutines(), fresh.ownGoroutines() + busy},
		{"connections to receivers", h.Receivers, 0},
		{"files that are no connection", h.Others, fresh.Others},
		{"history records", h.history, 0},
		{"unique ids", h.uniques, 0},
	} {
		if c.has > c.most {
			kept = append(kept, fmt.Sprintf("%d %s, of at most %d", c.has, c.what, c.most))
		}
	}
	return kept
}
