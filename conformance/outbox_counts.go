package conformance

import (
	"maps"
	"slices"

	"github.com/parsec/parsec/outbox"
)

func outboxCountCases() []outboxCase {
	return []outboxCase{{
		name: "lanes/counts",
		rule: "Lanes counts every message of a lane, but no hold, and gives the Accepted of the one with the lowest Seq. A lane with no message is not listed.",
		run: func(f *outboxFixture) {
			f.wantLanes("of an empty store")
			f.put(f.row(withKey("k"), asHold), f.row(ofTenant("held"), withKey("k"), asHold), f.on("mail").row())
			rows := f.put(f.row(withKey("k")), f.row(dueAt(lastTime)), f.row(), f.row(dueAt(1)), f.row(withKey("j")))
			for i, r := range rows[:4] {
				f.wantLanes("as a lane drains", laneStats(r, int64(len(rows)-i)))
				f.remove(r)
			}
			f.change(changeOf(rows[4], outbox.MakeHold))
			f.wantLanes("with only holds left")
		},
	}, {
		name: "lanes/pages",
		rule: "Lanes are in the bytewise order of tenants, and then of parts. From is the first tenant that may be returned, and Limit counts tenants, whose lanes are never split.",
		run: func(f *outboxFixture) {
			rows := f.put(f.row(inLane("b", 3)), f.row(inLane("b", 0)), f.row(inLane("B", 2)), f.row(inLane("b", 1)), f.row(inLane("", 1)), f.row(inLane("b\x00", 0)))
			want := mapped([]int{4, 2, 1, 3, 0, 5}, func(i int) outbox.LaneStats { return laneStats(rows[i], 1) })
			for _, page := range []struct {
				from        string
				limit, i, j int
			}{{"", 1, 0, 1}, {"", 3, 0, 5}, {"B", 1, 1, 2}, {"C", 1, 2, 5}, {"b", 5, 2, 6}, {"b\x00", 5, 5, 6}, {"c", 1, 6, 6}} {
				got, more := f.lanes(page.from, page.limit)
				f.require(slices.Equal(got, want[page.i:page.j]), "from %q with the limit %d, Lanes returned %+v, want %+v", page.from, page.limit, got, want[page.i:page.j])
				f.require(more == (page.j < len(want)), "from %q with the limit %d, more is %t", page.from, page.limit, more)
			}
		},
	}, {
		name: "stat/sinks",
		rule: "Stat lists each sink that has a row, by name, with its messages, its holds, and the Accepted of the message with the lowest Seq.",
		run: func(f *outboxFixture) {
			f.wantSinks("of an empty store")
			hold := f.on("Zoo").putOne(withKey("k"), asHold)
			rows := f.put(f.row(withKey("k"), asHold), f.row(inLane("z", 3), dueAt(lastTime)), f.row(withKey("k")), f.row(), f.on("orders-eu").row())
			zoo, eu := outbox.SinkStats{Name: "Zoo", Holds: 1}, outbox.SinkStats{Name: "orders-eu", Count: 1, Oldest: rows[4].Accepted}
			f.wantSinks("of three sinks", zoo, outbox.SinkStats{Name: f.sink, Count: 3, Holds: 1, Oldest: rows[1].Accepted}, eu)
			f.remove(rows[1])
			f.wantSinks("after the oldest was removed", zoo, outbox.SinkStats{Name: f.sink, Count: 2, Holds: 1, Oldest: rows[2].Accepted}, eu)
			f.remove(rows[0], rows[2], rows[3])
			f.on("Zoo").remove(hold)
			f.wantSinks("after two sinks emptied", eu)
		},
	}, {
		name:     "stat/store",
		rule:     "Stat names the store. Identity is equal exactly for stores that share their rows. Capacity is reported, and not enforced.",
		capacity: 2,
		run: func(f *outboxFixture) {
			f.put(f.rows(3)...)
			stats := f.stat()
			f.require(stats.Backend != "" && stats.Location != "" && stats.Identity != "", "Stat returned %+v", stats)
			f.require(stats.Capacity == 2, "Capacity is %d, want 2", stats.Capacity)
			f.require(f.second().stat().Identity == stats.Identity, "two handles on one storage differ in Identity")
			other := f.fresh(0)
			f.require(other.stat().Identity != stats.Identity, "two storages share the Identity %q", stats.Identity)
			other.wantSinks("of another storage")
		},
	}}
}

func laneStats(oldest outbox.Row, count int64) outbox.LaneStats {
	return outbox.LaneStats{Lane: oldest.Lane, Count: count, Oldest: oldest.Accepted}
}

func (f *outboxFixture) lanes(from string, limit int) ([]outbox.LaneStats, bool) {
	lanes, more, err := f.store.Lanes(f.ctx, outbox.LanesRequest{Sink: f.sink, From: from, Limit: limit})
	f.ok("Lanes", err)
	return lanes, more
}

func (f *outboxFixture) wantLanes(what string, want ...outbox.LaneStats) {
	got, more := f.lanes("", outbox.MaxBatch)
	f.require(slices.Equal(got, want) && !more, "Lanes %s: got %+v and more %t, want %+v", what, got, more, want)
}

func (f *outboxFixture) wantSinks(what string, want ...outbox.SinkStats) {
	got := f.stat().Sinks
	f.require(slices.Equal(got, want), "Stat %s: got %+v, want %+v", what, got, want)
}

// wantCounts checks the number of messages in each sink.
func (f *outboxFixture) wantCounts(what string, want map[string]int64) {
	got := map[string]int64{}
	for _, s := range f.stat().Sinks {
		got[s.Name] = s.Count
	}
	f.require(maps.Equal(got, want), "the counts %s are %v, want %v", what, got, want)
}
