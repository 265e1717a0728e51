package conformance

import (
	"fmt"

	"github.com/parsec/parsec/outbox"
)

func outboxReadCases() []outboxCase {
	return []outboxCase{{
		name: "read/fresh",
		rule: "The fresh queue has a lane's rows with no Due, by Seq. After is not in the range, and More is set exactly when rows were left. Reading changes nothing.",
		run: func(f *outboxFixture) {
			r := freshRange("", 0)
			f.wantRange("an empty store", f.read(r), nil)
			f.put(f.row(dueAt(1)), f.row(inLane("", 1)), f.row(ofTenant("a")), f.on("mail").row())
			rows := f.put(f.rows(12)...)
			f.wantRange("the whole queue", f.read(r), nil, rows...)
			r.Limit = 6
			f.wantRange("the first page", f.read(r), &rows[6], rows[:6]...)
			r.After = rows[5].Position()
			f.wantRange("the last page", f.read(r), nil, rows[6:]...)
			f.remove(rows[5], rows[6])
			f.wantRange("after a row that has gone", f.read(r), nil, rows[7:]...)
			r.After = rows[11].Position()
			f.wantRange("past the end", f.read(r), nil)
		},
	}, {
		name: "read/timed",
		rule: "The timed queue is in the order of Due and then Seq. A row whose Due is after Now is not returned, but counts for More and NextDue.",
		run: func(f *outboxFixture) {
			f.putOne()
			rows := f.put(f.row(dueAt(f.now+1)), f.row(dueAt(f.now)), f.row(dueAt(10)), f.row(dueAt(f.now)), f.row(dueAt(9)), f.row(dueAt(lastTime)))
			r := timedRange("", 0)
			f.wantRange("all that is due", f.read(r), &rows[0], rows[4], rows[2], rows[1], rows[3])
			f.wantRange("before any is due", f.at(8).read(r), &rows[4])
			r.Limit = 3
			f.wantRange("the first page", f.read(r), &rows[3], rows[4], rows[2], rows[1])
			r.After = rows[1].Position()
			f.wantRange("after one of two with the same Due", f.read(r), &rows[0], rows[3])
			f.wantRange("at the end of time", f.at(lastTime).read(r), nil, rows[3], rows[0], rows[5])
			r.After = rows[0].Position()
			f.wantRange("after a row that is not due", f.read(r), &rows[5])
		},
	}, {
		name: "read/newest",
		rule: "Newest returns the end of the range, last row first.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(5)...)
			f.put(f.row(dueAt(1)), f.row(inLane("", 1)))
			r := freshRange("", 0)
			r.Newest, r.Limit = true, 2
			f.wantRange("the newest two", f.read(r), &rows[2], rows[4], rows[3])
			r.After = rows[2].Position()
			f.wantRange("the newest after a row", f.read(r), nil, rows[4], rows[3])
			r.After, r.Skip = rows[0].Position(), seqsOf(rows[4], rows[1])
			f.wantRange("the newest that are not skipped", f.read(r), nil, rows[3], rows[2])
		},
	}, {
		name: "read/skip",
		rule: "Rows in Skip are left out as if they were not there: they count for neither Limit, MaxBytes, More nor NextDue.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(300, ofSize(10))...)
			r := freshRange("", 0)
			r.Limit, r.MaxBytes, r.Skip = 2, 11, append(seqsOf(rows[299], rows[297]), seqsOf(rows[:296]...)...)
			f.wantRange("the fresh queue", f.read(r), nil, rows[296], rows[298])
			timed := f.put(f.row(dueAt(1)), f.row(dueAt(2)), f.row(dueAt(f.now+1)), f.row(dueAt(f.now+2)))
			r = timedRange("", 0)
			r.Skip = seqsOf(timed[2], timed[0], rows[0])
			f.wantRange("the timed queue", f.read(r), &timed[3], timed[1])
			r.Skip = seqsOf(timed...)
			f.wantRange("a queue that is all skipped", f.read(r), nil)
		},
	}, {
		name: "read/max-bytes",
		rule: "The Data of all rows but the last add up to less than MaxBytes, in a range and in a request. Ranges past that return no rows, but say if they have some.",
		run: func(f *outboxFixture) {
			a, b := f.put(f.rows(4, ofTenant("a"), ofSize(100), withNote("not counted"))...), f.put(f.rows(3, ofTenant("b"), ofSize(100))...)
			c := f.putOne(ofTenant("c"), dueAt(7))
			first := freshRange("a", 0)
			for maxBytes, n := range map[int]int{1: 1, 100: 1, 101: 2, 200: 2} {
				first.MaxBytes = maxBytes
				f.wantRange(fmt.Sprint("a range with MaxBytes ", maxBytes), f.read(first), &a[n], a[:n]...)
			}
			first.MaxBytes = 101
			results := f.readUpTo(400, first, freshRange("b", 0), timedRange("c", 0), freshRange("d", 0))
			f.wantRange("the first range", results[0], &a[2], a[:2]...)
			f.wantRange("the range that meets the request's MaxBytes", results[1], &b[2], b[:2]...)
			f.wantRange("a range past the request's MaxBytes", results[2], &c)
			f.wantRange("an empty range past the request's MaxBytes", results[3], nil)
		},
	}, {
		name: "read/many-ranges",
		rule: "A Read takes MaxBatch ranges, and answers them in the order given.",
		run: func(f *outboxFixture) {
			rows, ranges := f.rows(outbox.MaxBatch), make([]outbox.Range, outbox.MaxBatch)
			for i := range rows {
				rows[i].Tenant, rows[i].Part, rows[i].Due = fmt.Sprint(i/8), uint8(i/2%outbox.Parts), outbox.Time(i%2)
				ranges[len(rows)-1-i] = outbox.Range{Tenant: rows[i].Tenant, Part: rows[i].Part, Timed: i%2 == 1, Limit: 4, MaxBytes: noBound}
			}
			stored := f.put(rows...)
			for i, result := range f.readUpTo(noBound, ranges...) {
				f.wantRange(fmt.Sprint("range ", i), result, nil, stored[len(rows)-1-i])
			}
		},
	}}
}
