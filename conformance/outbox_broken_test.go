package conformance_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/outbox"
)

// outboxFault changes how some calls of a sound store behave. A nil field changes nothing.
type outboxFault struct {
	put     func(context.Context, outbox.Store, outbox.PutRequest) ([]outbox.PutResult, error)
	settle  func(context.Context, outbox.Store, outbox.SettleRequest) ([]outbox.ChangeResult, error)
	sync    func(context.Context, outbox.Store, outbox.SyncRequest) (outbox.SyncResult, error)
	read    func(*outbox.ReadRequest)
	scan    func(*outbox.ScanRequest)
	lanes   func(*outbox.LanesRequest)
	history func(*outbox.HistoryRequest)
	uniques func(*outbox.UniquesRequest)
	stat    func(*outbox.Stats)
	close   func(outbox.Store) error
}

type brokenOutbox struct {
	outbox.Store
	outboxFault
}

func (f outboxFault) harness() conformance.OutboxHarness {
	return conformance.OutboxHarness{New: func(t testing.TB, capacity int64) conformance.OutboxStorage {
		memory, err := memdlq.New(memdlq.WithCapacity(capacity))
		if err != nil {
			t.Fatal(err)
		}
		return conformance.OutboxStorage{Open: func(ctx context.Context) (outbox.Store, error) {
			s, err := memory.Outbox(ctx)
			return brokenOutbox{s, f}, err
		}}
	}}
}

func altered[T any](v T, alter func(*T)) T {
	if alter != nil {
		alter(&v)
	}
	return v
}

func (s brokenOutbox) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	if req.Rows = slices.Clone(req.Rows); s.put != nil {
		return s.put(ctx, s.Store, req)
	}
	return s.Store.Put(ctx, req)
}

func (s brokenOutbox) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	if req.Changes = slices.Clone(req.Changes); s.settle != nil {
		return s.settle(ctx, s.Store, req)
	}
	return s.Store.Settle(ctx, req)
}

func (s brokenOutbox) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	if req.Writes = slices.Clone(req.Writes); s.sync != nil {
		return s.sync(ctx, s.Store, req)
	}
	return s.Store.Sync(ctx, req)
}

func (s brokenOutbox) Read(ctx context.Context, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
	req.Ranges = slices.Clone(req.Ranges)
	return s.Store.Read(ctx, altered(req, s.read))
}

func (s brokenOutbox) Scan(ctx context.Context, req outbox.ScanRequest) ([]outbox.Row, bool, error) {
	return s.Store.Scan(ctx, altered(req, s.scan))
}

func (s brokenOutbox) Lanes(ctx context.Context, req outbox.LanesRequest) ([]outbox.LaneStats, bool, error) {
	return s.Store.Lanes(ctx, altered(req, s.lanes))
}

func (s brokenOutbox) History(ctx context.Context, req outbox.HistoryRequest) ([]outbox.Receipts, bool, error) {
	return s.Store.History(ctx, altered(req, s.history))
}

func (s brokenOutbox) Uniques(ctx context.Context, req outbox.UniquesRequest) ([]outbox.Unique, string, error) {
	req.Add = slices.Clone(req.Add)
	return s.Store.Uniques(ctx, altered(req, s.uniques))
}

func (s brokenOutbox) Stat(ctx context.Context) (outbox.Stats, error) {
	stats, err := s.Store.Stat(ctx)
	return altered(stats, s.stat), err
}

func (s brokenOutbox) Close() error {
	if s.close != nil {
		return s.close(s.Store)
	}
	return s.Store.Close()
}

func each[T any](items []T, alter func(*T)) {
	for i := range items {
		alter(&items[i])
	}
}

func onPut(alter func(*outbox.PutRequest)) outboxFault {
	return outboxFault{put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
		return s.Put(ctx, altered(req, alter))
	}}
}

func onNewRow(alter func(*outbox.NewRow)) outboxFault {
	return onPut(func(req *outbox.PutRequest) { each(req.Rows, alter) })
}

func onRange(alter func(*outbox.Range)) outboxFault {
	return outboxFault{read: func(req *outbox.ReadRequest) { each(req.Ranges, alter) }}
}

func onSettle(alter func(*outbox.SettleRequest)) outboxFault {
	return outboxFault{settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
		return s.Settle(ctx, altered(req, alter))
	}}
}

