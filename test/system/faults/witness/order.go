package witness

import "fmt"

// checkOrder finds the messages that were first sent before one ahead of them in their key was done with.
// One is ahead of another if it came earlier in the same call, or was accepted before the other's call began.
func (l *History) checkOrder(a *Audit) {
	type key struct {
		flow             *Flow
		tenant, orderKey string
	}
	earlier := map[key][]int{}
	for n := range l.entries {
		e := &l.entries[n]
		if e.to.OrderKey == "" || e.accepted == never {
			continue
		}
		k := key{e.flow, e.to.Tenant, e.to.OrderKey}
		if len(e.sends) > 0 {
			l.checkPlace(a, n, earlier[k])
		}
		earlier[k] = append(earlier[k], n)
	}
}

func (l *History) checkPlace(a *Audit, n int, earlier []int) {
	e := &l.entries[n]
	var behind, held bool
	for _, other := range earlier {
		ahead := &l.entries[other]
		if ahead.batch != e.batch && ahead.accepted >= e.issued {
			continue
		}
		// A dead letter holds its key until a replay delivers it, or its whole lineage is discarded.
		done := min(ahead.first(taken), ahead.released)
		if e.sends[0].at < done {
			a.add(OutOfOrder, fmt.Sprintf("%s\n\t\twent before %s", l.story(n), l.story(other)))
			return
		}
		if done > e.accepted {
			behind, held = true, held || ahead.first(rejected) < done
		}
	}
	if behind {
		a.Seen[SeenBehind]++
	}
	if held {
		a.Seen[SeenHeld]++
	}
}
