//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/parsec/parsec/test/system/faults/witness"
)

// coverage fails a run in which a site missed one of its faults or workloads.
func (r *run) coverage() error {
	var errs []error
	for _, s := range r.open {
		faults, workloads := []string{flapName}, []string{replayName, discardName}
		if r.soak == 0 {
			faults, workloads = []string{migrateKillName, upgradeName}, append(workloads, migrateName)
			for _, kind := range s.faultKinds() {
				faults = append(faults, kind.name)
			}
		}
		for _, w := range s.workloads() {
			workloads = append(workloads, w.name)
		}
		for _, name := range slices.Concat(faults, workloads) {
			if s.injected.get(name)+s.done.get(name) == 0 {
				errs = append(errs, fmt.Errorf("%s: %q never happened", s.name, name))
			}
		}
	}
	return errors.Join(errs...)
}

// findings adds up a site's audits.
func (s *site) findings() map[string]int {
	sum := map[string]int{"stuck": s.stuck}
	for _, a := range s.audits {
		for name, n := range map[string]int{
			"accepted": a.Messages, "delivered": a.Delivered, "discarded": a.Discarded, "found in a store": a.Stored,
			"lost": len(a.Lost), "corrupted": len(a.Corrupted), "back after a discard": len(a.Returned),
			"repeated": a.Repeated, "repeated, untraced": len(a.Untraced), "with no excuse for a repeat": a.Strict,
		} {
			sum[name] += n
		}
	}
	return sum
}

func (s *site) causes() map[string]int {
	sum := map[string]int{witness.LostAnswer: 0}
	for _, a := range s.audits {
		for name, n := range a.Causes {
			if n > 0 {
				sum[name] += n
			}
		}
	}
	return sum
}

// print writes the tables. The sites must have ended.
func (r *run) print(w io.Writer) {
	slices.SortFunc(r.open, func(a, b *site) int { return slices.Index(r.sites, a.name) - slices.Index(r.sites, b.name) })
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	section := func(title string, column func(*site) map[string]int) {
		totals := r.total(column)
		fmt.Fprintf(table, "\t\t%s\n%s", strings.Repeat("\t", len(r.open)), title)
		for _, s := range r.open {
			fmt.Fprintf(table, "\t%s", s.name)
		}
		fmt.Fprintln(table, "\ttotal\t")
		for _, row := range slices.Sorted(maps.Keys(totals)) {
			fmt.Fprintf(table, "  %s", row)
			for _, s := range r.open {
				fmt.Fprintf(table, "\t%d", column(s)[row])
			}
			fmt.Fprintf(table, "\t%d\t\n", totals[row])
		}
	}
	section("Faults", injected)
	section("Workloads", func(s *site) map[string]int { return s.done.byName })
	section("Messages", (*site).findings)
	section("Repeats, by cause", (*site).causes)
	table.Flush()
	fmt.Fprintf(w, "\nThe machine stalled %d times.\n", r.stalls)
	if r.mutantLost > 0 {
		fmt.Fprintf(w, "The mutant that acknowledges before it writes was caught: it lost %d messages.\n", r.mutantLost)
	}
}

func injected(s *site) map[string]int { return s.injected.byName }

func (r *run) total(column func(*site) map[string]int) map[string]int {
	sum := map[string]int{}
	for _, s := range r.open {
		for name, n := range column(s) {
			sum[name] += n
		}
	}
	return sum
}

// lastLine is the result as JSON. A site that failed before its audit adds no messages.
func (r *run) lastLine(passed bool) string {
	faults, found := 0, r.total((*site).findings)
	for _, n := range r.total(injected) {
		faults += n
	}
	return fmt.Sprintf(`{"seed":%d,"passed":%t,"faults":%d,"messages":%d,"lost":%d,"corrupted":%d,"repeated":%d}`+"\n",
		r.seed, passed, faults, found["accepted"], found["lost"], found["corrupted"], found["repeated"])
}