func onRowChange(alter func(*outbox.Change)) outboxFault {
	return onSettle(func(req *outbox.SettleRequest) { each(req.Changes, alter) })
}

func settleDuesWhateverTheStep(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	bare := altered(req, func(bare *outbox.SettleRequest) { bare.Changes = slices.Clone(bare.Changes) })
	each(bare.Changes, func(c *outbox.Change) { c.Note = nil })
	results, err := s.Settle(ctx, bare)
	if err == nil {
		_, err = s.Settle(ctx, req)
	}
	return results, err
}

func onChangeResult(alter func(*outbox.ChangeResult)) outboxFault {
	return outboxFault{settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
		results, err := s.Settle(ctx, req)
		each(results, alter)
		return results, err
	}}
}

func onWrite(alter func(*outbox.Write)) outboxFault {
	return outboxFault{sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
		each(req.Writes, alter)
		return s.Sync(ctx, req)
	}}
}

func afterSync(alter func(*outbox.SyncResult)) outboxFault {
	return outboxFault{sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
		result, err := s.Sync(ctx, req)
		return altered(result, alter), err
	}}
}

// caughtFault is a fault, the case that must catch it, and words that show that the case failed for that reason.
type caughtFault struct {
	name, caughtBy, finding string
	fault                   outboxFault
}

func TestEachOutboxFaultIsCaughtByItsCase(t *testing.T) {
	for _, c := range slices.Concat(rowFaults(), entryAndHistoryFaults(), raceFaults()) {
		t.Run(c.name+"/"+c.caughtBy, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if err := conformance.CheckOutbox(t, outboxFault{}.harness(), c.caughtBy); err != nil {
					t.Fatalf("the case fails without the fault: %v", err)
				}
				err := conformance.CheckOutbox(t, c.fault.harness(), c.caughtBy)
				if err == nil || !strings.Contains(err.Error(), c.finding) {
					t.Fatalf("the case found %v, want a finding with %q", err, c.finding)
				}
			})
		})
	}
}

