package witness

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// arrival is a send among those of other messages.
type arrival struct {
	send
	entry *entry
}

// checkLimits counts the sends of all processes together.
func (l *History) checkLimits(a *Audit) {
	type scope struct {
		flow   *Flow
		tenant string
	}
	arrivals := map[scope][]arrival{}
	for n := range l.entries {
		e := &l.entries[n]
		of := scope{flow: e.flow}
		if rules := &e.flow.rules; rules.TenantRate > 0 {
			of.tenant = e.to.Tenant
		} else if rules.Rate == 0 && rules.Concurrency == 0 {
			continue
		}
		for _, s := range e.sends {
			arrivals[of] = append(arrivals[of], arrival{s, e})
		}
	}
	for of, all := range arrivals {
		slices.SortFunc(all, func(a, b arrival) int { return cmp.Compare(a.at, b.at) })
		switch rules := &of.flow.rules; {
		case rules.TenantRate > 0:
			a.Seen[SeenTenantRate] += l.checkRate(a, all, rules.TenantRate)
		case rules.Rate > 0:
			a.Seen[SeenRate] += l.checkRate(a, all, rules.Rate)
		default:
			l.checkConcurrency(a, all, rules)
		}
	}
}

// checkRate allows any stretch of time its share of the rate, and that of half a
// lease more, since sends that began evenly can arrive together. No fault excuses
// a send but a stall, which delays the receiver. It counts the sends that had to wait.
func (l *History) checkRate(a *Audit, all []arrival, rate float64) (waited int) {
	gap := time.Duration(float64(time.Second) / rate)
	var next time.Duration // when the next send is due at an even pace
	for i, s := range all {
		if s.entry.accepted < s.at-gap {
			waited++
		}
		switch {
		case slices.ContainsFunc(l.faults, func(f fault) bool { return f.Name == Stall && f.reaches(s.send) }):
		case s.at < next-l.lease/2:
			story := fmt.Sprintf("%s: over %v a second, after these sends:", s.entry.flow.Name, rate)
			for _, before := range all[max(i-20, 0) : i+1] {
				story += fmt.Sprintf(" %s by %d;", l.clock(before.at), before.sender)
			}
			a.add(OverLimit, story)
		default:
			next = max(next, s.at) + gap
		}
	}
	return waited
}

// checkConcurrency counts the sends that the receiver had yet to answer. One of
// them that met a fault may have been given up by its process, or have lost its place.
func (l *History) checkConcurrency(a *Audit, all []arrival, rules *Rules) {
	oldest := 0
	for i, s := range all {
		for all[oldest].at+rules.Slow <= s.at {
			oldest++
		}
		switch open := all[oldest : i+1]; {
		case len(open) == rules.Concurrency:
			a.Seen[SeenConcurrency]++
		case len(open) > rules.Concurrency && !slices.ContainsFunc(open, func(s arrival) bool { return l.nearFault(s.send) }):
			a.add(OverLimit, fmt.Sprintf("%s: %d sends at once, at %s", s.entry.flow.Name, len(open), l.clock(s.at)))
		}
	}
}
