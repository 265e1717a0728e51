package conformance_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/test/brokenstore"
)

// broken is a store with one fault, the case that must catch it, and words
// that show that the case failed for that reason.
type broken struct {
	fault, caughtBy, finding string
	store                    brokenstore.Fault
}

func onAdd(alter func(*dlq.AddRequest)) brokenstore.Fault {
	return brokenstore.Fault{Add: func(ctx context.Context, s dlq.Store, req dlq.AddRequest) ([]dlq.ID, error) {
		req.Records = slices.Clone(req.Records)
		alter(&req)
		return s.Add(ctx, req)
	}}
}

func onRecord(alter func(*dlq.Record)) brokenstore.Fault {
	return onAdd(func(req *dlq.AddRequest) {
		for i := range req.Records {
			alter(&req.Records[i])
		}
	})
}

func afterGet(alter func([]dlq.Entry)) brokenstore.Fault {
	return brokenstore.Fault{Get: func(ctx context.Context, s dlq.Store, ids []dlq.ID) ([]dlq.Entry, error) {
		entries, err := s.Get(ctx, ids)
		alter(entries)
		return entries, err
	}}
}

func onScan(alter func(*dlq.ScanRequest)) brokenstore.Fault {
	return brokenstore.Fault{Scan: func(ctx context.Context, s dlq.Store, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
		alter(&req)
		return s.Scan(ctx, req)
	}}
}

func onLease(alter func(*dlq.LeaseRequest)) brokenstore.Fault {
	return brokenstore.Fault{Lease: func(ctx context.Context, s dlq.Store, req dlq.LeaseRequest) ([]dlq.Grant, error) {
		alter(&req)
		return s.Lease(ctx, req)
	}}
}

func afterLease(alter func(*dlq.Grant)) brokenstore.Fault {
	return brokenstore.Fault{Lease: func(ctx context.Context, s dlq.Store, req dlq.LeaseRequest) ([]dlq.Grant, error) {
		grants, err := s.Lease(ctx, req)
		for i := range grants {
			alter(&grants[i])
		}
		return grants, err
	}}
}

func onChange(alter func(*dlq.Change)) brokenstore.Fault {
	return brokenstore.Fault{Settle: func(ctx context.Context, s dlq.Store, req dlq.SettleRequest) ([]dlq.ID, error) {
		req.Changes = slices.Clone(req.Changes)
		for i := range req.Changes {
			alter(&req.Changes[i])
		}
		return s.Settle(ctx, req)
	}}
}

func onRemove(alter func(*dlq.RemoveRequest)) brokenstore.Fault {
	return brokenstore.Fault{Remove: func(ctx context.Context, s dlq.Store, req dlq.RemoveRequest) error {
		alter(&req)
		return s.Remove(ctx, req)
	}}
}

func afterStat(alter func(*dlq.Stats)) brokenstore.Fault {
	return brokenstore.Fault{Stat: func(ctx context.Context, s dlq.Store, sink string) (dlq.Stats, error) {
		stats, err := s.Stat(ctx, sink)
		alter(&stats)
		return stats, err
	}}
}

