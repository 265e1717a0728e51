package conformance

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/dlq"
)

const workers = 8

func holderName(worker int) string { return fmt.Sprint("holder", worker) }

func raceCases() []testCase {
	return []testCase{{
		name: "race/visible-in-order",
		rule: "Records become visible in id order, so a reader that follows concurrent writers by id misses none.",
		run: func(f *fixture) {
			added := make([][]dlq.ID, workers)
			var seen []dlq.ID
			var finished atomic.Int64
			f.together(workers+1, func(f *fixture, worker int) {
				if worker < workers {
					defer finished.Add(1)
					for round := range 10 {
						added[worker] = append(added[worker], f.add(records(1+(worker+round)%4))...)
					}
					return
				}
				var req dlq.ScanRequest
				for last := false; !last; time.Sleep(brief / 10) {
					last = finished.Load() == workers
					for _, r := range f.scan(req) {
						seen, req.After = append(seen, r.ID), r.ID
					}
				}
			})
			all := sorted(slices.Concat(added...))
			f.wantLog("after concurrent Adds", all...)
			f.wantIDs("what the reader saw", seen, all...)
		},
	}, {
		name:      "race/capacity",
		rule:      "Concurrent Adds fill a sink exactly to its capacity.",
		retention: dlq.Retention{Capacity: 25},
		run: func(f *fixture) {
			added := make([][]dlq.ID, workers)
			f.together(workers, func(f *fixture, worker int) {
				for range 3 {
					ids, err := f.store.Add(f.ctx, f.request(records(2)))
					f.require(err == nil || errors.Is(err, dlq.ErrOverflow), "Add failed: %w", err)
					added[worker] = append(added[worker], ids...)
				}
			})
			all := sorted(slices.Concat(added...))
			f.require(len(all) == 25, "%d records were accepted with a capacity of 25", len(all))
			f.wantLog("at capacity", all...)
		},
	}, {
		name: "race/lease",
		rule: "Of holders that ask at once for the same free or run-out lineages, in any order, one gets them all.",
		run: func(f *fixture) {
			const groups, size = 10, 4
			ids := f.add(records(groups * size))
			f.lease("gone", brief, ids[:len(ids)/2]...)
			f.awaitExpiry()
			var winners [groups]atomic.Int64
			f.together(workers, func(f *fixture, worker int) {
				for i := range groups {
					group := ids[i*size : (i+1)*size]
					if worker%4 < 2 {
						group = reversed(group)
					}
					grants := f.lease(holderName(worker), long, group...)
					won := slices.DeleteFunc(grants, func(g dlq.Grant) bool { return g.Busy })
					f.require(len(won)%size == 0, "one call got %d of %d lineages, so it was not atomic", len(won), size)
					winners[i].Add(int64(len(won) / size))
				}
			})
			for i := range winners {
				f.require(winners[i].Load() == 1, "%d holders got the lease of %v", winners[i].Load(), ids[i*size])
			}
		},
	}, {
		name: "race/remove",
		rule: "A lineage that is removed while its holder adds to it stays removed, and concurrent Removes count each record once.",
		run: func(f *fixture) {
			kept, ids := f.addOne(), f.add(records(15))
			f.lease("ada", long, ids...)
			f.together(4, func(f *fixture, worker int) {
				for _, id := range ids {
					if worker < 2 {
						f.addReplays("ada", id)
					} else {
						f.removeLineages(id)
					}
				}
			})
			f.wantLog("after every other lineage was removed", kept)
		},
	}}
}
