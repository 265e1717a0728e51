package conformance

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

// plenty is a MaxBytes that no case reaches.
const plenty = 64 << 20

// records returns n first records, each with its own Data.
func records(n int) []dlq.Record {
	at := time.Now().UTC().Truncate(time.Microsecond)
	batch := make([]dlq.Record, n)
	for i := range batch {
		batch[i] = dlq.Record{
			At: at, Attempts: 3, Reason: retrier.Exhausted, Error: "refused",
			Data: fmt.Appendf(nil, "data %05d", i),
		}
	}
	return batch
}

// members returns one record for each of the lineages.
func members(lineages ...dlq.ID) []dlq.Record {
	batch := records(len(lineages))
	for i, lineage := range lineages {
		batch[i].Lineage = lineage
	}
	return batch
}

// everyByte returns n bytes that start with NUL and 0xFF and run through all values.
func everyByte(n int) []byte {
	cycle := make([]byte, 256)
	for i := range cycle {
		cycle[i] = byte(-i)
	}
	return bytes.Repeat(cycle, n/len(cycle)+1)[:n]
}

// unknownID is in no store.
func unknownID() dlq.ID { return dlq.ID{MS: 1, N: 1} }

func lastID() dlq.ID { return dlq.ID{MS: math.MaxInt64, N: math.MaxInt64} }

func recordIDs(records []dlq.Record) []dlq.ID {
	return mapped(records, func(r dlq.Record) dlq.ID { return r.ID })
}

func entryIDs(entries []dlq.Entry) []dlq.ID {
	return mapped(entries, func(e dlq.Entry) dlq.ID { return e.ID })
}

func grantIDs(grants []dlq.Grant) []dlq.ID {
	return mapped(grants, func(g dlq.Grant) dlq.ID { return g.ID })
}

// request is the first Add of a new writer.
func (f *fixture) request(batch []dlq.Record) dlq.AddRequest {
	key := dlq.Key{Writer: fmt.Sprint("writer", f.writers.Add(1)), Seq: 1}
	return dlq.AddRequest{Sink: f.sink, Key: key, Records: batch}
}

func (f *fixture) submit(req dlq.AddRequest) []dlq.ID {
	ids, err := f.store.Add(f.ctx, req)
	f.ok("Add", err)
	f.require(len(ids) == len(req.Records), "Add of %d records returned %d ids", len(req.Records), len(ids))
	return ids
}

func (f *fixture) add(batch []dlq.Record) []dlq.ID { return f.submit(f.request(batch)) }

func (f *fixture) addOne() dlq.ID { return f.add(records(1))[0] }

// addReplays adds the record of a failed replay to each of the lineages.
func (f *fixture) addReplays(holder string, lineages ...dlq.ID) []dlq.ID {
	req := f.request(members(lineages...))
	req.Holder = holder
	return f.submit(req)
}

// addLineage adds a lineage of n records and returns them, oldest first.
func (f *fixture) addLineage(n int) []dlq.ID {
	root := f.add(records(1))
	if n == 1 {
		return root // a store need not take an empty batch
	}
	return append(root, f.add(members(slices.Repeat(root, n-1)...))...)
}

func (f *fixture) get(ids ...dlq.ID) []dlq.Entry {
	entries, err := f.store.Get(f.ctx, ids)
	f.ok("Get", err)
	return entries
}

func (f *fixture) entry(id dlq.ID) dlq.Entry {
	entries := f.get(id)
	f.wantIDs("Get", entryIDs(entries), id)
	return entries[0]
}

// page makes one Scan, and checks the bounds that every page must keep.
func (f *fixture) page(req dlq.ScanRequest) ([]dlq.Record, bool) {
	req.Sink = f.sink
	if req.Limit == 0 {
		req.Limit = dlq.MaxBatch
	}
	if req.MaxBytes == 0 {
		req.MaxBytes = plenty
	}
	page, more, err := f.store.Scan(f.ctx, req)
	f.ok("Scan", err)
	f.wantBounded("Scan", page, req.Limit, req.MaxBytes)
	return page, more
}

func (f *fixture) wantBounded(call string, page []dlq.Record, limit, maxBytes int) {
	f.require(len(page) <= limit, "%s returned %d records, over the limit of %d", call, len(page), limit)
	size := 0
	for _, r := range page {
		f.require(size < maxBytes, "%s went on after %d bytes of Data, with MaxBytes %d", call, size, maxBytes)
		size += len(r.Data)
	}
}

// scan reads a whole range, page by page.
func (f *fixture) scan(req dlq.ScanRequest) []dlq.Record {
	cursor := &req.After
	if req.Reverse {
		cursor = &req.Before
	}
	var all []dlq.Record
	for {
		page, more := f.page(req)
		all = append(all, page...)
		if !more || len(page) == 0 {
			return all
		}
		last := page[len(page)-1].ID
		f.require(last != *cursor, "Scan returned its own bound, %v", last)
		*cursor = last
	}
}

// wantLog checks that the sink holds exactly these records, and counts them.
func (f *fixture) wantLog(when string, want ...dlq.ID) {
	f.wantIDs("the log "+when, recordIDs(f.scan(dlq.ScanRequest{})), want...)
	count := f.stat().Count
	f.require(count == int64(len(want)), "Count is %d %s, want %d", count, when, len(want))
}

