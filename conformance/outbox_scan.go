package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/parsec/parsec/outbox"
)

func outboxScanCases() []outboxCase {
	return []outboxCase{{
		name: "scan/filters",
		rule: "Scan finds the rows that match all that is set, by Seq, in either direction and in pages of any size. Only Holds and Seqs find holds.",
		run: func(f *outboxFixture) {
			hashes := []int64{0, math.MinInt64, math.MaxInt64, math.MaxInt64 - 1, -1}
			rows := f.rows(36)
			for i := range rows {
				r := &rows[i]
				r.Sink, r.Tenant, r.Part, r.IDHash = []string{f.sink, f.sink, "mail"}[i%3], []string{"", "a"}[i%2], uint8(i/2%outbox.Parts), hashes[i%5]
				switch i % 7 {
				case 1, 2:
					r.Due = lastTime - outbox.Time(i)
				case 3, 4:
					r.OrderKey, r.Part = "k", 2
				case 5:
					r.OrderKey, r.Part, r.Rank, r.Data = "k", 2, outbox.Hold, nil
				}
			}
			all := f.put(rows...)
			made := slices.IndexFunc(all, func(r outbox.Row) bool { return r.Sink == f.sink && r.OrderKey != "" && r.Rank != outbox.Hold })
			f.change(changeOf(all[made], outbox.MakeHold))
			all[made].Rank = outbox.Hold
			some := append(seqsOf(all[33], all[2], all[made], all[12], all[0], all[5], all[19], all[25]), 1<<53-1)
			after, before := all[3].Seq, all[33].Seq
			slices.SortFunc(all, func(a, b outbox.Row) int { return outbox.Position{Seq: a.Seq}.Compare(outbox.Position{Seq: b.Seq}) })

			for _, filter := range []struct {
				name string
				req  outbox.ScanRequest
			}{
				{"a sink", outbox.ScanRequest{Sink: f.sink}},
				{"an unknown sink", outbox.ScanRequest{Sink: "unknown"}},
				{"Holds", outbox.ScanRequest{Sink: f.sink, Holds: true}},
				{"a tenant", outbox.ScanRequest{Sink: f.sink, Tenant: new("a")}},
				{"the empty tenant", outbox.ScanRequest{Sink: f.sink, Tenant: new("")}},
				{"Seqs in a sink", outbox.ScanRequest{Sink: f.sink, Seqs: some}},
				{"Seqs in every sink", outbox.ScanRequest{Seqs: some}},
				{"IDHashes in a sink", outbox.ScanRequest{Sink: f.sink, IDHashes: []int64{math.MaxInt64, 0, 5}}},
				{"IDHashes in every sink", outbox.ScanRequest{IDHashes: []int64{-1, math.MinInt64, hashes[made%5] ^ 2, math.MaxInt64 - 1}}},
			} {
				req := filter.req
				f.wantScan(filter.name, req, all)
				req.After, req.Before, req.Limit = after, before, 3
				f.wantScan(filter.name+", within bounds", req, all)
			}
		},
	}, {
		name: "scan/max-bytes",
		rule: "The Data of a page's rows but its last add up to less than MaxBytes. If that is zero, rows come with no Data, but with their notes.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(5, ofSize(100), withNote("note"), withHash(1))...)
			for _, req := range []outbox.ScanRequest{{Sink: f.sink}, {Seqs: seqsOf(rows...)}, {IDHashes: []int64{1}}, {Sink: f.sink, Tenant: new("")}} {
				req.Limit = outbox.MaxBatch
				for maxBytes, most := range map[int]int{1: 1, 100: 1, 200: 2} {
					req.MaxBytes = maxBytes
					page, more := f.scanPage(req)
					f.require(len(page) >= 1 && len(page) <= most && more, "with MaxBytes %d, Scan returned %d rows of 100 bytes, and more is %t", maxBytes, len(page), more)
					f.wantRow("with MaxBytes", page[0], rows[0])
				}
				req.MaxBytes = 0
				got := f.scan(req)
				f.wantSeqs("with no MaxBytes", got, rows...)
				want := rows[4]
				want.Data = nil
				f.wantRow("with no MaxBytes", got[4], want)
			}
		},
	}}
}

// wantScan checks a request in both directions against all the store's rows.
func (f *outboxFixture) wantScan(what string, req outbox.ScanRequest, all []outbox.Row) {
	want := slices.DeleteFunc(slices.Clone(all), func(r outbox.Row) bool { return !scanMatches(req, r) })
	for _, req.Reverse = range []bool{false, true} {
		f.wantSeqs(fmt.Sprintf("Scan of %s, with Reverse %t", what, req.Reverse), f.scan(req), want...)
		slices.Reverse(want)
	}
}

func scanMatches(req outbox.ScanRequest, r outbox.Row) bool {
	switch {
	case req.Sink != "" && r.Sink != req.Sink, r.Seq <= req.After, req.Before != 0 && r.Seq >= req.Before:
		return false
	case req.Seqs != nil:
		return slices.Contains(req.Seqs, r.Seq)
	case req.Holds != (r.Rank == outbox.Hold):
		return false
	case req.IDHashes != nil:
		return slices.Contains(req.IDHashes, r.IDHash)
	}
	return req.Tenant == nil || *req.Tenant == r.Tenant
}
