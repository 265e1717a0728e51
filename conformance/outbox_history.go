package conformance

import (
	"bytes"
	"slices"

	"github.com/parsec/parsec/outbox"
)

func outboxHistoryCases() []outboxCase {
	return []outboxCase{{
		name: "history/exact",
		rule: "Batches come back as they were added, newest first, with their sink and a growing ID.",
		run: func(f *outboxFixture) {
			f.wantHistory("of an empty store", outbox.HistoryRequest{})
			want := []outbox.Receipts{
				{Sink: f.sink, At: lastTime, Keys: variedBytes(14_000), Data: variedBytes(1 << 20)},
				{Sink: "mail", At: 1, Keys: []byte{0}, Data: []byte{0}},
			}
			for _, b := range want {
				f.second().on(b.Sink).settle(outbox.SettleRequest{Receipts: &outbox.Receipts{At: b.At, Keys: b.Keys, Data: b.Data}})
			}
			got := f.history(outbox.HistoryRequest{})
			f.require(len(got) == len(want), "there are %d batches, want %d", len(got), len(want))
			for i, b := range slices.Backward(want) {
				g := got[len(got)-1-i]
				f.require(g.Sink == b.Sink && g.At == b.At && bytes.Equal(g.Keys, b.Keys) && bytes.Equal(g.Data, b.Data),
					"batch %d has the sink %q, At %d, Keys %.20q and Data %.20q", i, g.Sink, g.At, g.Keys, g.Data)
			}
			f.wantSinks("with only receipts")
		},
	}, {
		name: "history/once",
		rule: "Receipts are left out if the request removes rows and none of them exists, so that a repeated call adds them once.",
		run: func(f *outboxFixture) {
			rows := f.put(f.rows(3)...)
			repeated := outbox.SettleRequest{Changes: append(removals(rows[0]), postponement(rows[2], 5)), Receipts: batchOf("first", 1)}
			f.settle(repeated)
			f.settle(repeated)
			f.settle(outbox.SettleRequest{Changes: removals(rows[0], rows[1]), Receipts: batchOf("partly", 1)})
			f.settle(outbox.SettleRequest{Changes: []outbox.Change{postponement(rows[0], 5)}, Receipts: batchOf("no removal", 1)})
			f.wantHistory("after a repeat", outbox.HistoryRequest{}, "no removal", "partly", "first")
		},
	}, {
		name: "history/search",
		rule: "History selects by Sink, by bytes anywhere in Keys, and by Before, in pages of any size.",
		run: func(f *outboxFixture) {
			const first, second, third = "\x00%.\xff[a", "--\x00%.\xff[a--", "\x00%x\xff[a"
			f.addBatches(1, first)
			f.on("mail").addBatches(1, second)
			f.addBatches(1, third, "orders", "A")
			ids := mapped(f.history(outbox.HistoryRequest{}), func(b outbox.Receipts) int64 { return b.ID })
			f.require(len(ids) == 5, "there are %d batches, want 5", len(ids))
			for _, limit := range []int{1, outbox.MaxBatch} {
				f.wantHistory("of a sink", outbox.HistoryRequest{Limit: limit, Sink: f.sink}, "A", "orders", third, first)
				f.wantHistory("of an unknown sink", outbox.HistoryRequest{Limit: limit, Sink: "order"})
				f.wantHistory("with Contains", outbox.HistoryRequest{Limit: limit, Contains: []byte(first)}, second, first)
				f.wantHistory("of a sink with Contains", outbox.HistoryRequest{Limit: limit, Sink: f.sink, Contains: []byte("a")}, third, first)
				f.wantHistory("with a sink's name as Contains", outbox.HistoryRequest{Limit: limit, Contains: []byte("orders")}, "orders")
				f.wantHistory("with bytes of Data as Contains", outbox.HistoryRequest{Limit: limit, Contains: []byte(dataPrefix)})
				f.wantHistory("with Before", outbox.HistoryRequest{Limit: limit, Before: ids[2]}, second, first)
			}
		},
	}, {
		name: "history/rewrite",
		rule: "Rewrite replaces a batch's Keys and Data, or removes one that is given no Data. It ignores batches that are gone, or whose Keys are not Was.",
		run: func(f *outboxFixture) {
			large := string(variedBytes(5000))
			f.addBatches(7, "removed", large, "kept")
			old, size := f.history(outbox.HistoryRequest{}), f.stat().HistoryBytes
			f.require(len(old) == 3, "there are %d batches, want 3", len(old))
			rewrite := func(b outbox.Receipts, keys string) outbox.Rewrite {
				return outbox.Rewrite{ID: b.ID, Was: b.Keys, Keys: []byte(keys), Data: []byte(dataPrefix + keys)}
			}
			f.settle(outbox.SettleRequest{Rewrite: []outbox.Rewrite{rewrite(old[1], "small"), {ID: old[2].ID, Was: old[2].Keys}}})
			f.settle(outbox.SettleRequest{Rewrite: []outbox.Rewrite{rewrite(old[2], "revived")}})
			f.wantHistory("after Rewrite", outbox.HistoryRequest{}, "kept", "small")
			f.settle(outbox.SettleRequest{Rewrite: []outbox.Rewrite{rewrite(old[1], "stale"), {ID: old[0].ID, Was: []byte("kep")}}})
			f.wantHistory("after a Rewrite from other Keys", outbox.HistoryRequest{}, "kept", "small")
			f.wantHistory("of a sink after Rewrite", outbox.HistoryRequest{Sink: f.sink}, "kept", "small")
			f.wantHistory("with the old Keys as Contains", outbox.HistoryRequest{Contains: []byte(large[:7])})
			got := f.history(outbox.HistoryRequest{Contains: []byte("small")})
			f.require(len(got) == 1 && got[0].ID == old[1].ID && got[0].At == 7 && got[0].Sink == f.sink, "the rewritten batch is %+v", got)
			f.require(f.stat().HistoryBytes < size-5000, "HistoryBytes went from %d to %d as 10,000 bytes were taken out", size, f.stat().HistoryBytes)
		},
	}, {
		name: "history/keep-since",
		rule: "Keep.Since drops the oldest batches of every sink, until it meets one whose At is not earlier. HistorySince is the At of the oldest.",
		run: func(f *outboxFixture) {
			f.on("mail").addBatches(10, "a")
			f.addBatches(19, "b")
			f.addBatches(20, "c")
			f.addBatches(5, "d")
			f.settle(outbox.SettleRequest{Keep: &outbox.Keep{Bytes: noBound}})
			f.require(f.stat().HistorySince == 10, "HistorySince is %d, want 10", f.stat().HistorySince)
			f.settle(outbox.SettleRequest{Keep: &outbox.Keep{Since: 20, Bytes: noBound}})
			f.wantHistory("after Keep", outbox.HistoryRequest{}, "d", "c")
			f.wantHistory("of another sink after Keep", outbox.HistoryRequest{Sink: "mail"})
			f.require(f.stat().HistorySince == 20, "HistorySince is %d, want 20", f.stat().HistorySince)
		},
	}, {
		name: "history/keep-bytes",
		rule: "Keep.Bytes drops the oldest batches until HistoryBytes, which counts their Keys and Data, is no more. Zero drops all, and IDs are not reused.",
		run: func(f *outboxFixture) {
			keys := mapped([]string{"a", "b", "c"}, func(name string) string { return name + string(variedBytes(1000)) })
			f.addBatches(1, keys...)
			size, newest := f.stat().HistoryBytes, f.history(outbox.HistoryRequest{})
			f.require(size >= 6000 && len(newest) == 3, "HistoryBytes is %d for %d batches of 2,000 bytes", size, len(newest))
			f.settle(outbox.SettleRequest{Keep: &outbox.Keep{Bytes: size}})
			f.wantHistory("that just fits", outbox.HistoryRequest{}, keys[2], keys[1], keys[0])
			f.settle(outbox.SettleRequest{Keep: &outbox.Keep{Bytes: size - 1}})
			f.wantHistory("that was a byte over", outbox.HistoryRequest{}, keys[2], keys[1])
			f.addBatches(1, slices.Repeat([]string{"more"}, 40)...)
			f.on("mail").settle(outbox.SettleRequest{Keep: &outbox.Keep{}})
			f.wantHistory("after Keep with no Bytes", outbox.HistoryRequest{})
			stats := f.stat()
			f.require(stats.HistoryBytes == 0 && stats.HistorySince == 0, "with no batches, HistoryBytes is %d and HistorySince %d", stats.HistoryBytes, stats.HistorySince)
			f.addBatches(1, "later")
			f.wantHistory("up to an ID that was dropped", outbox.HistoryRequest{Before: newest[0].ID + 1})
		},
	}}
}

