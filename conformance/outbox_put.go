package conformance

import (
	"math"
	"slices"
	"strings"

	"github.com/parsec/parsec/outbox"
)

func outboxPutCases() []outboxCase {
	const stored, duplicate, sinkFull, tenantFull = outbox.Stored, outbox.Duplicate, outbox.SinkFull, outbox.TenantFull
	return []outboxCase{{
		name: "put/exact",
		rule: "Every field of a row comes back as it was put, from Read and from Scan.",
		run: func(f *outboxFixture) {
			for _, want := range f.put(f.extremeRows()...) {
				f.wantRow("from Scan", f.get(want), want)
				r := freshRange(want.Tenant, want.Part)
				r.Timed = want.Due != 0
				got := f.at(lastTime).read(r).Rows
				f.wantSeqs("Read", got, want)
				f.wantRow("from Read", got[0], want)
			}
		},
	}, {
		name: "put/seq",
		rule: "Seq is unique across sinks and never reused. Within a sink it grows, and within a Put it follows the order given.",
		run: func(f *outboxFixture) {
			seen, last := map[int64]bool{}, map[string]int64{}
			for _, size := range []int{1, outbox.MaxBatch, 3} {
				rows := f.rows(size)
				for i := range rows {
					rows[i].Sink, rows[i].Part = []string{"orders", "Orders", "mail"}[i%3], uint8(i%outbox.Parts)
				}
				bySink := map[string][]outbox.Row{}
				for _, r := range f.put(rows...) {
					f.require(!seen[r.Seq], "the Seq %d was given twice", r.Seq)
					f.require(r.Seq > last[r.Sink], "the Seq %d came after %d", r.Seq, last[r.Sink])
					seen[r.Seq], last[r.Sink], bySink[r.Sink] = true, r.Seq, append(bySink[r.Sink], r)
				}
				for sink, rows := range bySink {
					f.on(sink).wantStored("after a Put to several sinks", rows...)
					f.on(sink).remove(rows...)
				}
			}
		},
	}, {
		name: "put/tenants-apart",
		rule: "A tenant is any bytes, and two that differ share nothing.",
		run: func(f *outboxFixture) {
			tenants := append([]string{""}, awkwardTexts()...)
			rows := f.put(mapped(tenants, func(tenant string) outbox.NewRow { return f.row(ofTenant(tenant), withKey("same")) })...)
			results := f.readUpTo(noBound, mapped(tenants, func(tenant string) outbox.Range { return freshRange(tenant, 0) })...)
			for i, r := range rows {
				f.wantRange("Read of one tenant", results[i], nil, r)
				f.wantRow("from Read", results[i].Rows[0], r)
				f.wantSeqs("Scan of one tenant", f.scan(outbox.ScanRequest{Sink: f.sink, Tenant: &r.Tenant}), r)
			}
			f.wantLanes("of awkward tenants", mapped(rows, func(r outbox.Row) outbox.LaneStats { return laneStats(r, 1) })...)
		},
	}, {
		name: "key/repeat",
		rule: "A Put that repeats a writer's last N writes nothing and returns the same results, on any handle, whatever has happened since.",
		run: func(f *outboxFixture) {
			until := uniqueUntil(1, f.now.Add(long))
			req := f.request(f.row(until), f.row(until), f.on("mail").row(), f.row(), f.row(), f.row(forced))
			req.Key, req.Room = outbox.Key{Writer: strings.Repeat("W", 64), N: 7}, outbox.Room{Sink: 2, Crowded: 2, Tenant: 2}
			first := f.submit(req)
			rows := f.scan(outbox.ScanRequest{Sink: f.sink})
			f.require(slices.Equal(f.second().submit(req), first), "the repeat returned other results than %v", first)
			f.wantStored("after the repeat", rows...)
			f.remove(rows...)
			f.require(slices.Equal(f.submit(req), first), "the repeat, after its rows had gone, returned other results than %v", first)
			f.wantStored("after a late repeat")
		},
	}, {
		name: "key/repeat-refused",
		rule: "A repeat returns the same results even if the first Put stored nothing.",
		run: func(f *outboxFixture) {
			inTheWay, req := f.putOne(), f.request(f.row())
			req.Room = outbox.Room{Sink: 1, Crowded: 1, Tenant: 1}
			f.require(f.submit(req)[0].Outcome == sinkFull, "a full sink did not refuse a row")
			f.remove(inTheWay)
			f.require(f.submit(req)[0].Outcome == sinkFull, "the repeat of a refused Put had another outcome")
			f.wantStored("after the repeat")
		},
	}, {
		name: "key/straggler",
		rule: "A writer's numbers may have gaps. A Put with a lower N than its last writes nothing and fails, whatever its sinks. Other writers are not affected.",
		run: func(f *outboxFixture) {
			req := f.request(f.row())
			for _, n := range []int64{1, 9, 10} {
				req.Key.N = n
				f.submit(req)
			}
			req.Key.N, req.Rows = 9, f.on("mail").rows(1)
			_, err := f.store.Put(f.ctx, req)
			f.require(err != nil, "a Put with N 9 succeeded after one with 10")
			f.on("mail").wantStored("after a straggler")
			req.Key.Writer = strings.ToUpper(req.Key.Writer)
			f.submit(req)
			f.wantCounts("after two writers", map[string]int64{"orders": 3, "mail": 1})
		},
	}, {
		name: "unique/duplicate",
		rule: "A row is a Duplicate if one with its Unique was stored, even in the same Put, and whether or not that row remains. A zero UniqueUntil is exempt.",
		run: func(f *outboxFixture) {
			one, two := uniqueUntil(1, f.now.Add(long)), uniqueUntil(2, f.now.Add(long))
			f.wantOutcomes("in one Put", outbox.Room{}, []outbox.NewRow{f.row(one), f.row(two), f.row(one)}, stored, stored, duplicate)
			f.wantCounts("after a duplicate", map[string]int64{f.sink: 2})
			f.remove(f.queued()...)
			f.sync(outbox.SyncRequest{})
			f.second().wantOutcomes("after the rows had gone", outbox.Room{},
				[]outbox.NewRow{f.row(one), f.row(two, forced), f.row(uniqueUntil(1, 0)), f.row(uniqueUntil(3, 0)), f.row(uniqueUntil(3, lastTime))},
				duplicate, duplicate, stored, stored, stored)
		},
	}, {
		name: "unique/runs-out",
		rule: "A unique id counts while the stored row's UniqueUntil is after the caller's Now. A duplicate does not prolong it.",
		run: func(f *outboxFixture) {
			until := f.now.Add(long)
			f.putOne(uniqueUntil(1, until))
			again := []outbox.NewRow{f.row(uniqueUntil(1, until.Add(long)))}
			f.at(until-1).wantOutcomes("just before it runs out", outbox.Room{}, again, duplicate)
			f.at(until).wantOutcomes("as it runs out", outbox.Room{}, again, stored)
			f.at(until + 1).putOne()
			f.at(until+2).wantOutcomes("after it was stored again", outbox.Room{}, again, duplicate)
		},
	}, {
		name: "room/sink",
		rule: "A sink with Room.Sink messages takes no more, but for forced rows and holds, which are not messages. Rows are judged one by one, and sinks apart.",
		run: func(f *outboxFixture) {
			room := outbox.Room{Sink: 3, Crowded: 3, Tenant: 3}
			first := f.put(f.row(withKey("k"), asHold), f.row(withKey("k")))
			f.wantOutcomes("up to the bound", room,
				[]outbox.NewRow{f.row(withKey("j"), asHold), f.row(forced), f.row(dueAt(lastTime)), f.row(), f.on("mail").row(), f.row(withKey("i"), asHold)},
				stored, stored, stored, sinkFull, stored, stored)
			f.wantOutcomes("past the bound", room, []outbox.NewRow{f.row(ofTenant("a")), f.row(forced)}, sinkFull, stored)
			f.remove(first[1], f.queued()[0])
			f.wantOutcomes("after two removals", room, f.rows(2), stored, sinkFull)
			f.wantOutcomes("with no bound", outbox.Room{}, f.rows(2, ofTenant("a")), stored, stored)
			f.wantCounts("in the end", map[string]int64{f.sink: 5, "mail": 1})
		},
	}, {
		name: "room/tenant",
		rule: "Once a sink has Room.Crowded messages, it takes none for a tenant with Room.Tenant or more in all its lanes. The empty tenant is exempt.",
		run: func(f *outboxFixture) {
			room := outbox.Room{Sink: 100, Crowded: 3, Tenant: 2}
			f.put(f.row(inLane("big", 1)), f.row(ofTenant("small"), withKey("k"), asHold), f.on("mail").row(ofTenant("small")))
			f.wantOutcomes("as the sink gets crowded", room,
				[]outbox.NewRow{f.row(inLane("big", 2)), f.row(inLane("big", 3)), f.row(ofTenant("big")), f.row(ofTenant("small"))},
				stored, stored, tenantFull, stored)
			f.wantOutcomes("in a crowded sink", room,
				append(f.rows(3), f.row(inLane("small", 1)), f.row(inLane("small", 2)), f.row(ofTenant("big"), forced), f.row(ofTenant("big"), withKey("k"), asHold)),
				stored, stored, stored, stored, tenantFull, stored, stored)
		},
	}, {
		name: "room/unique",
		rule: "A duplicate is Duplicate even if the sink is full, and takes no room. A row that was refused does not use up its unique id.",
		run: func(f *outboxFixture) {
			room := outbox.Room{Sink: 2, Crowded: 2, Tenant: 2}
			one, two := uniqueUntil(1, f.now.Add(long)), uniqueUntil(2, f.now.Add(long))
			f.wantOutcomes("as the sink fills", room, []outbox.NewRow{f.row(one), f.row(one), f.row(), f.row(one), f.row(two), f.row(two)},
				stored, duplicate, stored, duplicate, sinkFull, sinkFull)
			f.wantOutcomes("with room again", outbox.Room{}, f.rows(1, two), stored)
		},
	}}
}

// extremeRows returns messages with the extreme values of each field, each in a queue of its own.
func (f *outboxFixture) extremeRows() []outbox.NewRow {
	row := func(r outbox.Row) outbox.NewRow {
		r.Sink = f.sink
		return outbox.NewRow{Row: r}
	}
	text := string(variedBytes(256))
	return []outbox.NewRow{
		row(outbox.Row{}),
		row(outbox.Row{Lane: outbox.Lane{Part: 1}, IDHash: math.MinInt64, Accepted: 1, Due: 1, Data: []byte{0}, Note: []byte{0}}),
		row(outbox.Row{Lane: outbox.Lane{Tenant: text, Part: outbox.Parts - 1}, OrderKey: text, Rank: outbox.Replay, IDHash: math.MaxInt64,
			Accepted: lastTime, Due: lastTime, Data: variedBytes(1<<20 + 1), Note: variedBytes(256 << 10)}),
		row(outbox.Row{Lane: outbox.Lane{Tenant: "é"}, OrderKey: "\x00", IDHash: -1, Accepted: lastTime - 1, Due: lastTime - 1, Data: variedBytes(300), Note: []byte("note")}),
	}
}