func rowFaults() []caughtFault {
	keyless := onPut(func(req *outbox.PutRequest) { req.Key = outbox.Key{} })
	return []caughtFault{
		{"keeps data as text", "put/exact", "Data is", onNewRow(func(r *outbox.NewRow) { r.Data = bytes.ToValidUTF8(r.Data, nil) })},
		{"keeps hashes as floats", "put/exact", "IDHash", onNewRow(func(r *outbox.NewRow) { r.IDHash &^= 1 })},
		{"cuts tenants at a zero byte", "put/tenants-apart", "of one tenant", onNewRow(func(r *outbox.NewRow) { r.Tenant, _, _ = strings.Cut(r.Tenant, "\x00") })},
		{"ignores writers' keys", "key/repeat", "the repeat", keyless},
		{"accepts stragglers", "key/straggler", "succeeded after", keyless},
		{"ignores unique ids", "unique/duplicate", "in one Put", onNewRow(func(r *outbox.NewRow) { r.UniqueUntil = 0 })},
		{"keeps unique ids too long", "unique/runs-out", "as it runs out", onPut(func(req *outbox.PutRequest) { req.Now-- })},
		{"ignores Force", "room/sink", "past the bound", onNewRow(func(r *outbox.NewRow) { r.Force = false })},
		{"ignores Crowded", "room/tenant", "as the sink gets crowded", onPut(func(req *outbox.PutRequest) { req.Room.Crowded = 0 })},
		{"includes After", "read/fresh", "the last page", onRange(func(r *outbox.Range) { r.After.Seq = max(r.After.Seq-1, 0) })},
		{"reads what is not due", "read/timed", "all that is due", outboxFault{read: func(req *outbox.ReadRequest) { req.Now++ }}},
		{"ignores Newest", "read/newest", "the newest two", onRange(func(r *outbox.Range) { r.Newest = false })},
		{"ignores Skip", "read/skip", "the fresh queue", onRange(func(r *outbox.Range) { r.Skip = nil })},
		{"ignores a request's MaxBytes", "read/max-bytes", "meets the request's", outboxFault{read: func(req *outbox.ReadRequest) { req.MaxBytes = 1 << 30 }}},
		{"finds every row", "settle/missing", "Found is", onChangeResult(func(r *outbox.ChangeResult) { r.Found = true })},
		{"postpones only to later", "settle/postpone", "after Postpone", onRowChange(func(c *outbox.Change) { c.Due = max(c.Due, 60) })},
		{"cuts notes", "settle/note", "65536 bytes", onRowChange(func(c *outbox.Change) { c.Note = c.Note[:min(len(c.Note), 64<<10)] })},
		{"takes late notes", "settle/late-note", "after a lower step", outboxFault{settle: settleDuesWhateverTheStep}},
		{"never says Late", "settle/late-note", "Late is [false", onChangeResult(func(r *outbox.ChangeResult) { r.Late = false })},
		{"ignores order keys", "order/one-at-a-time", "of one key", onNewRow(func(r *outbox.NewRow) { r.OrderKey = "" })},
		{"does not raise Due", "order/one-at-a-time", "the first row", onSettle(func(req *outbox.SettleRequest) { req.Now = 0 })},
		{"never says Advanced", "order/remove-behind", "Advanced", onChangeResult(func(r *outbox.ChangeResult) { r.Advanced = false })},
		{"ignores ranks", "order/rank", "after two replays", onNewRow(func(r *outbox.NewRow) { r.Rank = outbox.Ordinary })},
		{"makes no holds", "hold/make", "the hold is", onRowChange(func(c *outbox.Change) { c.Action = min(c.Action, outbox.Annotate) })},
		{"takes the empty tenant for any", "scan/filters", "the empty tenant", outboxFault{scan: func(req *outbox.ScanRequest) {
			if req.Tenant != nil && *req.Tenant == "" {
				req.Tenant = nil
			}
		}}},
		{"always scans Data", "scan/max-bytes", "with no MaxBytes", outboxFault{scan: func(req *outbox.ScanRequest) { req.MaxBytes = max(req.MaxBytes, 1) }}},
		{"leaves out From", "lanes/pages", "Lanes returned", outboxFault{lanes: func(req *outbox.LanesRequest) { req.From += "\x00" }}},
		{"counts holds as messages", "stat/sinks", "of three sinks", outboxFault{stat: func(s *outbox.Stats) { each(s.Sinks, func(s *outbox.SinkStats) { s.Count += s.Holds }) }}},
		{"has one identity for all", "stat/store", "share the Identity", outboxFault{stat: func(s *outbox.Stats) { s.Identity = "memory" }}},
		{"works after Close", "close/later-calls", "succeeded after Close", outboxFault{close: func(outbox.Store) error { return nil }}},
		{"ignores cancellation", "context/ended", "Put returned the error <nil>", outboxFault{
			put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
				return s.Put(context.WithoutCancel(ctx), req)
			},
		}},
	}
}

func entryAndHistoryFaults() []caughtFault {
	return []caughtFault{
		{"ignores versions", "entries/compare-and-set", "created an entry", onWrite(func(w *outbox.Write) { w.Version = outbox.AnyVersion })},
		{"keeps entries for ever", "entries/ttl", "an entry to run out", onWrite(func(w *outbox.Write) { w.TTL = 0 })},
		{"ends paging early", "entries/since", "paging returned 1000", afterSync(func(r *outbox.SyncResult) { r.More = false })},
		{"never says Timed", "notices/lanes", "not Timed", afterSync(func(r *outbox.SyncResult) { each(r.Notices, func(n *outbox.Notice) { n.Timed = false }) })},
		{"takes all rows for the caller's own", "notices/own", "no notice", outboxFault{
			sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
				result, err := s.Sync(ctx, req)
				if req.Writer != "" {
					result.Notices = nil
				}
				return result, err
			},
		}},
		{"calls every row the first of its key", "order/first", "First is set", outboxFault{
			put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
				results, err := s.Put(ctx, req)
				each(results, func(r *outbox.PutResult) { r.First = true })
				return results, err
			},
		}},
		{"drops notices in silence", "notices/many", "no notice", afterSync(func(r *outbox.SyncResult) { r.Notices = r.Notices[:min(len(r.Notices), 1000)] })},
		{"ignores Contains", "history/search", "with Contains", outboxFault{history: func(req *outbox.HistoryRequest) { req.Contains = nil }}},
		{"ignores Rewrite", "history/rewrite", "after Rewrite", onSettle(func(req *outbox.SettleRequest) { req.Rewrite = nil })},
		{"ignores Was", "history/rewrite", "from other Keys", outboxFault{
			settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
				each(req.Rewrite, func(r *outbox.Rewrite) {
					if now, _, _ := s.History(ctx, outbox.HistoryRequest{Before: r.ID + 1, Limit: 1}); len(now) > 0 {
						r.Was = now[0].Keys
					}
				})
				return s.Settle(ctx, req)
			},
		}},
		{"adds no unique ids", "uniques/add", "just before", outboxFault{uniques: func(req *outbox.UniquesRequest) { req.Add = nil }}},
		{"rounds the times of unique ids", "uniques/pages", "with the times", outboxFault{uniques: func(req *outbox.UniquesRequest) {
			each(req.Add, func(u *outbox.Unique) { u.Until &^= 1 })
		}}},
		{"ignores Keep", "history/keep-bytes", "a byte over", onSettle(func(req *outbox.SettleRequest) { req.Keep = nil })},
		{"adds receipts apart", "history/once", "after a repeat", outboxFault{
			settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
				if _, err := s.Settle(ctx, outbox.SettleRequest{Sink: req.Sink, Receipts: req.Receipts}); err != nil {
					return nil, err
				}
				req.Receipts = nil
				return s.Settle(ctx, req)
			},
		}},
		{"loses its history on closing", "reopen/entries-and-history", "HistoryBytes changed", outboxFault{close: func(s outbox.Store) error {
			_, _ = s.Settle(context.Background(), outbox.SettleRequest{Sink: "orders", Keep: &outbox.Keep{}}) // it fails on a second Close
			return s.Close()
		}}},
	}
}

