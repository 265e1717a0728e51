package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

func scanCases() []testCase {
	return []testCase{{
		name: "scan/order",
		rule: "Scan reads in id order, not by At, and newest first with Reverse. Paging by any Limit misses nothing.",
		run: func(f *fixture) {
			f.wantLog("of a sink that was never used")
			batch := records(24)
			for i := range batch {
				batch[i].At = batch[i].At.Add(-time.Duration(i) * time.Minute)
			}
			ids := append(f.add(batch[:13]), f.add(batch[13:])...)
			for _, limit := range []int{1, 7, 23, 24, 25} {
				f.wantRange(dlq.ScanRequest{Limit: limit}, ids)
				f.wantRange(dlq.ScanRequest{Limit: limit, Room: records(10)[:0]}, ids)
			}
		},
	}, {
		name: "scan/bounds",
		rule: "After and Before are not in the range, and need not be ids that exist.",
		run: func(f *fixture) {
			ids := f.add(records(3))
			foreign := f.on("other").addOne()
			ids = append(ids, f.add(records(3))...)
			f.remove(ids[1])
			left := slices.Delete(slices.Clone(ids), 1, 2)
			bounds := []dlq.ID{{}, {N: 1}, ids[0], ids[1], {MS: ids[2].MS, N: ids[2].N + 1}, foreign, ids[5], lastID()}
			for _, after := range bounds {
				for _, before := range bounds {
					want := slices.DeleteFunc(slices.Clone(left), func(id dlq.ID) bool {
						return id.Compare(after) <= 0 || !before.IsZero() && id.Compare(before) >= 0
					})
					f.wantRange(dlq.ScanRequest{After: after, Before: before}, want)
				}
			}
		},
	}, {
		name: "scan/max-bytes",
		rule: "The Data of all records of a page but the last add up to less than MaxBytes. A page has at least one record, however large.",
		run: func(f *fixture) {
			ids := f.add(sizedRecords())
			for _, maxBytes := range []int{1, 100, 200, 201} {
				f.wantRange(dlq.ScanRequest{MaxBytes: maxBytes}, ids)
			}
		},
	}, {
		name: "scan/gaps",
		rule: "Scan returns at least one record if the range has any, however many before it were removed.",
		run: func(f *fixture) {
			ids := f.add(records(300))
			f.remove(slices.Concat(ids[:100], ids[101:200], ids[201:])...)
			f.wantRange(dlq.ScanRequest{Limit: 1}, []dlq.ID{ids[100], ids[200]})
		},
	}, {
		name: "scan/during-writes",
		rule: "Paging by id returns each lasting record once, while others are added and the cursor's own record is removed.",
		run: func(f *fixture) {
			ids := f.add(records(20))
			var seen []dlq.ID
			req := dlq.ScanRequest{Reverse: true, Limit: 3}
			for len(seen) <= len(ids) {
				page, more := f.page(req)
				seen = append(seen, recordIDs(page)...)
				if !more || len(page) == 0 {
					break
				}
				req.Before = seen[len(seen)-1]
				f.remove(req.Before)
				f.add(records(2))
			}
			f.wantIDs("the pages", seen, reversed(ids)...)
		},
	}}
}

// wantRange pages through a range in both directions.
func (f *fixture) wantRange(req dlq.ScanRequest, want []dlq.ID) {
	f.wantIDs(fmt.Sprintf("pages of %+v", req), recordIDs(f.scan(req)), want...)
	req.Reverse = true
	f.wantIDs(fmt.Sprintf("pages of %+v", req), recordIDs(f.scan(req)), reversed(want)...)
}

func sizedRecords() []dlq.Record {
	sizes := []int{100, 100, 100, 0, 5000, 1, 99, 100}
	batch := records(len(sizes))
	for i, size := range sizes {
		batch[i].Data = everyByte(size)
	}
	return batch
}
