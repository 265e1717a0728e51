package conformance

import (
	"slices"
	"strings"

	"github.com/parsec/parsec/dlq"
)

const (
	maxLen    = 10
	trimSlack = 200 // how many records more than MaxLen a store may keep
)

func retentionCases() []testCase {
	return []testCase{{
		name:      "capacity/refuses",
		rule:      "At capacity Add keeps the records that fit and returns their ids with Retention.Full. Each sink has its own room, and nothing is deleted.",
		retention: dlq.Retention{Capacity: 5},
		run: func(f *fixture) {
			ids := f.add(records(3))
			batch := records(4)
			ids = append(ids, f.overflow(f.request(batch), 2)...)
			f.wantRecord("Get", f.entry(ids[4]).Record, batch[1], ids[4])
			f.overflow(f.request(records(1)), 0)
			f.overflow(f.request(members(ids[0])), 0)
			f.wantLog("at capacity", ids...)
			f.wantLineage(ids[0], ids[0])
			f.on("other").add(records(5))
		},
	}, {
		name:      "capacity/still-works",
		rule:      "Lease, Settle and Remove work on a full store, and Remove makes room.",
		retention: dlq.Retention{Capacity: 3},
		run: func(f *fixture) {
			ids := f.add(records(3))
			f.annotate(ids[0], []byte("note"))
			f.wantFree("on a full store", ids[1:]...)
			f.remove(ids[0])
			f.removeLineages(ids[1])
			added := f.overflow(f.request(records(3)), 2)
			f.wantLog("after room was made", ids[2], added[0], added[1])
		},
	}, {
		name:      "capacity/failed-replay",
		rule:      "The record of a failed replay is accepted on a full store, and counts like any other.",
		retention: dlq.Retention{Capacity: 2},
		run: func(f *fixture) {
			ids := f.add(records(2))
			f.lease("ada", long, ids...)
			ids = append(ids, f.addReplays("ada", ids...)...)
			f.wantLog("above capacity", ids...)
			f.overflow(f.request(records(1)), 0)
			f.removeLineages(ids[0])
			f.overflow(f.request(records(1)), 0)
		},
	}, {
		name:      "trim/oldest",
		rule:      "Above MaxLen a sink's oldest records are trimmed and counted. Up to 200 more may stay, never fewer.",
		retention: dlq.Retention{MaxLen: maxLen},
		run: func(f *fixture) {
			other := f.on("other").add(records(maxLen))
			var ids []dlq.ID
			for _, n := range []int{maxLen, 1, 150, 150, 450, 1} {
				ids = append(ids, f.add(records(n))...)
				f.wantTrimmed(ids)
			}
			f.wantIDs("Get of a trimmed record", entryIDs(f.get(ids[0])))
			kept := ids[f.stat().Trimmed:]
			f.remove(ids...)
			trimmed := f.stat().Trimmed
			f.require(trimmed == int64(len(ids)-len(kept)), "Remove changed Trimmed from %d to %d", len(ids)-len(kept), trimmed)
			f.on("other").wantTrimmed(other)
		},
	}, {
		name: "trim/by-age",
		rule: "Remove with Trim deletes the records. If the store counts them in Trimmed, it counts only those that existed.",
		run: func(f *fixture) {
			ids := f.add(records(3))
			for range 2 {
				f.ok("Remove", f.store.Remove(f.ctx, dlq.RemoveRequest{Sink: f.sink, IDs: []dlq.ID{ids[0], ids[2], unknownID()}, Trim: true}))
			}
			f.wantLog("after Remove with Trim", ids[1])
			trimmed := f.stat().Trimmed
			f.require(trimmed == 2 || trimmed == 0, "Trimmed is %d after two records were trimmed", trimmed)
		},
	}, {
		name:      "trim/leaves-nothing",
		rule:      "When a lineage's last record is trimmed, its lease and note go too.",
		retention: dlq.Retention{MaxLen: maxLen},
		run: func(f *fixture) {
			held, released := f.addLineage(2), f.addOne()
			f.fillState(held[0], released)
			f.add(records(2 * trimSlack))
			f.wantForgotten(held[0], released)
		},
	}, {
		name:      "trim/failed-replay",
		rule:      "The record of a failed replay trims nothing. A later Add trims its lineage's oldest records and leaves the rest whole.",
		retention: dlq.Retention{MaxLen: maxLen},
		run: func(f *fixture) {
			root := f.addOne()
			f.hold("ada", long, root)
			f.change("ada", dlq.Change{Lineage: root, For: long, Note: []byte("note")})
			ids := append([]dlq.ID{root}, f.addReplays("ada", slices.Repeat([]dlq.ID{root}, maxLen+trimSlack+20)...)...)
			f.wantLog("after failed replays", ids...)
			left := f.wantTrimmed(append(ids, f.addOne()))
			left = left[:len(left)-1]
			got := f.entry(left[0])
			f.wantIDs("Members after trimming", got.Members, left...)
			f.wantBytes("Note after trimming", got.Note, []byte("note"))
			f.wantBusy("after its first record was trimmed", left[0])
		},
	}}
}

// overflow makes an Add of which only the first fit records have room.
func (f *fixture) overflow(req dlq.AddRequest, fit int) []dlq.ID {
	ids, err := f.store.Add(f.ctx, req)
	f.wantError("Add past capacity", err, dlq.ErrOverflow)
	f.require(strings.Contains(err.Error(), "capacity"), "the error %q does not name the setting, as Retention.Full does", err)
	f.require(len(ids) == fit, "Add returned %d ids with room for %d", len(ids), fit)
	return ids
}

// wantTrimmed checks a sink that was given these records, and returns those it has left.
func (f *fixture) wantTrimmed(added []dlq.ID) []dlq.ID {
	stat := f.stat()
	f.require(stat.Count >= maxLen && stat.Count <= maxLen+trimSlack, "Count is %d after %d records, with MaxLen %d", stat.Count, len(added), maxLen)
	f.require(stat.Count+stat.Trimmed == int64(len(added)), "Count is %d and Trimmed is %d after %d records", stat.Count, stat.Trimmed, len(added))
	f.wantLog("after trimming", added[stat.Trimmed:]...)
	return added[stat.Trimmed:]
}
