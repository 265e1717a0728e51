package conformance

import (
	"slices"

	"github.com/parsec/parsec/outbox"
)

func outboxOrderCases() []outboxCase {
	key := withKey("k")
	return []outboxCase{{
		name: "order/one-at-a-time",
		rule: "Only a key's first row is in a queue. Removing it brings the next to the front, with its Due raised to Now, and sets Advanced.",
		run: func(f *outboxFixture) {
			rows := append(f.put(f.rows(2, key)...), f.putOne(key, dueAt(5)), f.putOne(key, dueAt(lastTime)))
			for i, want := range rows {
				if i > 0 {
					f.require(f.at(f.now + outbox.Time(i)).remove(rows[i-1])[0].Advanced, "Advanced is not set, though a message came to the front")
					want.Due = max(want.Due, f.now+outbox.Time(i))
				}
				f.wantQueued("of one key", want)
				f.wantRow("the first row", f.get(want), want)
				f.wantRow("the first row, from Read", f.queued()[0], want)
				f.wantPlace("a later row", true, false, rows[i+1:]...)
			}
			f.remove(rows[3])
			again := f.putOne(key)
			f.wantRange("a key that had emptied", f.read(freshRange("", 0)), nil, again)
		},
	}, {
		name: "order/first",
		rule: "Put sets First only for a row with a key, before which no row of that key stands.",
		run: func(f *outboxFixture) {
			f.putOne(withKey("held"), asHold)
			f.putOne(key)
			results := f.submit(f.request(f.row(withKey("new")), f.row(withKey("new")), f.row(key), f.row(withKey("held"), asReplay), f.row()))
			for i, result := range results[1:] {
				f.require(!result.First, "First is set for row %d", i+1)
			}
		},
	}, {
		name: "order/keys-apart",
		rule: "A key is a sink, a tenant and an OrderKey of any bytes. Two that differ do not wait for each other.",
		run: func(f *outboxFixture) {
			f.put(f.on("mail").row(withKey("a")), f.row(ofTenant("a"), withKey("b")), f.row(ofTenant("a"), withKey("a")))
			oneOfEach := func() []outbox.Row {
				return f.put(mapped(awkwardTexts(), func(text string) outbox.NewRow { return f.row(withKey(text)) })...)
			}
			first, second := oneOfEach(), oneOfEach()
			f.wantQueued("of awkward keys", first...)
			for i, result := range f.remove(first...) {
				f.require(result.Advanced, "Advanced is not set for the key %.20q", first[i].OrderKey)
			}
			f.wantQueued("after each key advanced", second...)
		},
	}, {
		name: "order/remove-behind",
		rule: "Removing a row that is behind leaves the first as it is. Removing several of a key at once, in any order, brings the first that remains to the front.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(9, key)...)
			f.remove(rows[1])
			f.wantRow("the first row", f.get(rows[0]), rows[0])
			for _, step := range []struct {
				removed []outbox.Row
				first   outbox.Row
			}{{[]outbox.Row{rows[0], rows[2], rows[5]}, rows[3]}, {[]outbox.Row{rows[6], rows[4], rows[3]}, rows[7]}} {
				advanced := slices.ContainsFunc(f.remove(step.removed...), func(r outbox.ChangeResult) bool { return r.Advanced })
				f.require(advanced, "Advanced is set on no change, though a message came to the front")
				f.wantQueued("after several removals", step.first)
			}
			f.remove(rows[7], rows[8])
			f.wantQueued("after all were removed")
		},
	}, {
		name: "order/postpone",
		rule: "A first row that is postponed stays first. A row that is postponed while behind stays behind, and keeps that Due.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(2, key)...)
			f.change(postponement(rows[0], lastTime), postponement(rows[1], f.now+5))
			f.wantQueued("after Postpone", rows[0])
			f.remove(rows[0])
			rows[1].Due = f.now + 5
			f.wantRange("after the first was removed", f.read(timedRange("", 0)), &rows[1])
		},
	}, {
		name: "order/rank",
		rule: "A key's rows stand by Rank, and then by Seq. A row that is displaced from the front leaves its queue and keeps its Due.",
		run: func(f *outboxFixture) {
			old := f.putOne(key, dueAt(lastTime))
			rows := f.put(f.row(key), f.row(key, asReplay), f.row(key, asReplay))
			f.wantQueued("after two replays", rows[1])
			old.Behind = true
			f.wantRow("the displaced row", f.get(old), old)
			line := []outbox.Row{rows[1], rows[2], old, rows[0]}
			for i, r := range line {
				f.wantQueued("as the key drains", r)
				f.wantPlace("a later row", true, false, line[i+1:]...)
				f.remove(r)
			}
			rows = f.put(f.row(key), f.row(key, asReplay))
			f.wantQueued("after a row was displaced within one Put", rows[1])
		},
	}, {
		name: "hold/make",
		rule: "MakeHold turns a row into a hold, which keeps its Seq, loses its Data, and keeps the key's messages waiting until it is removed.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(2, key)...)
			f.change(postponement(rows[0], 5))
			for range 2 {
				f.change(noted(changeOf(rows[0], outbox.MakeHold), "parked"))
			}
			hold := f.get(rows[0])
			f.require(hold.Rank == outbox.Hold && len(hold.Data) == 0 && string(hold.Note) == "parked" && !hold.Behind && hold.OrderKey == "k", "the hold is %+v", hold)
			rows = append(rows, f.putOne(key), f.putOne(key, asReplay))
			f.wantQueued("of a held key")
			f.wantPlace("a message of a held key", true, true, rows[1:]...)
			f.wantSinks("with a hold", outbox.SinkStats{Name: f.sink, Count: 3, Holds: 1, Oldest: rows[1].Accepted})

			f.change(noted(postponement(hold, 9), "late"))
			f.wantRow("a hold after Postpone", f.get(hold), hold)
			f.wantQueued("after a hold was postponed")
			f.change(noted(changeOf(hold, outbox.Annotate), "later"))
			hold.Note = []byte("later")
			f.wantRow("a hold after Annotate", f.get(hold), hold)

			f.require(f.remove(rows[0])[0].Advanced, "Advanced is not set, though removing a hold brought a message to the front")
			rows[3].Due = f.now
			f.wantRange("after the hold was removed", f.at(f.now-1).read(timedRange("", 0)), &rows[3])
			f.wantPlace("a message of a released key", true, false, rows[1], rows[2])
			f.wantSinks("after the hold was removed", outbox.SinkStats{Name: f.sink, Count: 3, Oldest: rows[1].Accepted})
		},
	}, {
		name: "hold/displaces",
		rule: "A hold that is put, or made of a row that was behind, goes before the key's messages. They wait until every hold has gone.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(2, key)...)
			hold := f.putOne(key, asHold, withNote("parked"))
			f.wantQueued("after a hold was put")
			f.wantPlace("a displaced message", true, true, rows...)
			f.remove(hold)
			f.wantQueued("after the hold was removed", rows[0])
			f.change(changeOf(rows[1], outbox.MakeHold))
			f.wantQueued("after a later row became a hold")
			second := f.putOne(key, asHold)
			f.wantPlace("a second hold", true, true, second)
			f.remove(rows[1])
			f.wantQueued("with one hold left")
			f.remove(second)
			f.wantQueued("with no hold left", rows[0])
		},
	}, {
		name: "hold/with-remove",
		rule: "A Settle that removes a key's first row and makes a hold of another leaves the key held, in either order.",
		run: func(f *outboxFixture) {
			a, b := f.put(f.rows(3, withKey("a"))...), f.put(f.rows(3, withKey("b"))...)
			f.change(changeOf(a[0], outbox.Remove), changeOf(a[1], outbox.MakeHold), changeOf(b[2], outbox.MakeHold), changeOf(b[0], outbox.Remove))
			f.wantQueued("of held keys")
			f.wantPlace("a message of a held key", true, true, a[2], b[1])
			f.remove(a[1], b[2])
			f.wantQueued("after the holds were removed", a[2], b[1])
		},
	}}
}

func (f *outboxFixture) wantPlace(what string, behind, held bool, rows ...outbox.Row) {
	for _, r := range rows {
		got := f.get(r)
		f.require(got.Behind == behind && got.Held == held, "%s has Behind %t and Held %t, want %t and %t", what, got.Behind, got.Held, behind, held)
	}
}
