package conformance

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

func addCases() []testCase {
	return []testCase{{
		name: "add/exact",
		rule: "Get and Scan return every field as it was added, with ID and Sink set by the store.",
		run: func(f *fixture) {
			want := extremeRecords()
			ids := f.add(extremeRecords())
			entries, scanned := f.get(ids...), f.scan(dlq.ScanRequest{})
			f.wantIDs("Get", entryIDs(entries), ids...)
			f.wantIDs("Scan", recordIDs(scanned), ids...)
			for i, id := range ids {
				f.wantRecord("Get", entries[i].Record, want[i], id)
				f.wantRecord("Scan", scanned[i], want[i], id)
				f.wantBytes("the Note that Add should ignore", entries[i].Note, nil)
			}
		},
	}, {
		name: "add/ids-grow",
		rule: "Ids grow within a sink and tell about when the record was written, whatever its At. They are never reused.",
		run: func(f *fixture) {
			var last dlq.ID
			for round := range 12 {
				batch := records(1 + round%3*6)
				batch[0].At = time.Date(2100-10*round, 1, 1, 0, 0, 0, 0, time.UTC)
				ids := f.add(batch)
				for _, id := range ids {
					f.require(id.Compare(last) > 0, "the id %v came after %v", id, last)
					f.require(id.N >= 0 && time.Since(time.UnixMilli(id.MS)).Abs() < time.Hour, "the id %v is not <unix ms>-<n> for the present", id)
					last = id
				}
				f.remove(ids...)
			}
		},
	}, {
		name: "add/sinks-apart",
		rule: "Each sink has its own log, however alike the names. Ids are unique across sinks, so Get needs no sink.",
		run: func(f *fixture) {
			names := awkwardSinks()
			logs := make([][]dlq.ID, len(names))
			f.together(len(names), func(f *fixture, i int) { logs[i] = f.on(names[i]).add(records(3)) })
			all := slices.Concat(logs...)
			f.require(len(slices.Compact(sorted(all))) == len(all), "two sinks share an id: %v", logs)
			entries := f.get(all...)
			f.wantIDs("Get across sinks", entryIDs(entries), all...)
			for i, e := range entries {
				f.require(e.Sink == names[i/3], "Get says that %v is in %q, want %q", e.ID, e.Sink, names[i/3])
			}
			for i, name := range names {
				f.on(name).wantLog("of "+name, logs[i]...)
			}
		},
	}, {
		name: "add/largest-batch",
		rule: "Every method takes a batch of MaxBatch.",
		run: func(f *fixture) {
			ids := f.add(records(dlq.MaxBatch))
			f.wantLog("after Add", ids...)
			f.wantIDs("Get", entryIDs(f.get(ids...)), ids...)
			f.wantIDs("Lease", grantIDs(f.lease("ada", long, ids...)), ids...)
			f.change("ada", mapped(ids, func(id dlq.ID) dlq.Change { return dlq.Change{Lineage: id, Release: true} })...)
			f.remove(ids...)
			f.wantLog("after Remove")
		},
	}, {
		name: "add/keeps-no-slice",
		rule: "A store keeps no slice that it is given.",
		run: func(f *fixture) {
			batch, note := records(1), []byte("note")
			want := batch[0]
			want.Data = slices.Clone(want.Data)
			id := f.add(batch)[0]
			f.annotate(id, note)
			clear(batch[0].Data)
			clear(batch)
			clear(note)
			got := f.entry(id)
			f.wantRecord("Get", got.Record, want, id)
			f.wantBytes("Note", got.Note, []byte("note"))
		},
	}, {
		name: "get/order",
		rule: "Get returns records in the order asked, and leaves out ids that do not exist.",
		run: func(f *fixture) {
			f.wantIDs("Get on an empty store", entryIDs(f.get(unknownID())))
			ids, other := f.add(records(4)), f.on("other").addOne()
			f.remove(ids[1])
			near := dlq.ID{MS: ids[0].MS - 1, N: ids[0].N}
			got := f.get(ids[3], unknownID(), other, ids[1], lastID(), ids[0], near, dlq.ID{}, ids[2])
			f.wantIDs("Get", entryIDs(got), ids[3], other, ids[0], ids[2])
		},
	}, {
		name: "get/caller-owns-result",
		rule: "A slice that a store has returned is the caller's: the store neither reads nor writes it again.",
		run: func(f *fixture) {
			req := f.request(records(1))
			added := f.submit(req)
			id := added[0]
			member := f.add(members(id))[0]
			f.annotate(id, []byte("note"))
			read := func() []dlq.Entry {
				grant := f.hold("reader", long, id)
				f.change("reader", dlq.Change{Lineage: id, Release: true})
				grant.Data = f.entry(id).Data // which a Grant need not have
				scanned := f.scan(dlq.ScanRequest{Notes: true})
				f.wantIDs("Scan", recordIDs(scanned), id, member)
				return []dlq.Entry{f.entry(id), grant.Entry, {Record: scanned[0], Members: []dlq.ID{id, member}}}
			}
			clear(added)
			for _, e := range read() {
				clear(e.Data)
				clear(e.Note)
				clear(e.Members)
			}
			f.wantIDs("a repeated Add", f.submit(req), id)
			kept := read()
			f.annotate(id, []byte("NOTE"))
			f.remove(id)
			f.get(f.add(extremeRecords()[:3])...)
			for _, e := range kept {
				f.wantBytes("Data", e.Data, records(1)[0].Data)
				f.wantBytes("Note", e.Note, []byte("note"))
				f.wantIDs("Members", e.Members, id, member)
			}
		},
	}}
}

// extremeRecords has the ends of each field's range.
func extremeRecords() []dlq.Record {
	at := time.Date(2026, 3, 4, 5, 6, 7, 123456000, time.UTC)
	return []dlq.Record{
		{At: time.Unix(0, 0).UTC(), Reason: retrier.Exhausted},
		{At: time.Date(9999, 12, 31, 23, 59, 59, 999999000, time.UTC), Attempts: math.MaxInt32, Reason: retrier.Terminal, Data: []byte{0}},
		{At: at, Attempts: 1, Reason: retrier.Interrupted, Error: " '\"\\x00 %s $1 {a,b}\r\n\t\x1b é 😀 \uFFFD ", Data: everyByte(256)},
		{At: at, Attempts: 2, Reason: retrier.Panic, Error: strings.Repeat("é", 2048), Data: everyByte(1 << 20)},
		{At: at, Attempts: 3, Reason: retrier.Crashed, Error: "NULL", Data: []byte("007")},
		{At: at, Attempts: 4, Reason: retrier.CircuitOpen, Data: []byte{0xFF}, ID: unknownID(), Sink: "ignored", Note: []byte("ignored")},
	}
}

// awkwardSinks are valid names that a careless key, path, pattern or collation confuses.
func awkwardSinks() []string {
	return []string{"a", "A", "a.b", "a_b", "a-b", "ab", "B", "..", "0", "meta", "sinks", strings.Repeat("z", 128)}
}