func brokenAdds() []broken {
	asText := onRecord(func(r *dlq.Record) { r.Data = bytes.ToValidUTF8(r.Data, []byte("?")) })
	keyless := onAdd(func(req *dlq.AddRequest) { req.Key = dlq.Key{} })
	holderless := onAdd(func(req *dlq.AddRequest) { req.Holder = "" })
	return []broken{
		{"keeps data as text", "add/exact", "Data from Get", asText},
		{"keeps times in milliseconds", "add/exact", "23:59:59.999 ", onRecord(func(r *dlq.Record) { r.At = r.At.Truncate(time.Millisecond) })},
		{"folds the case of sink names", "add/sinks-apart", `want "A"`, onAdd(func(req *dlq.AddRequest) { req.Sink = strings.ToLower(req.Sink) })},
		{"keeps data as text", "queue/exact", "Queue.Get", asText},
		{"ignores keys", "queue/lost-reply", "after lost replies", keyless},
		{"does not check a replay's lease", "replay/stalled", "after the replay", holderless},
		{"ignores keys", "key/repeat", "the repeat", keyless},
		{"accepts stragglers", "key/straggler", "succeeded after Seq", keyless},
		{"confuses writers", "key/scope", "two writers", onAdd(func(req *dlq.AddRequest) { req.Key.Writer = "one" })},
		{"forgets lineages", "lineage/members", "got 1 ids, want 3", onRecord(func(r *dlq.Record) { r.Lineage = dlq.ID{} })},
		{"does not check a replay's lease", "lineage/replay-needs-lease", "from position 1", holderless},
		{"refuses a failed replay when full", "capacity/failed-replay", "capacity of 2", holderless},
		{"trims on a failed replay", "trim/failed-replay", "after failed replays", holderless},
		{"overflows in silence", "capacity/refuses", "Add past capacity", brokenstore.Fault{
			Add: func(ctx context.Context, s dlq.Store, req dlq.AddRequest) ([]dlq.ID, error) {
				ids, _ := s.Add(ctx, req)
				return ids, nil
			},
		}},
		{"ignores cancellation", "context/ended", "Add returned the error <nil>", brokenstore.Fault{
			Add: func(ctx context.Context, s dlq.Store, req dlq.AddRequest) ([]dlq.ID, error) {
				return s.Add(context.WithoutCancel(ctx), req)
			},
		}},
	}
}

func brokenReads() []broken {
	return []broken{
		{"sorts what it gets", "get/order", "Get", afterGet(func(entries []dlq.Entry) {
			slices.SortFunc(entries, func(a, b dlq.Entry) int { return a.ID.Compare(b.ID) })
		})},
		{"lists members newest first", "lineage/members", "Members", afterGet(func(entries []dlq.Entry) {
			for _, e := range entries {
				slices.Reverse(e.Members)
			}
		})},
		{"includes a bound", "scan/bounds", "pages of", onScan(func(req *dlq.ScanRequest) {
			if !req.Before.IsZero() {
				req.Before.N++
			}
		})},
		{"ignores MaxBytes", "scan/max-bytes", "went on after", onScan(func(req *dlq.ScanRequest) { req.MaxBytes = 1 << 30 })},
		{"never scans notes", "settle/note", "Note from Scan", onScan(func(req *dlq.ScanRequest) { req.Notes = false })},
		{"ends paging early", "scan/order", "got 1 ids, want 24", brokenstore.Fault{
			Scan: func(ctx context.Context, s dlq.Store, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
				records, _, err := s.Scan(ctx, req)
				return records, false, err
			},
		}},
		{"shows some records late", "race/visible-in-order", "what the reader saw", brokenstore.Fault{
			Add: func(ctx context.Context, s dlq.Store, req dlq.AddRequest) ([]dlq.ID, error) {
				defer time.Sleep(time.Millisecond)
				return s.Add(ctx, req)
			},
			Scan: func(ctx context.Context, s dlq.Store, req dlq.ScanRequest) ([]dlq.Record, bool, error) {
				records, more, err := s.Scan(ctx, req)
				return slices.DeleteFunc(records, func(r dlq.Record) bool {
					return r.ID.MS == time.Now().UnixMilli() && bytes.HasSuffix(r.Data, []byte("0"))
				}), more, err
			},
		}},
	}
}

func brokenLeases() []broken {
	neverBusy := afterLease(func(g *dlq.Grant) { g.Busy = false })
	return []broken{
		{"is never busy", "lease/exclusive", "a second holder", neverBusy},
		{"is never busy", "replay/busy", "during a replay", neverBusy},
		{"is never busy and removes slowly", "replay/two-operators", "was sent 2 times", brokenstore.Fault{
			Lease: neverBusy.Lease,
			Remove: func(ctx context.Context, s dlq.Store, req dlq.RemoveRequest) error {
				time.Sleep(time.Millisecond)
				return s.Remove(ctx, req)
			},
		}},
		{"drops notes", "queue/discard", "bulk replay after a discard", onChange(func(c *dlq.Change) { c.Note = nil })},
		{"never releases", "replay/cancelled", "someone else", onChange(func(c *dlq.Change) { c.Release, c.For = false, time.Hour })},
		{"leases for ever", "lease/expires", "a lease to run out", onLease(func(req *dlq.LeaseRequest) { req.TTL = 24 * time.Hour })},
		{"does not renew", "settle/renews", "after its lease was renewed", onChange(func(c *dlq.Change) { c.For = 0 })},
		{"cuts notes", "settle/note", "65536 bytes", onChange(func(c *dlq.Change) { c.Note = c.Note[:min(len(c.Note), 64<<10)] })},
		{"hides lost leases", "settle/lost", "lost", brokenstore.Fault{
			Settle: func(ctx context.Context, s dlq.Store, req dlq.SettleRequest) ([]dlq.ID, error) {
				_, err := s.Settle(ctx, req)
				return nil, err
			},
		}},
		{"leases a batch one by one", "race/lease", "not atomic", brokenstore.LeasesOneByOne()},
	}
}

func brokenUpkeep() []broken {
	firstOnly := onRemove(func(req *dlq.RemoveRequest) { req.IDs, req.Lineages = slices.Concat(req.IDs, req.Lineages), nil })
	overeager := onRemove(func(req *dlq.RemoveRequest) { req.Lineages = slices.Concat(req.IDs, req.Lineages) })
	return []broken{
		{"removes only a lineage's first record", "remove/lineages", "after Remove", firstOnly},
		{"removes a lineage with its first record", "lineage/outlives-first", "got 0 ids", overeager},
		{"removes only a lineage's first record", "replay/delivers", "after deliveries", firstOnly},
		{"ignores removals by id", "replay/does-not-grow", "got 101 ids, want 11", onRemove(func(req *dlq.RemoveRequest) { req.IDs = nil })},
		{"ignores removals by id", "trim/by-age", "after Remove with Trim", onRemove(func(req *dlq.RemoveRequest) { req.IDs = nil })},
		{"trims at capacity", "capacity/refuses", "Add past capacity", brokenstore.Fault{
			Retention: func(r dlq.Retention) dlq.Retention { return dlq.Retention{MaxLen: r.Capacity} },
		}},
		{"trims too much", "trim/oldest", "Count is 9", brokenstore.Fault{
			Retention: func(r dlq.Retention) dlq.Retention { return dlq.Retention{MaxLen: r.MaxLen - 1} },
		}},
		{"never trims", "trim/oldest", "Count is 311", brokenstore.Fault{Retention: func(dlq.Retention) dlq.Retention { return dlq.Retention{} }}},
		{"has one identity for all", "stat/store", "share the Identity", afterStat(func(s *dlq.Stats) { s.Identity = "memory" })},
		{"forgets emptied sinks", "stat/sinks", "Stat lists", afterStat(func(s *dlq.Stats) {
			s.Sinks = slices.DeleteFunc(s.Sinks, func(sink dlq.SinkStats) bool { return sink.Count == 0 })
		})},
		{"keeps no hourly counts", "stat/hourly", "Hourly has 0", afterStat(func(s *dlq.Stats) {
			for _, sink := range s.Sinks {
				clear(sink.Hourly)
			}
		})},
		{"works after Close", "close/later-calls", "succeeded after Close", brokenstore.Fault{IgnoreClose: true}},
		{"loses its newest record on reopening", "reopen/records", "after reopening", brokenstore.Fault{
			Open: func(ctx context.Context, s dlq.Store) error {
				newest, _, err := s.Scan(ctx, dlq.ScanRequest{Sink: "orders", Reverse: true, Limit: 1, MaxBytes: 1})
				if len(newest) == 0 {
					return err
				}
				return s.Remove(ctx, dlq.RemoveRequest{Sink: "orders", IDs: []dlq.ID{newest[0].ID}})
			},
		}},
	}
}
