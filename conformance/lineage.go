package conformance

import (
	"slices"

	"github.com/parsec/parsec/dlq"
)

func lineageCases() []testCase {
	return []testCase{{
		name: "lineage/members",
		rule: "Members are a lineage's existing records, oldest first, whichever of them is asked for.",
		run: func(f *fixture) {
			roots := f.add(records(3))
			later := f.add(members(roots[0], roots[1], roots[0]))
			f.wantLineage(roots[0], roots[0], later[0], later[2])
			f.wantLineage(roots[1], roots[1], later[1])
			f.wantLineage(roots[2], roots[2])
			f.remove(later[0], later[1])
			f.wantLineage(roots[0], roots[0], later[2])
			f.wantLineage(roots[1], roots[1])
			many := f.addLineage(13)
			f.wantLineage(many[0], many...)
		},
	}, {
		name: "lineage/outlives-first",
		rule: "A lineage keeps its id, lease and note while any of its records exists, and can gain more.",
		run: func(f *fixture) {
			ids := f.addLineage(2)
			root := ids[0]
			f.hold("ada", long, root)
			f.change("ada", dlq.Change{Lineage: root, For: long, Note: []byte("note")})
			f.remove(root)
			f.wantBusy("after the first record was removed", ids[1])
			f.wantIDs("Lease of the removed first record", grantIDs(f.lease("ada", long, root)))
			f.wantLineage(root, ids[1], f.addReplays("ada", root)[0])
			f.wantBytes("Note", f.entry(ids[1]).Note, []byte("note"))
			f.change("ada", dlq.Change{Lineage: root, Release: true})
		},
	}, {
		name: "lineage/ends",
		rule: "When a lineage's last record is removed, its lease and note go too.",
		run: func(f *fixture) {
			for _, remove := range []func(ids []dlq.ID){
				func(ids []dlq.ID) { f.remove(ids...) },
				func(ids []dlq.ID) { f.removeLineages(ids[0]) },
			} {
				for size := 1; size <= 2; size++ {
					held, released := f.addLineage(size), f.addLineage(size)
					f.fillState(held[0], released[0])
					remove(held)
					remove(released)
					f.wantForgotten(held[0], released[0])
				}
			}
		},
	}, {
		name: "lineage/replay-needs-lease",
		rule: "With Holder, a record whose lineage is not leased to that holder is left out, with a zero ID.",
		run: func(f *fixture) {
			roots := f.add(records(7))
			mine, never, theirs, released, removed, ranOut, taken := roots[0], roots[1], roots[2], roots[3], roots[4], roots[5], roots[6]
			f.lease("ada", long, mine, released, removed)
			f.lease("ada", brief, ranOut, taken)
			f.hold("bob", long, theirs)
			f.change("ada", dlq.Change{Lineage: released, Release: true})
			f.remove(removed)
			f.takeOver("bob", long, taken)
			ids := f.addReplays("ada", roots...)
			f.require(!ids[0].IsZero(), "the record of a lineage that the holder has was left out")
			f.require(!ids[5].IsZero(), "a record was left out though nobody had taken over the holder's lease")
			var zero dlq.ID
			f.wantIDs("Add", ids, ids[0], zero, zero, zero, zero, ids[5], zero)
			f.wantIDs("an Add with nothing to write", f.addReplays("ada", removed), zero)
			f.wantLog("after Add", mine, never, theirs, released, ranOut, taken, ids[0], ids[5])
			f.wantLineage(mine, mine, ids[0])
			f.wantBusy("after its holder added to it", ids[0])
		},
	}, {
		name: "remove/records",
		rule: "Remove deletes the named records of its sink, leased or not, and no others. It ignores those that do not exist.",
		run: func(f *fixture) {
			f.remove(unknownID())
			ids, family, foreign := f.add(records(3)), f.addLineage(3), f.on("other").addOne()
			f.hold("ada", long, ids[0])
			for range 2 {
				f.remove(ids[0], unknownID(), ids[2], family[1], foreign, lastID())
				f.wantLog("after Remove", ids[1], family[0], family[2])
			}
			f.wantIDs("Get of removed records", entryIDs(f.get(ids[0], ids[2], family[1])))
			f.on("other").wantLog("of another sink", foreign)
		},
	}, {
		name: "remove/lineages",
		rule: "Remove deletes a lineage whole, even if its first record is gone. A record that is named twice over counts once.",
		run: func(f *fixture) {
			whole, headless, kept := f.addLineage(3), f.addLineage(3), f.addLineage(2)
			single, foreign := f.add(records(2)), f.on("other").addLineage(2)
			f.hold("ada", long, whole[0])
			f.remove(headless[0])
			for range 2 {
				f.ok("Remove", f.store.Remove(f.ctx, dlq.RemoveRequest{
					Sink:     f.sink,
					IDs:      []dlq.ID{single[0], whole[1]},
					Lineages: []dlq.ID{whole[0], unknownID(), headless[0], single[1], foreign[0]},
				}))
				f.wantLog("after Remove", kept...)
			}
			f.ok("Remove of nothing", f.store.Remove(f.ctx, dlq.RemoveRequest{Sink: f.sink}))
			f.wantIDs("Get of removed records", entryIDs(f.get(slices.Concat(whole, headless, single)...)))
			f.wantLineage(kept[0], kept...)
			f.on("other").wantLog("of another sink", foreign...)
		},
	}}
}

// wantLineage checks each record's account of its lineage.
func (f *fixture) wantLineage(root dlq.ID, ids ...dlq.ID) {
	entries := f.get(ids...)
	f.wantIDs("Get", entryIDs(entries), ids...)
	for _, e := range entries {
		f.require(e.Root() == root && e.Lineage != e.ID, "%v has the Lineage %v, but its first record is %v", e.ID, e.Lineage, root)
		f.wantIDs("Members of "+e.ID.String(), e.Members, ids...)
	}
}

// fillState gives two lineages all the state that they can have. The first stays leased to ada.
func (f *fixture) fillState(held, released dlq.ID) {
	f.annotate(released, []byte("note"))
	f.hold("ada", long, held)
	f.change("ada", dlq.Change{Lineage: held, For: long, Note: []byte("note")})
}

// wantForgotten looks for what fillState left behind, by starting each lineage
// again as an import may.
func (f *fixture) wantForgotten(held, released dlq.ID) {
	f.wantLost("for a lineage with no records", "ada", held)
	f.wantIDs("Add with Holder for a lineage with no records", f.addReplays("ada", held), dlq.ID{})
	ids := f.add(members(held, released))
	for _, e := range f.get(ids...) {
		f.wantBytes("the Note of a lineage that had ended", e.Note, nil)
		f.wantIDs("Members of a lineage that had ended", e.Members, e.ID)
	}
	f.wantFree("in a lineage that had ended", ids...)
}
