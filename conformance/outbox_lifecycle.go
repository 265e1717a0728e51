package conformance

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/outbox"
)

func outboxLifecycleCases() []outboxCase {
	return []outboxCase{{
		name: "context/ended",
		rule: "A call whose context has ended changes nothing and returns the context's error.",
		run: func(f *outboxFixture) {
			row := f.putOne()
			cancelled, cancel := context.WithCancel(f.ctx)
			cancel()
			late, stop := context.WithDeadline(f.ctx, time.Now().Add(-time.Second))
			defer stop()
			for _, ctx := range []context.Context{cancelled, late} {
				f.callAll(ctx, row, func(call string, err error) { f.wantError(call, err, ctx.Err()) })
			}
			f.wantUnchanged("after calls that were cancelled", row)
		},
	}, {
		name: "context/cut-short",
		rule: "A Put whose deadline passes midway may have taken effect, whole. Repeating it leaves one copy, which is noticed.",
		run: func(f *outboxFixture) {
			began := time.Now()
			rows := f.put(f.rows(5)...)
			took, cursor, req := time.Since(began), f.cursor(), f.request(f.rows(5)...)
			const steps = 8
			for step := range steps {
				req.Key.N++
				ctx, cancel := context.WithTimeout(f.ctx, took/steps*time.Duration(step+1))
				first, err := f.store.Put(ctx, req)
				cancel()
				again := f.submit(req)
				f.require(err != nil || slices.Equal(first, again), "the repeat returned %v, want %v", again, first)
				rows = append(rows, mapped(again, func(r outbox.PutResult) outbox.Row { return outbox.Row{Seq: r.Seq} })...)
				cursor = f.wantNoticed(cursor, rows[:1])
			}
			f.wantStored("after repeats", rows...)
		},
	}, {
		name: "slices/not-shared",
		rule: "A store neither keeps nor changes a slice that it is given, and one that it returns is the caller's.",
		run: func(f *outboxFixture) {
			req := f.request(f.row(withData([]byte("data")), withNote("note")), f.row(withData([]byte("data"))))
			results := f.submit(req)
			f.require(string(req.Rows[0].Data) == "data" && string(req.Rows[0].Note) == "note", "Put changed its request")
			want := slices.Clone(results)
			annotation, batch, write := noted(changeOf(f.queued()[1], outbox.Annotate), "note"), batchOf("keys", 1), setEntry("name", "value", 0)
			f.settle(outbox.SettleRequest{Changes: []outbox.Change{annotation}, Receipts: batch})
			f.write(write)
			clear(results)
			f.require(slices.Equal(f.submit(req), want), "the results of a repeat changed with the caller's slice")
			shared := [][]byte{req.Rows[0].Data, req.Rows[0].Note, annotation.Note, batch.Keys, batch.Data, write.Value}
			for range 2 {
				for _, b := range shared {
					clear(b)
				}
				for _, r := range append(f.queued(), f.scan(outbox.ScanRequest{Sink: f.sink, MaxBytes: noBound})...) {
					f.require(string(r.Data) == "data" && string(r.Note) == "note", "a row changed with the caller's slice, to %q and %q", r.Data, r.Note)
					shared = append(shared, r.Data, r.Note)
				}
				f.wantHistory("after the caller's slices changed", outbox.HistoryRequest{}, "keys")
				b, value := f.history(outbox.HistoryRequest{})[0], f.entries()["name"].Value
				f.require(string(value) == "value", "an entry changed with the caller's slice, to %q", value)
				shared = append(shared, b.Keys, b.Data, value)
			}
		},
	}, {
		name: "close/later-calls",
		rule: "After Close every call fails, except Close, which does nothing.",
		run: func(f *outboxFixture) {
			row := f.putOne()
			f.ok("Close", f.store.Close())
			f.callAll(f.ctx, row, func(call string, err error) { f.require(err != nil, "%s succeeded after Close", call) })
			f.reopen()
			f.wantUnchanged("after calls on a closed store", row)
		},
	}, {
		name: "reopen/rows",
		rule: "Rows, their order, counts, unique ids and writers' keys outlast the store that wrote them, and Seq goes on growing.",
		run: func(f *outboxFixture) {
			key, unique := withKey("k"), uniqueUntil(1, f.now.Add(long))
			req := f.request(f.row(key, unique), f.row(key), f.row(), f.row())
			results, rows := f.submit(req), f.scan(outbox.ScanRequest{Sink: f.sink, MaxBytes: noBound})
			f.require(len(rows) == 4, "there are %d rows, want 4", len(rows))
			f.change(changeOf(rows[0], outbox.MakeHold), noted(postponement(rows[2], 5), "note"), changeOf(rows[3], outbox.Remove))
			before, postponed := f.stat(), f.get(rows[2])
			f.reopen()
			f.require(slices.Equal(f.submit(req), results), "a repeated Put had other results after reopening")
			f.wantSinks("after reopening", before.Sinks...)
			f.require(f.stat().Identity == before.Identity, "Identity changed from %q to %q", before.Identity, f.stat().Identity)
			f.wantRow("after reopening", f.get(rows[2]), postponed)
			f.wantQueued("after reopening", rows[2])
			f.wantOutcomes("after reopening", outbox.Room{}, f.rows(1, unique), outbox.Duplicate)
			next := f.putOne(key)
			f.require(next.Seq > rows[3].Seq, "the Seq %d came after %d", next.Seq, rows[3].Seq)
			f.remove(rows[0])
			f.wantQueued("after a hold was removed", rows[2], rows[1])
		},
	}, {
		name: "reopen/entries-and-history",
		rule: "Receipts, and entries that are not volatile, outlast the store that wrote them. A volatile entry is as last written, or does not exist.",
		run: func(f *outboxFixture) {
			name := strings.Repeat("\xff", 512)
			lasting, volatile := setEntry(name, "value", 0), setEntry("volatile", "new", outbox.AnyVersion)
			lasting.TTL, volatile.Volatile = long, true
			f.write(setEntry("volatile", "old", 0))
			f.write(volatile)
			version := f.write(lasting)[0]
			f.addBatches(1, "before")
			size := f.stat().HistoryBytes
			f.reopen()
			got := f.entries()
			e := got[name]
			f.require(e.Version == version && string(e.Value) == "value" && e.TTL > 0 && e.TTL <= long, "after reopening, the entry is %+v", e)
			f.require(string(got["volatile"].Value) != "old", "after reopening, an entry has a value that had been replaced")
			f.require(f.write(setEntry(name, "", version))[0] > version, "after reopening, a write with the entry's Version did not raise it")
			f.require(f.stat().HistoryBytes == size, "HistoryBytes changed from %d to %d", size, f.stat().HistoryBytes)
			f.addBatches(1, "after")
			f.wantHistory("after reopening", outbox.HistoryRequest{}, "after", "before")
		},
	}}
}

