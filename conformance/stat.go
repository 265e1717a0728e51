package conformance

import (
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

func statCases() []testCase {
	return []testCase{{
		name:      "stat/store",
		rule:      "Stat gives the backend, location and retention. Identity is equal exactly when two stores share their records.",
		retention: dlq.Retention{Capacity: 7},
		run: func(f *fixture) {
			identity := f.stats("").Identity
			f.addOne()
			for _, sink := range []string{"", f.sink, "unused"} {
				got := f.stats(sink)
				f.require(got.Backend != "" && got.Location != "", "Stat(%q) has Backend %q and Location %q", sink, got.Backend, got.Location)
				f.require(got.Retention == dlq.Retention{Capacity: 7}, "Stat(%q) has Retention %+v, want a Capacity of 7", sink, got.Retention)
				f.require(got.Identity == identity, "Identity changed from %q to %q", identity, got.Identity)
			}
			shared := f.second().stats("").Identity
			f.require(shared == identity, "two handles on one storage have the identities %q and %q", identity, shared)
			other := f.fresh(dlq.Retention{MaxLen: 9})
			other.wantLog("of separate storage")
			got := other.stats("")
			f.require(got.Identity != identity, "separate stores share the Identity %q", identity)
			f.require(got.Retention == dlq.Retention{MaxLen: 9}, "Retention is %+v, want a MaxLen of 9", got.Retention)
		},
	}, {
		name: "stat/sinks",
		rule: `Stat of "" lists every sink that has ever had a record, sorted by name, byte by byte.`,
		run: func(f *fixture) {
			f.require(len(f.stats("").Sinks) == 0, "an empty store lists sinks")
			names := awkwardSinks()
			for i, name := range names {
				sink := f.on(name)
				sink.remove(sink.add(records(i + 1))[0])
			}
			sinks := f.stats("").Sinks
			got, want := mapped(sinks, func(s dlq.SinkStats) string { return s.Name }), slices.Sorted(slices.Values(names))
			f.require(slices.Equal(got, want), "Stat lists %q, want %q", got, want)
			for _, s := range sinks {
				count := slices.Index(names, s.Name)
				f.require(s.Count == int64(count) && s.Oldest.IsZero() == (count == 0), "Stat lists %+v, want a Count of %d", s, count)
			}
		},
	}, {
		name: "stat/oldest",
		rule: "Oldest is the At of the record with the lowest id, not the earliest At, and zero if there is none.",
		run: func(f *fixture) {
			batch := records(3)
			batch[1].At = time.Unix(0, 0).UTC()
			batch[2].At = batch[0].At.Add(time.Hour)
			for i, id := range f.add(batch) {
				got := f.stat().Oldest
				f.require(got.Equal(batch[i].At), "Oldest is %v, want %v", got, batch[i].At)
				f.remove(id)
			}
			got := f.stat().Oldest
			f.require(got.IsZero(), "Oldest is %v in an empty sink", got)
		},
	}, {
		name:      "stat/hourly",
		rule:      "Hourly counts each record that was added, once, by the hour of its At, whether or not it remains.",
		retention: dlq.Retention{Capacity: 6},
		run: func(f *fixture) {
			batch, want := records(7), map[int64]int64{}
			for i, hoursAgo := range []int{0, 0, 1, 23, 24, 24} {
				batch[i].At = batch[i].At.Add(-time.Duration(hoursAgo) * time.Hour)
				want[hourOf(batch[i].At)]++
			}
			req := f.request(batch)
			ids := f.overflow(req, 6)
			f.overflow(req, 6)
			f.hold("ada", long, ids[0])
			replays := f.addReplays("ada", ids[0], ids[1])
			want[hourOf(f.entry(replays[0]).At)]++
			f.remove(ids...)
			all := f.stats("").Sinks
			f.require(len(all) == 1, "Stat lists %d sinks, want 1", len(all))
			for _, got := range []dlq.SinkStats{f.stat(), all[0]} {
				now := hourOf(time.Now())
				for hour := now - 24; hour <= now; hour++ {
					f.require(got.Hourly[hour] == want[hour], "Hourly has %d for %d hours ago, want %d", got.Hourly[hour], now-hour, want[hour])
				}
			}
		},
	}, {
		name: "stat/hours-bounded",
		rule: "Hours outside the last day do not pile up in Hourly, nor push out those within it.",
		run: func(f *fixture) {
			batch := records(401)
			now := batch[0].At
			for i := range batch {
				batch[i].At = now.Add(time.Duration(i-200) * time.Hour)
			}
			f.add(batch)
			hourly := f.stat().Hourly
			f.require(len(hourly) <= 100, "Hourly has %d hours", len(hourly))
			f.require(hourly[hourOf(now)] == 1, "Hourly has %d for the present hour, want 1", hourly[hourOf(now)])
		},
	}}
}

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }
