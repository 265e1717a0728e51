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

// coverage fails a run in which a site missed one of its faults, workloads or cases.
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
		for _, c := range witness.Cases() {
			if s.seen()[string(c)] == 0 && (c != witness.SeenRolledBack || s.postgres != nil) {
				errs = append(errs, fmt.Errorf("%s: no message met the case %q", s.name, c))
			}
		}
		for _, name := range slices.Concat(faults, workloads) {
			if s.injected.get(name)+s.done.get(name) == 0 {
				errs = append(errs, fmt.Errorf("%s: %q never happened", s.name, name))
			}
		}
	}
	return errors.Join(errs...)
}

// outcomes adds up a site's audits.
func (s *site) outcomes() map[string]int {
	sum := map[string]int{}
	for _, a := range s.audits {
		for name, n := range map[string]int{
			"accepted": a.Messages, "delivered": a.Delivered, "removed as asked": a.Removed, "found in a store": a.Stored,
			"repeated": a.Repeated, "repeats that faults could excuse": a.Allowance, "with no excuse for a repeat": a.Strict,
		} {
			sum[name] += n
		}
	}
	return sum
}

func (s *site) findings() map[string]int {
	sum := map[string]int{"stuck": s.stuck}
	for _, a := range s.audits {
		for _, check := range witness.Checks() {
			sum[string(check)] += len(a.Findings[check])
		}
	}
	return sum
}

func (s *site) seen() map[string]int {
	sum := map[string]int{}
	for _, a := range s.audits {
		for c, n := range a.Seen {
			sum[string(c)] += n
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
	section("Messages", (*site).outcomes)
	section("Cases", (*site).seen)
	section("Findings", (*site).findings)
	section("Repeats, by cause", (*site).causes)
	table.Flush()
	fmt.Fprintf(w, "\nThe machine stalled %d times.\n", r.stalls)
	for _, line := range r.caught {
		fmt.Fprintln(w, line)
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
	faults, outcomes, found := 0, r.total((*site).outcomes), r.total((*site).findings)
	for _, n := range r.total(injected) {
		faults += n
	}
	return fmt.Sprintf(`{"seed":%d,"passed":%t,"faults":%d,"messages":%d,"lost":%d,"corrupted":%d,"out_of_order":%d,"repeated":%d}`+"\n",
		r.seed, passed, faults, outcomes["accepted"], found[string(witness.Lost)], found[string(witness.Corrupted)], found[string(witness.OutOfOrder)], outcomes["repeated"])
}