func (f *fixture) wantRecord(call string, got, want dlq.Record, id dlq.ID) {
	describe := func(r dlq.Record) string {
		return fmt.Sprintf("{ID:%v Sink:%s At:%v Attempts:%d Reason:%s Lineage:%v}", r.ID, r.Sink, r.At, r.Attempts, r.Reason, r.Lineage)
	}
	want.ID, want.Sink = id, f.sink
	f.require(describe(got) == describe(want), "%s returned %s, want %s", call, describe(got), describe(want))
	f.require(got.At.Location() == time.UTC, "%s returned At in the location %q, want time.UTC", call, got.At.Location())
	f.wantBytes("Error from "+call, []byte(got.Error), []byte(want.Error))
	f.wantBytes("Data from "+call, got.Data, want.Data)
}

func (f *fixture) wantBytes(what string, got, want []byte) {
	f.require(bytes.Equal(got, want), "%s is %.40q (%d bytes), want %.40q (%d bytes)", what, got, len(got), want, len(want))
}

func (f *fixture) lease(holder string, ttl time.Duration, ids ...dlq.ID) []dlq.Grant {
	grants, err := f.store.Lease(f.ctx, dlq.LeaseRequest{Sink: f.sink, Holder: holder, TTL: ttl, IDs: ids})
	f.ok("Lease", err)
	return grants
}

// ask asks for the lease of one record that exists.
func (f *fixture) ask(holder string, ttl time.Duration, id dlq.ID) dlq.Grant {
	grants := f.lease(holder, ttl, id)
	f.wantIDs("Lease", grantIDs(grants), id)
	return grants[0]
}

// hold takes a lease that must be free.
func (f *fixture) hold(holder string, ttl time.Duration, id dlq.ID) dlq.Grant {
	grant := f.ask(holder, ttl, id)
	f.require(!grant.Busy, "%s was told that %v is busy, though nobody else holds it", holder, id)
	return grant
}

// takeOver waits for another holder's lease to run out, and takes it.
func (f *fixture) takeOver(holder string, ttl time.Duration, id dlq.ID) (grant dlq.Grant) {
	f.eventually("a lease to run out", func() bool {
		grant = f.ask(holder, ttl, id)
		return !grant.Busy
	})
	return grant
}

// awaitExpiry waits until every brief lease so far has passed
// on the store's clock, without touching any. It watches a lease of its own.
func (f *fixture) awaitExpiry() {
	clock := f.on("clock")
	id := clock.addOne()
	clock.hold("tick", 2*brief, id)
	clock.takeOver("tock", brief, id)
}

func (f *fixture) wantBusy(when string, id dlq.ID) {
	f.require(f.ask("rival", long, id).Busy, "a second holder was given %v %s", id, when)
}

// wantFree checks that nobody holds the records' lineages, and leaves them so.
func (f *fixture) wantFree(when string, ids ...dlq.ID) {
	for _, id := range ids {
		grant := f.ask("rival", long, id)
		f.require(!grant.Busy, "%v is busy %s", id, when)
		f.change("rival", dlq.Change{Lineage: grant.Root(), Release: true})
	}
}

// settle returns the lost lineages, sorted.
func (f *fixture) settle(holder string, changes ...dlq.Change) []dlq.ID {
	lost, err := f.store.Settle(f.ctx, dlq.SettleRequest{Sink: f.sink, Holder: holder, Changes: changes})
	f.ok("Settle", err)
	return sorted(lost)
}

// change settles leases that the holder must have.
func (f *fixture) change(holder string, changes ...dlq.Change) {
	f.wantIDs("lost by the holder "+holder, f.settle(holder, changes...))
}

func (f *fixture) wantLost(when, holder string, lineage dlq.ID) {
	f.wantIDs("lost "+when, f.settle(holder, dlq.Change{Lineage: lineage, For: long, Note: []byte("stray")}), lineage)
}

// annotate leaves a lineage released, with a note.
func (f *fixture) annotate(lineage dlq.ID, note []byte) {
	f.hold("scribe", long, lineage)
	f.change("scribe", dlq.Change{Lineage: lineage, Release: true, Note: note})
}

func (f *fixture) remove(ids ...dlq.ID) {
	f.ok("Remove", f.store.Remove(f.ctx, dlq.RemoveRequest{Sink: f.sink, IDs: ids}))
}

func (f *fixture) removeLineages(lineages ...dlq.ID) {
	f.ok("Remove", f.store.Remove(f.ctx, dlq.RemoveRequest{Sink: f.sink, Lineages: lineages}))
}

func (f *fixture) stats(sink string) dlq.Stats {
	stats, err := f.store.Stat(f.ctx, sink)
	f.ok("Stat", err)
	return stats
}

// stat describes the fixture's sink.
func (f *fixture) stat() dlq.SinkStats {
	sinks := f.stats(f.sink).Sinks
	if len(sinks) == 0 {
		return dlq.SinkStats{Name: f.sink}
	}
	f.require(len(sinks) == 1 && sinks[0].Name == f.sink, "Stat of %q described %+v", f.sink, sinks)
	return sinks[0]
}
