package conformance

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/outbox"
)

const (
	racers     = 4
	raceRounds = 15
)

func outboxRaceCases() []outboxCase {
	return []outboxCase{{
		name: "race/visible-in-order",
		rule: "A sink's rows become visible in the order of their Seq, and a Put's all at once, so a reader that follows a cursor misses none.",
		run: func(f *outboxFixture) {
			const size = 3
			var seen []outbox.Row
			r := freshRange("", 0)
			f.whileWriting(func(f *outboxFixture, writer, _ int) {
				rows := append(f.rows(size), f.on("mail").row())
				if writer%2 == 0 {
					slices.Reverse(rows)
				}
				f.put(rows...)
			}, func(f *outboxFixture) {
				rows := f.read(r).Rows
				f.require(len(rows)%size == 0, "a reader saw part of a Put")
				if seen = append(seen, rows...); len(rows) > 0 {
					r.After = rows[len(rows)-1].Position()
				}
			})
			f.wantSeqs("what the reader saw", seen, f.scan(outbox.ScanRequest{Sink: f.sink})...)
			f.wantCounts("after the race", map[string]int64{f.sink: size * racers * raceRounds, "mail": racers * raceRounds})
		},
	}, {
		name: "race/noticed",
		rule: "A watcher is told of every concurrent Put, and by then the message can be read.",
		run: func(f *outboxFixture) {
			cursor, read := f.cursor(), map[outbox.Lane]bool{}
			f.whileWriting(func(f *outboxFixture, writer, round int) {
				f.on(fmt.Sprint("sink", writer/2)).putOne(ofTenant(fmt.Sprint(writer, "-", round)))
			}, func(f *outboxFixture) {
				lanes, next, missed := f.notices(cursor)
				f.require(!missed, "Missed is set for a watcher that keeps up")
				for lane := range lanes {
					if len(f.on(lane.Sink).read(freshRange(lane.Tenant, lane.Part)).Rows) > 0 {
						read[lane] = true
					}
				}
				cursor = next
			})
			f.require(len(read) == racers*raceRounds, "the watcher found %d of %d messages", len(read), racers*raceRounds)
		},
	}, {
		name: "race/put-and-remove",
		rule: "A Put that races the Remove of its key's last row is never stranded behind: the row is fresh, or else the Remove says that it Advanced.",
		run: func(f *outboxFixture) {
			key, handles := withKey("k"), []*outboxFixture{f, f.second()}
			last := f.putOne(key)
			for range 3 * raceRounds {
				var next outbox.Row
				var advanced bool
				f.inParallel(handles, func(f *outboxFixture, worker int) {
					if worker == 0 {
						next = f.putOne(key)
					} else {
						advanced = f.remove(last)[0].Advanced
					}
				})
				queued := f.queued()
				f.wantSeqs("the queues after the race", queued, next)
				f.require(advanced || queued[0].Due == 0, "a row came to the front, but Advanced is not set")
				last = next
			}
		},
	}, {
		name: "race/one-key",
		rule: "Of concurrent Puts to one key, just the row with the lowest Seq is in a queue. Concurrent Removes leave the first that remains there.",
		run: func(f *outboxFixture) {
			handles := slices.Repeat([]*outboxFixture{f, f.second()}, racers/2)
			for round := range raceRounds / 2 {
				f.inParallel(handles, func(f *outboxFixture, _ int) { f.putOne(withKey(fmt.Sprint(round))) })
				rows := f.scan(outbox.ScanRequest{Sink: f.sink})
				f.require(len(rows) == racers, "there are %d rows, want %d", len(rows), racers)
				f.wantQueued("after concurrent Puts", rows[0])
				f.inParallel(handles[1:], func(f *outboxFixture, worker int) { f.remove(rows[worker]) })
				f.wantQueued("after concurrent Removes", rows[racers-1])
				f.remove(rows[racers-1])
			}
			f.wantSinks("after the races")
			f.wantLanes("after the races")
		},
	}, {
		name: "race/unique",
		rule: "Of rows with one unique id that are put at once, exactly one is stored.",
		run: func(f *outboxFixture) {
			f.together(racers, func(f *outboxFixture, worker int) {
				for round := range byte(raceRounds) {
					rows := []outbox.NewRow{f.row(uniqueUntil(2*round, lastTime)), f.row(uniqueUntil(2*round+1, lastTime))}
					if worker%2 == 0 {
						slices.Reverse(rows)
					}
					f.submit(f.request(rows...))
				}
			})
			f.wantCounts("after the race", map[string]int64{f.sink: 2 * raceRounds})
		},
	}, {
		name: "race/repeat",
		rule: "A Put that races its own repeat is stored once, and both get the same results.",
		run: func(f *outboxFixture) {
			handles, req := []*outboxFixture{f, f.second()}, f.request(f.rows(2)...)
			for range raceRounds {
				var results [2][]outbox.PutResult
				f.inParallel(handles, func(f *outboxFixture, worker int) { results[worker] = f.submit(req) })
				f.require(slices.Equal(results[0], results[1]), "a Put returned %v, and its repeat %v", results[0], results[1])
				req.Key.N++
			}
			f.wantCounts("after the race", map[string]int64{f.sink: 2 * raceRounds})
		},
	}, {
		name: "race/room",
		rule: "Concurrent Puts fill a sink exactly to its Room.",
		run: func(f *outboxFixture) {
			f.together(racers, func(f *outboxFixture, _ int) {
				for range 5 {
					req := f.request(f.rows(2)...)
					req.Room = outbox.Room{Sink: 13, Crowded: 13, Tenant: 13}
					f.submit(req)
				}
			})
			f.wantCounts("after the race", map[string]int64{f.sink: 13})
		},
	}, {
		name: "race/remove",
		rule: "Of concurrent Removes of a row, one finds it, and only that one adds its receipts.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(raceRounds + 1)...)
			var found atomic.Int64
			f.together(racers, func(f *outboxFixture, _ int) {
				for _, r := range rows[1:] {
					if f.settle(outbox.SettleRequest{Changes: removals(r), Receipts: batchOf("keys", 1)})[0].Found {
						found.Add(1)
					}
				}
			})
			batches := len(f.history(outbox.HistoryRequest{}))
			f.require(found.Load() == raceRounds && batches == raceRounds, "%d rows were found %d times, and left %d batches", raceRounds, found.Load(), batches)
			f.wantLanes("after the race", laneStats(rows[0], 1))
		},
	}, {
		name: "race/compare-and-set",
		rule: "Of concurrent writes with the same Version, one succeeds, so no update is lost.",
		run: func(f *outboxFixture) {
			const each = 5
			f.together(racers, func(f *outboxFixture, _ int) {
				for done := 0; done < each; {
					e := f.entries()["counter"]
					n, _ := strconv.Atoi(string(e.Value)) // zero if it does not exist
					if f.write(setEntry("counter", strconv.Itoa(n+1), e.Version))[0] > 0 {
						done++
					}
				}
			})
			got := string(f.entries()["counter"].Value)
			f.require(got == strconv.Itoa(racers*each), "after %d increments the counter is %s", racers*each, got)
		},
	}, {
		name: "race/versions",
		rule: "Entries become visible in the order of their Version, so a reader that follows Since misses none.",
		run: func(f *outboxFixture) {
			var since int64
			seen := 0
			f.whileWriting(func(f *outboxFixture, writer, round int) {
				w := setEntry(fmt.Sprint(writer, "-", round), "", 0)
				w.Volatile = writer == 0
				f.write(w)
			}, func(f *outboxFixture) {
				entries, version := f.entriesSince(since)
				seen, since = seen+len(entries), version
			})
			f.require(seen == racers*raceRounds, "the reader saw %d of %d entries", seen, racers*raceRounds)
		},
	}}
}

// inParallel runs one worker on each handle at once.
func (f *outboxFixture) inParallel(handles []*outboxFixture, work func(f *outboxFixture, worker int)) {
	f.concurrently(f.ctx, len(handles), func(_ context.Context, worker int) { work(handles[worker], worker) })
}

// whileWriting has each racer write once in each round. It keeps calling read
// meanwhile, and once more after the last write.
func (f *outboxFixture) whileWriting(write func(f *outboxFixture, writer, round int), read func(*outboxFixture)) {
	var finished atomic.Int64
	f.together(racers+1, func(f *outboxFixture, worker int) {
		if worker < racers {
			defer finished.Add(1)
			for round := range raceRounds {
				write(f, worker, round)
			}
			return
		}
		for last := false; !last; time.Sleep(brief / 10) {
			last = finished.Load() == racers
			read(f)
		}
	})
}
