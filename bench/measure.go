package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// settings are the command's flags.
type settings struct {
	runs, handlers int
	scale          float64
	oursOnly       bool
	profiler       *profiler
	// log, unless nil, gets a line for each run.
	log io.Writer
}

// result is one line of output. Figures are medians, and the peer is the best.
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

// once runs a side once, on an empty place, and returns the finished trial.
func (sd side) once(ctx context.Context, server backend, t trial) trial {
	within(ctx, func(s *scope) {
		t.scope, t.place = s, server(s)
		sd.run(&t)
	})
	return t
}

// speed is a run's operations a second, or else the inverse of its delay in seconds.
func (t *trial) speed() float64 {
	if t.delay > 0 {
		return 1 / t.delay.Seconds()
	}
	return float64(t.work) / t.took.Seconds()
}

// entrant is a side, with the work that keeps it busy for long enough.
type entrant struct {
	side
	work     int
	least    time.Duration
	profiler *profiler
}

// next returns a run that lasted long enough. A shorter one only sets the work of the one after it.
func (e *entrant) next(ctx context.Context, server backend, set settings) trial {
	const margin = 1.15
	for {
		t := e.once(ctx, server, trial{
			work: e.work, want: e.work, handlers: set.handlers, ballast: ballastBytes, profiler: e.profiler, metered: set.log != nil,
		})
		if e.least > 0 {
			e.work = int(margin*t.speed()*e.least.Seconds()) + 2
		}
		if t.took >= e.least {
			return t
		}
	}
}

func (r row) entrants(set settings) []entrant {
	var all []entrant
	for _, sd := range r.sides() {
		all = append(all, entrant{side: sd, work: max(int(float64(r.work)*set.scale), 2), least: time.Duration(float64(r.least) * set.scale)})
	}
	all[0].profiler, all[1].least = set.profiler, all[1].least/5
	if set.oursOnly {
		return all[:1]
	}
	return all
}

// contending is the share of the best peer's speed that another needs, in the first round, to run again.
const contending = 0.85

func (r row) measure(ctx context.Context, set settings) result {
	entrants := r.entrants(set)
	speeds := make([][]float64, len(entrants))
	outrun := func(i int) bool {
		return i >= 2 && slices.ContainsFunc(speeds[2:], func(other []float64) bool { return speeds[i][0] < contending*other[0] })
	}
	within(ctx, func(s *scope) {
		server := r.server(s)
		for run := range set.runs {
			for turn := range entrants {
				i := (run + turn) % len(entrants) // each round begins with another side
				if run > 0 && outrun(i) {
					continue
				}
				var t trial
				if err := try(func() { t = entrants[i].next(ctx, server, set) }); err != nil {
					failf("%s, %s: %w", r.name, entrants[i].name, err)
				}
				speeds[i] = append(speeds[i], t.speed())
				if set.log != nil {
					fmt.Fprintf(set.log, "%-24s run %d  %-28s %10.0f %s in %.2fs, with %.4g µs of processor each\n", r.name, run+1,
						entrants[i].name, r.figure(t.speed()), r.unit, t.took.Seconds(), t.used.Seconds()*1e6/float64(t.work))
				}
			}
		}
	})
	return r.summarize(speeds)
}

// figure is a speed in the row's unit.
func (r row) figure(speed float64) float64 {
	if r.unit == delayUnit {
		return math.Round(1e6 / speed)
	}
	return math.Round(speed)
}

// summarize takes each side's speeds, in the order of sides.
func (r row) summarize(speeds [][]float64) result {
	ours := median(speeds[0])
	res := result{Name: r.name, Ours: r.figure(ours), Target: r.target, Unit: r.unit}
	if len(speeds) == 1 {
		return res
	}
	res.Ceiling = r.figure(median(speeds[1]))
	var best float64
	for i, peer := range r.peers {
		if speed := median(speeds[2+i]); speed > best {
			best, res.Peer, res.PeerName = speed, r.figure(speed), peer.name
		}
	}
	// Rounding down never lifts a row to its target.
	res.Ratio = math.Floor(100*ours/best) / 100
	return res
}