// raceFaults do in two steps what must be one. In fake time, the sleep between
// the steps makes the race happen every time.
func raceFaults() []caughtFault {
	return []caughtFault{
		{"stores a Put row by row", "race/visible-in-order", "part of a Put", outboxFault{
			put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) (all []outbox.PutResult, _ error) {
				for row := range slices.Chunk(req.Rows, 1) {
					results, err := s.Put(ctx, outbox.PutRequest{Rows: row})
					if all = append(all, results...); err != nil {
						return nil, err
					}
					time.Sleep(time.Millisecond)
				}
				return all, nil
			},
		}},
		{"checks room before it writes", "race/room", "after the race", outboxFault{
			put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
				if stats, _ := s.Stat(ctx); len(stats.Sinks) == 0 || stats.Sinks[0].Count+int64(len(req.Rows)) <= req.Room.Sink {
					req.Room = outbox.Room{}
				}
				time.Sleep(time.Millisecond)
				return s.Put(ctx, req)
			},
		}},
		{"looks for the next row before it removes", "race/put-and-remove", "Advanced is not set", outboxFault{
			put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
				time.Sleep(time.Millisecond)
				return s.Put(ctx, req)
			},
			settle: func(ctx context.Context, s outbox.Store, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
				_, another, _ := s.Scan(ctx, outbox.ScanRequest{Sink: req.Sink, Limit: 1})
				time.Sleep(2 * time.Millisecond)
				results, err := s.Settle(ctx, req)
				each(results, func(r *outbox.ChangeResult) { r.Advanced = another })
				return results, err
			},
		}},
		{"compares before it sets", "race/compare-and-set", "the counter is", outboxFault{
			sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
				if now, _ := s.Sync(ctx, outbox.SyncRequest{}); len(req.Writes) == 1 && (len(now.Entries) == 0 || now.Entries[0].Version == req.Writes[0].Version) {
					req.Writes[0].Version = outbox.AnyVersion
				}
				time.Sleep(time.Millisecond)
				return s.Sync(ctx, req)
			},
		}},
		{"takes its cursors after it reads", "race/noticed", "the watcher found", takesCursorsLate()},
		{"takes its cursors after it reads", "race/versions", "the reader saw", takesCursorsLate()},
	}
}

func takesCursorsLate() outboxFault {
	return outboxFault{
		put: func(ctx context.Context, s outbox.Store, req outbox.PutRequest) ([]outbox.PutResult, error) {
			time.Sleep(time.Millisecond)
			return s.Put(ctx, req)
		},
		sync: func(ctx context.Context, s outbox.Store, req outbox.SyncRequest) (outbox.SyncResult, error) {
			result, err := s.Sync(ctx, req)
			time.Sleep(time.Millisecond)
			later, _ := s.Sync(ctx, outbox.SyncRequest{Watch: true})
			result.Cursor, result.Version = later.Cursor, later.Version
			return result, err
		},
	}
}
