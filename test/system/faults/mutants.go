//go:build linux

package main

import (
	"fmt"
	"slices"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/test/system/faults/witness"
	"github.com/parsec/parsec/test/system/rig"
)

// mutant is a build with a flaw that the audit must find, which shows that a check can fail.
type mutant struct {
	flaw     rig.Flaw
	fails    witness.Check
	workload string
	// The workload has so many messages accepted before each kill, and once more at the end.
	messages, kills int
}

func mutants() []mutant {
	return []mutant{
		{rig.AcknowledgesEarly, witness.Lost, enqueueName, 100, 2},
		{rig.StoresResultsLate, witness.Untraced, enqueueName, 500, 2},
		{rig.IgnoresKeys, witness.OutOfOrder, orderedName, 300, 0},
		{rig.HoldsNoKeys, witness.OutOfOrder, orderedName, 300, 0},
		{rig.CancelsNothing, witness.Unrecalled, cancelName, 40, 0},
	}
}

// catchMutants gives each in turn a site of its own, and the same audit as the others.
func (r *run) catchMutants(sc *scope) {
	for _, m := range mutants() {
		if err := within(sc.Context(), func(sc *scope) { r.catchMutant(sc, m) }); err != nil {
			sc.Errorf("the one that %s: %v", m.flaw, err)
		}
	}
}

func (r *run) catchMutant(sc *scope, m mutant) {
	s := newSite(sc, r, "mutant that "+string(m.flaw), "bolt", r.mutant, rig.FlawVariable+"="+string(m.flaw))
	s.rate = 1000
	s.plain, s.promises = slices.DeleteFunc(s.workloads(), func(w *workload) bool { return w.name != m.workload }), nil
	if rules := s.plain[0].rules; m.kills > 0 {
		rules.Mix = witness.Mix{} // a retry that is stored late would never be read
		s.history.Define(m.workload, rules)
	}
	s.exercise(func() {
		for kills := 0; ; kills++ {
			enough := s.history.Accepted() + m.messages
			rig.Await(s, "messages to be accepted", func() bool { return s.history.Accepted() >= enough })
			if kills == m.kills {
				return
			}
			s.inject(faultKind{killName, s.kill})
		}
	})
	if m.kills > 0 {
		// A write that is still to come would make the outbox look empty, and its message lost.
		work.Sleep(s.Context(), 2*rig.Lateness)
	}
	if n := len(s.conclude().Findings[m.fails]); n > 0 {
		r.caught = append(r.caught, fmt.Sprintf("The mutant that %s was caught: %d %s.", m.flaw, n, m.fails))
	} else {
		s.Errorf("the audit found none %s", m.fails)
	}
}
