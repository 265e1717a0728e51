package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

func lifecycleCases() []testCase {
	return []testCase{{
		name: "context/ended",
		rule: "A call whose context has ended changes nothing and returns the context's error.",
		run: func(f *fixture) {
			held, free := f.addOne(), f.addOne()
			f.hold("ada", long, held)
			cancelled, cancel := context.WithCancel(f.ctx)
			cancel()
			late, stop := context.WithDeadline(f.ctx, time.Now().Add(-time.Second))
			defer stop()
			for _, ctx := range []context.Context{cancelled, late} {
				for call, err := range f.callAll(ctx, held, free) {
					f.wantError(call, err, ctx.Err())
				}
			}
			f.wantLog("after calls that were cancelled", held, free)
			f.wantBusy("after a cancelled release", held)
			f.wantFree("after calls that were cancelled", free)
		},
	}, {
		name: "context/cut-short",
		rule: "An Add whose deadline passes midway may have taken effect, whole. Repeating it leaves one copy, and the store goes on working.",
		run: func(f *fixture) {
			req := f.request(records(5))
			began := time.Now()
			ids := f.submit(req)
			took := time.Since(began)
			const steps = 8
			for step := range steps {
				req.Key.Seq++
				ctx, cancel := context.WithTimeout(f.ctx, took/steps*time.Duration(step+1))
				first, err := f.store.Add(ctx, req)
				cancel()
				again := f.submit(req)
				if err == nil {
					f.wantIDs("the repeat", again, first...)
				}
				ids = append(ids, again...)
			}
			f.wantLog("after repeats", ids...)
		},
	}, {
		name: "close/later-calls",
		rule: "After Close every call fails, except Close, which does nothing.",
		run: func(f *fixture) {
			held, free := f.addOne(), f.addOne()
			f.hold("ada", long, held)
			f.ok("Close", f.store.Close())
			for call, err := range f.callAll(f.ctx, held, free) {
				f.require(err != nil, "%s succeeded after Close", call)
			}
			f.reopen()
			f.wantLog("after calls on a closed store", held, free)
		},
	}, {
		name: "reopen/records",
		rule: "Records, removals, counts and writers' keys outlast the store that wrote them, and ids go on growing.",
		run: func(f *fixture) {
			req := f.request(extremeRecords()[:3])
			ids, family, newest := f.submit(req), f.addLineage(3), f.addOne()
			f.remove(newest, family[0])
			before, hour := f.stats(""), hourOf(f.entry(family[1]).At)
			f.reopen()
			for i, id := range ids {
				f.wantRecord("Get after reopening", f.entry(id).Record, extremeRecords()[i], id)
			}
			f.wantIDs("a repeated Add after reopening", f.submit(req), ids...)
			f.wantLog("after reopening", slices.Concat(ids, family[1:])...)
			f.wantLineage(family[0], family[1:]...)
			after := f.stats("")
			f.require(after.Identity == before.Identity, "Identity changed from %q to %q", before.Identity, after.Identity)
			f.require(len(before.Sinks) == 1 && len(after.Sinks) == 1 && after.Sinks[0].Hourly[hour] == before.Sinks[0].Hourly[hour],
				"Stat changed from %+v to %+v", before.Sinks, after.Sinks)
			id := f.addOne()
			f.require(id.Compare(newest) > 0, "the id %v came after %v", id, newest)
		},
	}, {
		name: "reopen/lineages",
		rule: "Notes outlast the store that wrote them. A lineage that was free still is.",
		run: func(f *fixture) {
			ids := f.add(records(3))
			held, released, never := ids[0], ids[1], ids[2]
			f.fillState(held, released)
			f.reopen()
			f.wantBytes("a leased lineage's Note", f.entry(held).Note, []byte("note"))
			f.wantBytes("a released lineage's Note", f.entry(released).Note, []byte("note"))
			f.wantFree("after reopening", released, never)
		},
	}, {
		name:      "reopen/trimmed",
		rule:      "Trimmed counts what was ever trimmed, by this store or an earlier one.",
		retention: dlq.Retention{MaxLen: maxLen},
		run: func(f *fixture) {
			ids := f.add(records(2 * trimSlack))
			f.reopen()
			f.wantTrimmed(ids)
		},
	}}
}

// callAll makes each kind of call, in a way that would change the store, and
// returns the errors. The record held is leased to ada.
func (f *fixture) callAll(ctx context.Context, held, free dlq.ID) map[string]error {
	errs := map[string]error{}
	_, errs["Add"] = f.store.Add(ctx, f.request(records(1)))
	_, errs["Get"] = f.store.Get(ctx, []dlq.ID{free})
	_, errs["Get of an unknown id"] = f.store.Get(ctx, []dlq.ID{unknownID()})
	_, _, errs["Scan"] = f.store.Scan(ctx, dlq.ScanRequest{Sink: f.sink, Limit: 1, MaxBytes: 1})
	_, errs["Lease"] = f.store.Lease(ctx, dlq.LeaseRequest{Sink: f.sink, Holder: "ada", TTL: long, IDs: []dlq.ID{free}})
	_, errs["Settle"] = f.store.Settle(ctx, dlq.SettleRequest{Sink: f.sink, Holder: "ada", Changes: []dlq.Change{{Lineage: held, Release: true}}})
	errs["Remove"] = f.store.Remove(ctx, dlq.RemoveRequest{Sink: f.sink, IDs: []dlq.ID{free}})
	_, errs["Stat"] = f.store.Stat(ctx, "")
	return errs
}
