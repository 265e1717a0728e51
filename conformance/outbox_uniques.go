package conformance

import (
	"maps"

	"github.com/parsec/parsec/outbox"
)

func outboxUniquesCases() []outboxCase {
	return []outboxCase{{
		name: "uniques/pages",
		rule: "Uniques reads every id that Put or Add has stored, with its exact time, in pages.",
		run: func(f *outboxFixture) {
			f.require(len(f.uniques(1)) == 0, "an empty store has unique ids")
			until := f.now.Add(long)
			row := f.row(uniqueUntil(1, until))
			f.remove(f.put(row)...)
			want := map[[16]byte]outbox.Time{row.Unique: until}
			added := []outbox.Unique{{ID: [16]byte{}, Until: until - until%1e6}, {ID: [16]byte(variedBytes(256)[240:]), Until: lastTime - 1}}
			for n := len(added); n < outbox.MaxBatch; n++ {
				added = append(added, outbox.Unique{ID: [16]byte{byte(n), byte(n >> 8)}, Until: until + outbox.Time(n%3)})
			}
			f.addUniques(added...)
			for _, u := range added {
				want[u.ID] = u.Until
			}
			for _, limit := range []int{77, outbox.MaxBatch} {
				got := f.second().uniques(limit)
				f.require(maps.Equal(got, want), "pages of %d gave %d ids, want %d with the times that they were given", limit, len(got), len(want))
			}
		},
	}, {
		name: "uniques/add",
		rule: "An id from Uniques' Add makes a row a Duplicate until it runs out. One that is already known keeps the later time.",
		run: func(f *outboxFixture) {
			early, late := f.now.Add(long), f.now.Add(2*long)
			f.put(f.row(uniqueUntil(1, early)), f.row(uniqueUntil(2, late)))
			rows := []outbox.NewRow{f.row(uniqueUntil(1, lastTime)), f.row(uniqueUntil(2, lastTime)), f.row(uniqueUntil(3, lastTime))}
			f.addUniques(outbox.Unique{ID: rows[0].Unique, Until: late}, outbox.Unique{ID: rows[1].Unique, Until: early}, outbox.Unique{ID: rows[2].Unique, Until: late})
			f.wantCounts("after Add", map[string]int64{f.sink: 2})
			f.reopen()
			f.at(late-1).wantOutcomes("just before they run out", outbox.Room{}, rows, outbox.Duplicate, outbox.Duplicate, outbox.Duplicate)
			f.at(late).wantOutcomes("as they run out", outbox.Room{}, rows, outbox.Stored, outbox.Stored, outbox.Stored)
		},
	}}
}

func (f *outboxFixture) addUniques(ids ...outbox.Unique) {
	_, _, err := f.store.Uniques(f.ctx, outbox.UniquesRequest{Add: ids, Now: f.now})
	f.ok("Uniques with Add", err)
}

// uniques pages through all the unique ids.
func (f *outboxFixture) uniques(limit int) map[[16]byte]outbox.Time {
	all := map[[16]byte]outbox.Time{}
	for req := (outbox.UniquesRequest{Now: f.now, Limit: limit}); ; {
		page, next, err := f.store.Uniques(f.ctx, req)
		f.ok("Uniques", err)
		for _, u := range page {
			all[u.ID] = u.Until
		}
		if req.Cursor = next; next == "" {
			return all
		}
	}
}
