//go:build linux

package main

import (
	"cmp"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

// together is how many sites run side by side. More overload two cores.
const together = 3

// plan is the size of a run.
type plan struct {
	sites []string
	// rate is how many messages a second each site is offered.
	rate float64
	mix  witness.Mix
	// A site goes on until it has had each of its kinds of fault and this many in
	// all, and the sites together have had meanFaults and this many messages for each.
	faults, meanFaults, messages int
	// calm is the longest pause between faults.
	calm time.Duration
	// migrations is the least number of round trips through each site's server.
	migrations int
	// soak, if set, replaces the faults with that much flapping.
	soak time.Duration
}

func fullPlan() plan {
	return plan{
		sites: siteNames(), rate: 600, faults: 40, meanFaults: 60, messages: 200_000, calm: 2 * time.Second, migrations: 3,
		mix: witness.Mix{Retried: 400, Spent: 100, Replayed: 500, Hopeless: 3, Unwanted: 20},
	}
}

func shortPlan() plan {
	return plan{
		sites: siteNames(), rate: 200, calm: time.Second, migrations: 1,
		mix: witness.Mix{Retried: 400, Spent: 100, Replayed: 600, Hopeless: 20, Unwanted: 100},
	}
}

// soakPlan has no message that stays for good, since a queue that grows needs more bookkeeping.
func soakPlan(d time.Duration) plan {
	return plan{
		sites: []string{"bolt", "redis", "postgres"}, rate: 400, calm: 10 * time.Second, soak: d,
		mix: witness.Mix{Retried: 400, Spent: 100, Replayed: 500, Unwanted: 20},
	}
}

// run is a plan being carried out.
type run struct {
	plan
	seed  uint64
	logs  string
	began time.Time
	// The binaries.
	real, released, stepping, mutant string

	mu   sync.Mutex
	open []*site
	// stalls counts the times that the machine itself stood still.
	stalls int
	// caught has a line for each mutant that the audit found out.
	caught []string
}

func (r *run) execute(s *scope) {
	r.real = rig.Build(s)
	if r.soak == 0 {
		// No compiler runs beside the sites, whose leases it would make run out.
		r.released = rig.BuildReleased(s)
		r.stepping, r.mutant = rig.BuildStepping(s), rig.BuildMutant(s)
	}
	var sites sync.WaitGroup
	start := func(name string, body func(*scope)) {
		sites.Go(func() {
			if err := within(s.Context(), body); err != nil {
				s.Errorf("%s: %v", name, err)
				r.say("%s failed", name)
			}
		})
	}
	done := make(chan struct{})
	s.Go(func() { r.watchMachine(s, done) })
	for names := range slices.Chunk(r.sites, together) {
		sites.Wait()
		for _, name := range names {
			start(name, func(s *scope) { r.runSite(s, name) })
		}
	}
	if r.soak == 0 {
		start("mutants", r.catchMutants)
	}
	sites.Wait()
	close(done)
}

func (r *run) runSite(sc *scope, name string) {
	s := newSite(sc, r, name, name, cmp.Or(r.released, r.real))
	r.mu.Lock()
	r.open = append(r.open, s)
	r.mu.Unlock()
	r.say("%s is up", name)
	afterAudit := func() {}
	if r.soak > 0 {
		afterAudit = s.soak()
	} else {
		s.upgrade()
		s.exercise(s.injectFaults, s.migrations)
	}
	for _, failure := range s.conclude().Failures() {
		s.Errorf("%s", failure)
	}
	afterAudit()
	r.say("%s is done", name)
}

// watchMachine records the times when the machine or its disk is too slow for
// a lease to be renewed. Nobody planned them, but they are faults all the same.
func (r *run) watchMachine(s *scope, done <-chan struct{}) {
	file, err := os.Create(filepath.Join(s.TempDir(), "pulse"))
	rig.Must(s, err)
	defer file.Close()
	for last := time.Now(); work.Sleep(s.Context(), lease/20) && !closed(done); last = time.Now() {
		_, err := file.WriteAt([]byte{1}, 0)
		rig.Must(s, err)
		rig.Must(s, file.Sync())
		if took := time.Since(last); took > lease/4 {
			r.say("%s for %s", witness.Stall, took.Round(time.Millisecond))
			r.mu.Lock()
			r.stalls++
			for _, site := range r.open {
				site.expose(witness.Stall, 0, last, lease)
			}
			r.mu.Unlock()
		}
	}
}

// quotaMet reports whether the sites so far have had enough faults and messages.
func (r *run) quotaMet() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	faults, messages := 0, 0
	for _, s := range r.open {
		faults, messages = faults+s.injected.total(), messages+s.history.Accepted()
	}
	return faults >= r.meanFaults*len(r.open) && messages >= r.messages*len(r.open)
}

func (r *run) say(format string, args ...any) {
	log.Printf("%6.1fs "+format, append([]any{time.Since(r.began).Seconds()}, args...)...)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
