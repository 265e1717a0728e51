package main

import (
	"context"
	"fmt"
	"io"
	"math"
)

// settings are the command's flags.
type settings struct {
	runs, handlers int
	scale          float64
	oursOnly       bool
	profiler       *profiler
	// log gets a line for each run.
	log io.Writer
}

// result is one line of output. Speeds are medians, and the peer is the fastest.
type result struct {
	Name     string  `json:"name"`
	Ours     float64 `json:"ours"`
	Peer     float64 `json:"peer,omitempty"`
	PeerName string  `json:"peer_name,omitempty"`
	Ratio    float64 `json:"ratio,omitempty"`
	Ceiling  float64 `json:"ceiling,omitempty"`
	Target   float64 `json:"target"`
	Unit     string  `json:"unit"`
}

// server starts what the row's sides share.
func (r row) server(s *scope) backend {
	if r.start == nil {
		return func(*scope) place { return nil }
	}
	return r.start(s)
}

// speed runs a side once, on an empty place, and returns its operations a second.
func (sd side) speed(ctx context.Context, server backend, t trial) float64 {
	within(ctx, func(s *scope) {
		t.scope, t.place = s, server(s)
		sd.run(&t)
	})
	return float64(t.work) / t.took.Seconds()
}

func (r row) measure(ctx context.Context, set settings) result {
	sides := r.sides()
	if set.oursOnly {
		sides = sides[:1]
	}
	work := max(int(float64(r.work)*set.scale), 2)
	speeds := make([][]float64, len(sides))
	within(ctx, func(s *scope) {
		server := r.server(s)
		for run := range set.runs {
			for turn := range sides {
				i := (run + turn) % len(sides) // each round begins with another side
				t := trial{work: work, want: work, handlers: set.handlers}
				if i == 0 {
					t.profiler = set.profiler
				}
				var speed float64
				if err := try(func() { speed = sides[i].speed(ctx, server, t) }); err != nil {
					failf("%s, %s: %w", r.name, sides[i].name, err)
				}
				speeds[i] = append(speeds[i], speed)
				fmt.Fprintf(set.log, "%-20s run %d  %-22s %12.0f %s\n", r.name, run+1, sides[i].name, speed, r.unit)
			}
		}
	})
	return r.summarize(speeds)
}

// summarize takes each side's speeds, in the order of sides.
func (r row) summarize(speeds [][]float64) result {
	res := result{Name: r.name, Ours: math.Round(median(speeds[0])), Target: r.target, Unit: r.unit}
	if len(speeds) == 1 {
		return res
	}
	res.Ceiling = math.Round(median(speeds[1]))
	for i, peer := range r.peers {
		if speed := math.Round(median(speeds[2+i])); speed > res.Peer {
			res.Peer, res.PeerName = speed, peer.name
		}
	}
	// Rounding down never lifts a row to its target.
	res.Ratio = math.Floor(100*res.Ours/res.Peer) / 100
	return res
}