const dataPrefix = "data of "

func batchOf(keys string, at outbox.Time) *outbox.Receipts {
	return &outbox.Receipts{At: at, Keys: []byte(keys), Data: []byte(dataPrefix + keys)}
}

func (f *outboxFixture) addBatches(at outbox.Time, keys ...string) {
	for _, k := range keys {
		f.settle(outbox.SettleRequest{Receipts: batchOf(k, at)})
	}
}

// history pages through all that matches. A zero Limit is the largest.
func (f *outboxFixture) history(req outbox.HistoryRequest) (all []outbox.Receipts) {
	if req.Limit == 0 {
		req.Limit = outbox.MaxBatch
	}
	for {
		batches, more, err := f.store.History(f.ctx, req)
		f.ok("History", err)
		f.require(len(batches) <= req.Limit, "History returned %d batches, over the limit of %d", len(batches), req.Limit)
		for _, b := range batches {
			f.require(b.ID > 0 && (req.Before == 0 || b.ID < req.Before), "History returned the ID %d after %d", b.ID, req.Before)
			req.Before = b.ID
		}
		if all = append(all, batches...); !more || len(batches) == 0 {
			return all
		}
	}
}

// wantHistory checks batches that were made by batchOf.
func (f *outboxFixture) wantHistory(what string, req outbox.HistoryRequest, keys ...string) {
	batches := f.history(req)
	got := mapped(batches, func(b outbox.Receipts) string { return string(b.Keys) })
	f.require(slices.Equal(got, keys), "the history %s has the Keys %.20q, want %.20q", what, got, keys)
	for _, b := range batches {
		f.require(string(b.Data) == dataPrefix+string(b.Keys), "the history %s has the Data %.30q with the Keys %.20q", what, b.Data, b.Keys)
	}
}
