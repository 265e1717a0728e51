package conformance

import (
	"slices"
	"strings"

	"github.com/parsec/parsec/outbox"
)

func outboxSettleCases() []outboxCase {
	return []outboxCase{{
		name: "settle/remove",
		rule: "Remove deletes a row from every view, though the caller's copy of its Due is out of date.",
		run: func(f *outboxFixture) {
			f.settle(outbox.SettleRequest{})
			rows := f.put(f.row(withHash(1)), f.row(withHash(1), dueAt(5), withNote("note")), f.row(withHash(1)), f.row(withHash(1)))
			f.change(postponement(rows[0], 6), postponement(rows[1], 7))
			f.remove(rows[2], rows[0], rows[1])
			f.wantQueued("after Remove", rows[3])
			f.wantStored("after Remove", rows[3])
			for _, req := range []outbox.ScanRequest{{Seqs: seqsOf(rows...)}, {IDHashes: []int64{1}}, {Sink: f.sink, Tenant: new("")}} {
				f.wantSeqs("Scan after Remove", f.scan(req), rows[3])
			}
		},
	}, {
		name: "settle/missing",
		rule: "A row that does not exist, or is another sink's, is left alone and is not Found.",
		run: func(f *outboxFixture) {
			gone, other := f.putOne(withKey("k")), f.on("mail").putOne(withKey("k"))
			f.remove(gone)
			for _, action := range []outbox.Action{outbox.Remove, outbox.Postpone, outbox.Annotate, outbox.MakeHold} {
				present := f.putOne(withKey("k"))
				changes := mapped([]outbox.Row{gone, present, other}, func(r outbox.Row) outbox.Change {
					return outbox.Change{Row: r, Action: action, Due: 5, Note: []byte("note")}
				})
				found := mapped(f.settle(outbox.SettleRequest{Changes: changes}), func(r outbox.ChangeResult) bool { return r.Found })
				f.require(slices.Equal(found, []bool{false, true, false}), "with the action %d, Found is %v for a row that has gone, one that is there and another sink's", action, found)
				f.wantRow("another sink's row", f.get(other), other)
				f.wantSeqs("a row that had gone", f.scan(outbox.ScanRequest{Seqs: seqsOf(gone)}))
			}
			f.wantCounts("in the end", map[string]int64{f.sink: 2, "mail": 1})
		},
	}, {
		name: "settle/postpone",
		rule: "Postpone sets a message's Due, earlier or later, which moves it to that place in the timed queue. Its Data stays.",
		run: func(f *outboxFixture) {
			rows := f.put(f.row(), f.row(dueAt(50)), f.row())
			for _, step := range []struct {
				due   outbox.Time
				order []int
			}{{60, []int{2, 1, 0}}, {lastTime, []int{2, 1, 0}}, {1, []int{2, 0, 1}}, {1, []int{2, 0, 1}}} {
				f.change(postponement(rows[0], step.due))
				f.wantQueued("after Postpone", mapped(step.order, func(i int) outbox.Row { return rows[i] })...)
				want := rows[0]
				want.Due = step.due
				f.wantRow("after Postpone", f.get(want), want)
			}
			f.wantLanes("after Postpone", laneStats(rows[0], 3))
		},
	}, {
		name: "settle/note",
		rule: "A change's Note, unless empty, replaces the row's note. Annotate changes nothing else.",
		run: func(f *outboxFixture) {
			want := f.putOne()
			stale := want
			for _, note := range []string{"first", string(variedBytes(256<<10-8)) + strings.Repeat("\x00", 8), "\x00"} {
				f.change(noted(changeOf(stale, outbox.Annotate), note))
				want.Note = []byte(note)
				f.wantRow("after Annotate", f.get(want), want)
				f.wantRow("from Read, after Annotate", f.queued()[0], want)
			}
			f.change(postponement(stale, 5))
			f.change(changeOf(stale, outbox.Annotate))
			want.Due = 5
			f.wantRow("after changes with no note", f.get(want), want)
			f.change(noted(postponement(stale, 6), "second"))
			want.Due, want.Note = 6, []byte("second")
			f.wantRow("after Postpone with a note", f.get(want), want)
		},
	}, {
		name: "settle/late-note",
		rule: "A Postpone or an Annotate whose Note has a lower step than the row's is Late, and changes nothing.",
		run: func(f *outboxFixture) {
			// Their steps go up, and the rest of them goes down.
			notes := []string{"zzzzzzz"}
			for i, step := range []string{"\x00\x00\x00\x01", "\x00\x00\x00\xff", "\x00\x00\x01\x00", "\x7f\xff\xff\xff", "\x80\x00\x00\x00", "\xff\xff\xff\xff"} {
				rest := strings.Repeat("yxwvut"[i:i+1], 4)
				notes = append(notes, strings.Repeat(rest, 5-i)+step+rest)
			}
			want := f.putOne(withKey("k"), withNote(notes[0]))
			for i, note := range notes[1:] {
				want.Due, want.Note = outbox.Time(10+i), []byte(note)
				for _, step := range []string{"a higher step", "the same step"} {
					f.require(!f.change(noted(postponement(want, want.Due), note))[0].Late, "Late is set for %s", step)
					f.wantRow("after "+step, f.get(want), want)
				}
				others := f.put(f.rows(2, withKey("other"))...)
				results := f.change(noted(postponement(want, 5), notes[i]), changeOf(others[0], outbox.Remove))
				results = append(results, f.change(noted(changeOf(want, outbox.Annotate), notes[i]), changeOf(others[1], outbox.Remove))...)
				f.wantRow("after a lower step", f.get(want), want)
				f.wantQueued("after a lower step, with a Remove beside it", want)
				late := mapped(results, func(r outbox.ChangeResult) bool { return r.Late })
				f.require(slices.Equal(late, []bool{true, false, true, false}), "Late is %v for a Postpone, a Remove, an Annotate and a Remove", late)
				f.require(results[1].Advanced, "Advanced is not set beside a change that is Late")
			}
			f.change(noted(changeOf(want, outbox.MakeHold), "parked"))
			hold := f.get(want)
			f.require(hold.Rank == outbox.Hold && string(hold.Note) == "parked", "after MakeHold with a lower step, the rank is %d and the note %q", hold.Rank, hold.Note)
		},
	}, {
		name: "settle/full-batch",
		rule: "A Settle takes MaxBatch changes of mixed kinds.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(outbox.MaxBatch)...)
			changes := removals(rows...)
			var annotated, postponed []outbox.Row
			for i := 0; i < len(rows); i += 4 {
				changes[i], changes[i+1] = noted(changeOf(rows[i], outbox.Annotate), "note"), postponement(rows[i+1], 5)
				annotated, postponed = append(annotated, rows[i]), append(postponed, rows[i+1])
			}
			f.change(changes...)
			f.wantQueued("after a full batch", append(annotated, postponed...)...)
			f.wantCounts("after a full batch", map[string]int64{f.sink: outbox.MaxBatch / 2})
		},
	}}
}
