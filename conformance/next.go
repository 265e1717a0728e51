package conformance

import (
	"slices"

	"github.com/parsec/parsec/dlq"
)

func nextCases() []testCase {
	return []testCase{{
		name: "next/oldest-first",
		rule: "Next leases lineages that were never leased, oldest first, each once, and from its own sink only.",
		run: func(f *fixture) {
			f.wantDue("in a sink that was never used")
			f.on("other").addOne()
			for _, n := range []int{1, 5} {
				ids := f.add(records(12))
				grants := f.drain("ada", n, plenty)
				f.wantIDs("Lease with Next", grantIDs(grants), ids...)
				f.wantExpired("on a first lease", grants[0], 0)
				f.wantBusy("after Next leased it", ids[0])
				f.change("ada", dlq.Change{Lineage: ids[11], For: long})
			}
		},
	}, {
		name: "next/lineages",
		rule: "Next gives one Grant for a lineage, with its oldest record, whole.",
		run: func(f *fixture) {
			whole, headless, noted := f.addLineage(3), f.addLineage(3), f.addLineage(3)
			f.annotate(noted[0], []byte("note"), 0)
			f.remove(headless[0], noted[0])
			f.awaitExpiry()
			for _, g := range f.wantDue("over three lineages", whole[0], headless[1], noted[1]) {
				want := f.entry(g.ID)
				f.wantRecord("Lease with Next", g.Record, want.Record, g.ID)
				f.wantIDs("Members", g.Members, want.Members...)
				f.wantBytes("Note", g.Note, want.Note)
			}
			f.add(members(whole[0]))
			f.addReplays("worker", headless[0])
			f.remove(whole[0])
			f.wantDue("after leased lineages gained and lost records")
		},
	}, {
		name: "next/skips-held",
		rule: "Next returns a lineage that is free and due, however many older ones are leased or not yet due.",
		run: func(f *fixture) {
			ids := f.add(records(302))
			f.lease("ada", long, ids[1:301]...)
			f.change("ada", mapped(ids[1:151], func(id dlq.ID) dlq.Change {
				return dlq.Change{Lineage: id, Release: true, For: long}
			})...)
			f.wantIDs("Lease with Next", grantIDs(f.drain("ada", 1, plenty)), ids[0], ids[301])
		},
	}, {
		name: "next/not-before",
		rule: "A released lineage is due once its latest not-before time has passed, and not until then.",
		run: func(f *fixture) {
			ids := f.add(records(5))
			f.annotate(ids[0], nil, long)
			f.annotate(ids[1], nil, 0)
			f.annotate(ids[2], nil, brief)
			f.annotate(ids[3], nil, long)
			f.annotate(ids[3], nil, 0)
			f.annotate(ids[4], nil, 0)
			f.annotate(ids[4], nil, long)
			f.awaitExpiry()
			for _, g := range f.wantDue("after releases", ids[1:4]...) {
				f.wantExpired("after a release", g, 0)
			}
		},
	}, {
		name: "next/takes-over",
		rule: "Next takes over a lease that has run out, even the holder's own, and counts it in Expired.",
		run: func(f *fixture) {
			id := f.addOne()
			for round, holder := range []string{"ada", "bob", "bob", "ada"} {
				grants := f.take(holder, brief, 10, plenty)
				f.wantIDs("Lease with Next", grantIDs(grants), id)
				f.wantExpired("from Next", grants[0], round)
				f.awaitExpiry()
			}
			f.wantLost("after a takeover by Next", "bob", id)
			f.remove(id)
			f.wantDue("after the record was removed")
		},
	}, {
		name: "next/fair",
		rule: "A steady flow of new records does not hold back lineages that were released or whose lease ran out.",
		run: func(f *fixture) {
			waiting := f.add(records(5))[:2]
			f.annotate(waiting[0], nil, 0)
			f.hold("bob", brief, waiting[1])
			f.awaitExpiry()
			const rounds = 200
			for round := 0; len(waiting) > 0; round++ {
				f.require(round < rounds, "%v still waited after %d calls", waiting, rounds)
				f.addOne()
				taken := grantIDs(f.take("ada", long, 1, plenty))
				waiting = slices.DeleteFunc(waiting, func(id dlq.ID) bool { return slices.Contains(taken, id) })
			}
		},
	}, {
		name: "next/max-bytes",
		rule: "MaxBytes bounds what Next returns as it bounds Scan, and Next leases only what it returns.",
		run: func(f *fixture) {
			for _, maxBytes := range []int{1, 200} {
				ids := f.add(sizedRecords())
				f.wantIDs("Lease with Next", grantIDs(f.drain("ada", 100, maxBytes)), ids...)
				f.change("ada", mapped(ids, func(id dlq.ID) dlq.Change { return dlq.Change{Lineage: id, Release: true} })...)
				f.awaitExpiry()
				f.wantIDs("Lease with Next after a release", sorted(grantIDs(f.drain("ada", 100, maxBytes))), ids...)
			}
		},
	}}
}