// callAll makes each kind of call, in a way that would change the store.
func (f *outboxFixture) callAll(ctx context.Context, row outbox.Row, check func(call string, err error)) {
	_, err := f.store.Put(ctx, f.request(f.row()))
	check("Put", err)
	_, err = f.store.Read(ctx, outbox.ReadRequest{Sink: f.sink, Ranges: []outbox.Range{freshRange("", 0)}, Now: f.now, MaxBytes: 1})
	check("Read", err)
	_, err = f.store.Settle(ctx, outbox.SettleRequest{Sink: f.sink, Changes: removals(row), Now: f.now, Receipts: batchOf("keys", 1)})
	check("Settle", err)
	_, _, err = f.store.Scan(ctx, outbox.ScanRequest{Sink: f.sink, Limit: 1})
	check("Scan", err)
	_, _, err = f.store.Lanes(ctx, outbox.LanesRequest{Sink: f.sink, Limit: 1})
	check("Lanes", err)
	_, err = f.store.Sync(ctx, outbox.SyncRequest{})
	check("Sync", err)
	_, err = f.store.Sync(ctx, outbox.SyncRequest{Writes: []outbox.Write{setEntry("name", "value", 0)}})
	check("Sync with a write", err)
	_, _, err = f.store.History(ctx, outbox.HistoryRequest{Limit: 1})
	check("History", err)
	_, _, err = f.store.Uniques(ctx, outbox.UniquesRequest{Now: f.now, Limit: 1})
	check("Uniques", err)
	_, _, err = f.store.Uniques(ctx, outbox.UniquesRequest{Now: f.now, Add: []outbox.Unique{{Until: lastTime}}})
	check("Uniques with Add", err)
	_, err = f.store.Stat(ctx)
	check("Stat", err)
}

func (f *outboxFixture) wantUnchanged(what string, row outbox.Row) {
	f.wantStored(what, row)
	f.wantHistory(what, outbox.HistoryRequest{})
	f.require(len(f.entries()) == 0, "there are entries %s", what)
	f.require(len(f.uniques(1)) == 0, "there are unique ids %s", what)
}
