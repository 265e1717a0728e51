package conformance

import (
	"strings"

	"github.com/parsec/parsec/dlq"
)

func leaseCases() []testCase {
	return []testCase{{
		name: "lease/exclusive",
		rule: "A lease covers a whole lineage, for every handle. Another holder is told Busy, and changes nothing.",
		run: func(f *fixture) {
			ids, free := f.addLineage(3), f.addOne()
			holder := strings.Repeat("Ab3z", 16)
			f.hold(holder, long, ids[1])
			for _, handle := range []*fixture{f, f.second()} {
				for _, id := range ids {
					handle.wantBusy("while its lineage is leased", id)
				}
			}
			grants := f.lease(strings.ToLower(holder), brief, ids[0], free)
			f.require(len(grants) == 2 && grants[0].Busy && !grants[1].Busy, "Lease of a held and a free lineage returned %+v", grants)
			f.awaitExpiry()
			f.wantBusy("after a rival asked with a short TTL", ids[0])
			f.change(holder, dlq.Change{Lineage: ids[0], Release: true})
			f.wantFree("after a release", ids[2])
		},
	}, {
		name: "lease/grants",
		rule: "Lease gives one Grant for each id that exists in the sink, in order, with ID, Lineage, Note and Members.",
		run: func(f *fixture) {
			f.wantIDs("Lease in a sink that was never used", grantIDs(f.lease("ada", long, unknownID())))
			ids, single, foreign := f.addLineage(2), f.add(records(2)), f.on("other").addOne()
			f.annotate(ids[0], []byte("note"))
			f.remove(single[1])
			grants := f.lease("ada", long, single[0], unknownID(), ids[1], foreign, single[1], ids[0], lastID())
			f.wantIDs("Lease", grantIDs(grants), single[0], ids[1], ids[0])
			for _, g := range grants {
				want := f.entry(g.ID)
				f.require(!g.Busy, "%v is busy, though it is only asked for twice over", g.ID)
				f.wantIDs("Lineage", []dlq.ID{g.Lineage}, want.Lineage)
				f.wantIDs("Members", g.Members, want.Members...)
				f.wantBytes("Note", g.Note, want.Note)
			}
			f.on("other").hold("bob", long, foreign)
		},
	}, {
		name: "lease/expires",
		rule: "A lease that has run out goes to whoever asks, and its old holder has then lost it.",
		run: func(f *fixture) {
			id := f.addOne()
			f.hold("ada", brief, id)
			f.takeOver("bob", long, id)
			f.wantLost("after a takeover", "ada", id)
			f.require(f.ask("ada", long, id).Busy, "the old holder took back a lease that has not run out")
			f.change("bob", dlq.Change{Lineage: id, Release: true})
		},
	}, {
		name: "lease/renews",
		rule: "Leasing what the holder already has makes the lease last for TTL from now.",
		run: func(f *fixture) {
			f.wantRenewal(func(id dlq.ID, c dlq.Change) { f.hold("ada", c.For, id) })
		},
	}, {
		name: "settle/renews",
		rule: "Settle makes a lease last for For from now. One that has run out is still the holder's until someone takes it.",
		run: func(f *fixture) {
			f.wantRenewal(func(_ dlq.ID, c dlq.Change) { f.change("ada", c) })
			id := f.addOne()
			f.hold("ada", brief, id)
			f.awaitExpiry()
			f.change("ada", dlq.Change{Lineage: id, Release: true})
			f.wantFree("after a late release", id)
		},
	}, {
		name: "settle/lost",
		rule: "Settle returns the lineages that are not leased to the holder, leaves them alone, and changes the rest.",
		run: func(f *fixture) {
			f.wantLost("in a sink that was never used", "ada", unknownID())
			ids, foreign := f.add(records(4)), f.on("other").addOne()
			theirs, never, released, mine := ids[0], ids[1], ids[2], ids[3]
			f.hold("bob", long, theirs)
			f.on("other").hold("ada", long, foreign)
			f.lease("ada", long, released, mine)
			f.change("ada", dlq.Change{Lineage: released, Release: true})
			lost := []dlq.ID{theirs, never, released, foreign, unknownID()}
			for _, release := range []bool{false, true} {
				changes := mapped(append([]dlq.ID{mine}, lost...), func(id dlq.ID) dlq.Change {
					return dlq.Change{Lineage: id, Release: release, For: long, Note: []byte("note")}
				})
				f.wantIDs("lost", f.settle("ada", changes...), sorted(lost)...)
			}
			for _, e := range f.get(lost...) {
				f.wantBytes("the Note of a lost lineage", e.Note, nil)
			}
			f.wantBytes("the Note of the holder's lineage", f.entry(mine).Note, []byte("note"))
			f.wantBusy("after a stranger released it", theirs)
			f.wantFree("after Settle", never, released, mine)
		},
	}, {
		name: "settle/note",
		rule: "A note of any bytes, up to 256 KiB, belongs to the whole lineage until a note that is not empty replaces it.",
		run: func(f *fixture) {
			ids, bystander := f.addLineage(2), f.addOne()
			root := ids[0]
			wantNote := func(want []byte) {
				scanned := f.scan(dlq.ScanRequest{Notes: true})
				f.wantIDs("Scan", recordIDs(scanned), ids[0], ids[1], bystander)
				f.wantBytes("another lineage's Note", scanned[2].Note, nil)
				for i, id := range ids {
					f.wantBytes("Note from Get", f.entry(id).Note, want)
					f.wantBytes("Note from Scan", scanned[i].Note, want)
				}
			}
			f.hold("ada", long, root)
			f.change("ada", dlq.Change{Lineage: root, For: long, Note: everyByte(256 << 10)})
			wantNote(everyByte(256 << 10))
			f.change("ada", dlq.Change{Lineage: root, Release: true, Note: everyByte(2)})
			wantNote(everyByte(2))
			f.hold("ada", long, root)
			f.change("ada", dlq.Change{Lineage: root, For: brief})
			f.wantBytes("Note after a takeover", f.takeOver("bob", long, root).Note, everyByte(2))
			f.change("bob", dlq.Change{Lineage: root, Release: true, Note: []byte{}})
			wantNote(everyByte(2))
		},
	}}
}

// wantRenewal checks that renew can lengthen and shorten a lease of ada's.
func (f *fixture) wantRenewal(renew func(dlq.ID, dlq.Change)) {
	id := f.addOne()
	f.hold("ada", brief, id)
	f.awaitExpiry()
	renew(id, dlq.Change{Lineage: id, For: long})
	f.wantBusy("after its lease was renewed", id)
	renew(id, dlq.Change{Lineage: id, For: brief})
	f.awaitExpiry()
	f.hold("bob", long, id)
}
