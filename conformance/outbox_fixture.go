package conformance

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/outbox"
)

// outboxFixture is a case's view of one sink in one outbox.
type outboxFixture struct {
	checks
	t       testing.TB
	ctx     context.Context
	harness OutboxHarness
	storage OutboxStorage
	store   outbox.Store
	sink    string
	// now is the caller's time in every call. It is the real time at which the
	// case began, since a store may forget unique ids by its own clock.
	now     outbox.Time
	counter *atomic.Int64
}

// check returns the first way in which the harness's store breaks c's rule.
func (c outboxCase) check(t testing.TB, h OutboxHarness) error {
	ctx, cancel := context.WithTimeout(t.Context(), caseLimit)
	defer cancel()
	base := outboxFixture{t: t, ctx: ctx, harness: h, sink: "orders", now: outbox.TimeOf(time.Now()), counter: new(atomic.Int64)}
	return catch(func() { c.run(base.fresh(c.capacity)) })
}

// fresh returns a fixture on new, empty storage.
func (f outboxFixture) fresh(capacity int64) *outboxFixture {
	f.storage = f.harness.New(f.t, capacity)
	f.adopt(f.storage.Open(f.ctx))
	return &f
}

// second returns a fixture on another handle to the same storage.
func (f outboxFixture) second() *outboxFixture {
	f.adopt(f.storage.Second(f.ctx, f.store))
	return &f
}

// on returns a fixture for another sink of the same store.
func (f outboxFixture) on(sink string) *outboxFixture {
	f.sink = sink
	return &f
}

// at returns a fixture whose calls are made at another time.
func (f outboxFixture) at(now outbox.Time) *outboxFixture {
	f.now = now
	return &f
}

func (f *outboxFixture) reopen() {
	f.ok("Close", f.store.Close())
	f.adopt(f.storage.Open(f.ctx))
}

func (f *outboxFixture) adopt(store outbox.Store, err error) {
	f.ok("opening the store", err)
	f.store = store
	f.t.Cleanup(func() {
		if err := store.Close(); err != nil {
			f.t.Errorf("Close: %v", err)
		}
	})
}

// together runs n workers at once, spread over two handles, and waits for them.
func (f *outboxFixture) together(n int, work func(f *outboxFixture, worker int)) {
	handles := []outboxFixture{*f, *f.second()}
	f.concurrently(f.ctx, n, func(ctx context.Context, worker int) {
		handle := handles[worker%2]
		handle.ctx = ctx
		work(&handle, worker)
	})
}

const (
	lastTime = outbox.Time(1 << 53)
	noBound  = 1 << 30 // as MaxBytes
)

// rowOption changes a row that is being made.
type rowOption func(*outbox.NewRow)

func inLane(tenant string, part uint8) rowOption {
	return func(r *outbox.NewRow) { r.Tenant, r.Part = tenant, part }
}
func ofTenant(tenant string) rowOption { return inLane(tenant, 0) }
func withKey(key string) rowOption     { return func(r *outbox.NewRow) { r.OrderKey = key } }
func dueAt(due outbox.Time) rowOption  { return func(r *outbox.NewRow) { r.Due = due } }
func withHash(hash int64) rowOption    { return func(r *outbox.NewRow) { r.IDHash = hash } }
func withData(data []byte) rowOption   { return func(r *outbox.NewRow) { r.Data = data } }
func withNote(note string) rowOption   { return func(r *outbox.NewRow) { r.Note = []byte(note) } }
func ofSize(size int) rowOption        { return withData(bytes.Repeat([]byte("x"), size)) }
func asReplay(r *outbox.NewRow)        { r.Rank = outbox.Replay }
func asHold(r *outbox.NewRow)          { r.Rank, r.Data = outbox.Hold, nil }
func forced(r *outbox.NewRow)          { r.Force = true }

func uniqueUntil(id byte, until outbox.Time) rowOption {
	return func(r *outbox.NewRow) { r.Unique, r.UniqueUntil = [16]byte{0: 0xff, 15: id}, until }
}

// row makes a message that differs from every other. Its Accepted is earlier than
// that of the rows made before it, so that no order by time passes for one by Seq.
func (f *outboxFixture) row(options ...rowOption) outbox.NewRow {
	n := f.counter.Add(1)
	r := outbox.NewRow{Row: outbox.Row{
		Lane: outbox.Lane{Sink: f.sink}, IDHash: n << 20, Accepted: f.now - outbox.Time(n), Data: fmt.Appendf(nil, "message %d", n),
	}}
	for _, option := range options {
		option(&r)
	}
	return r
}

func (f *outboxFixture) rows(n int, options ...rowOption) []outbox.NewRow {
	rows := make([]outbox.NewRow, n)
	for i := range rows {
		rows[i] = f.row(options...)
	}
	return rows
}

// request makes the first Put of a new writer.
func (f *outboxFixture) request(rows ...outbox.NewRow) outbox.PutRequest {
	return outbox.PutRequest{Key: outbox.Key{Writer: fmt.Sprint("writer", f.counter.Add(1)), N: 1}, Rows: rows, Now: f.now}
}

func (f *outboxFixture) submit(req outbox.PutRequest) []outbox.PutResult {
	results, err := f.store.Put(f.ctx, req)
	f.ok("Put", err)
	f.require(len(results) == len(req.Rows), "Put returned %d results for %d rows", len(results), len(req.Rows))
	for _, r := range results {
		f.require((r.Outcome == outbox.Stored) == (r.Seq > 0) && r.Seq < 1<<53, "Put returned the outcome %d with the Seq %d", r.Outcome, r.Seq)
	}
	return results
}

// put stores rows, and returns them with their Seq.
func (f *outboxFixture) put(rows ...outbox.NewRow) []outbox.Row {
	stored := make([]outbox.Row, len(rows))
	for i, result := range f.submit(f.request(rows...)) {
		f.require(result.Outcome == outbox.Stored, "Put refused row %d with the outcome %d", i, result.Outcome)
		stored[i] = rows[i].Row
		stored[i].Seq = result.Seq
	}
	return stored
}

func (f *outboxFixture) putOne(options ...rowOption) outbox.Row { return f.put(f.row(options...))[0] }

func (f *outboxFixture) wantOutcomes(what string, room outbox.Room, rows []outbox.NewRow, want ...outbox.Outcome) {
	req := f.request(rows...)
	req.Room = room
	got := mapped(f.submit(req), func(r outbox.PutResult) outbox.Outcome { return r.Outcome })
	f.require(slices.Equal(got, want), "%s: the outcomes are %v, want %v (0 is Stored, 1 Duplicate, 2 SinkFull, 3 TenantFull)", what, got, want)
}

func freshRange(tenant string, part uint8) outbox.Range {
	return outbox.Range{Tenant: tenant, Part: part, Limit: outbox.MaxBatch, MaxBytes: noBound}
}

func timedRange(tenant string, part uint8) outbox.Range {
	r := freshRange(tenant, part)
	r.Timed = true
	return r
}

func (f *outboxFixture) readUpTo(maxBytes int, ranges ...outbox.Range) []outbox.RangeResult {
	results, err := f.store.Read(f.ctx, outbox.ReadRequest{Sink: f.sink, Ranges: ranges, Now: f.now, MaxBytes: maxBytes})
	f.ok("Read", err)
	f.require(len(results) == len(ranges), "Read returned %d results for %d ranges", len(results), len(ranges))
	return results
}

func (f *outboxFixture) read(r outbox.Range) outbox.RangeResult { return f.readUpTo(noBound, r)[0] }

// wantRange checks a result. Next is the first row that was left, or nil if there is none.
func (f *outboxFixture) wantRange(what string, got outbox.RangeResult, next *outbox.Row, want ...outbox.Row) {
	f.wantSeqs(what, got.Rows, want...)
	f.require(got.More == (next != nil), "%s: More is %t", what, got.More)
	if next != nil {
		f.require(got.NextDue == next.Due, "%s: NextDue is %d, want %d", what, got.NextDue, next.Due)
	}
}

// queued returns the fresh and then the timed queue of the empty tenant's first lane, due or not.
func (f *outboxFixture) queued() []outbox.Row {
	results := f.at(lastTime).readUpTo(noBound, freshRange("", 0), timedRange("", 0))
	return slices.Concat(results[0].Rows, results[1].Rows)
}

func (f *outboxFixture) wantQueued(what string, want ...outbox.Row) {
	f.wantSeqs("the queues "+what, f.queued(), want...)
}

func (f *outboxFixture) scanPage(req outbox.ScanRequest) ([]outbox.Row, bool) {
	rows, more, err := f.store.Scan(f.ctx, req)
	f.ok("Scan", err)
	f.require(len(rows) <= req.Limit, "Scan returned %d rows, over the limit of %d", len(rows), req.Limit)
	return rows, more
}

// scan pages through all that matches. A zero Limit is the largest.
func (f *outboxFixture) scan(req outbox.ScanRequest) (all []outbox.Row) {
	if req.Limit == 0 {
		req.Limit = outbox.MaxBatch
	}
	for {
		rows, more := f.scanPage(req)
		for _, r := range rows {
			f.require(r.Seq > req.After && (req.Before == 0 || r.Seq < req.Before), "Scan returned the Seq %d, outside the bounds %d and %d", r.Seq, req.After, req.Before)
		}
		if all = append(all, rows...); !more || len(rows) == 0 {
			return all
		}
		if last := rows[len(rows)-1].Seq; req.Reverse {
			req.Before = last
		} else {
			req.After = last
		}
	}
}

func (f *outboxFixture) wantStored(what string, want ...outbox.Row) {
	f.wantSeqs("the sink's messages "+what, f.scan(outbox.ScanRequest{Sink: f.sink}), want...)
}

// get returns a row as it now is.
func (f *outboxFixture) get(r outbox.Row) outbox.Row {
	rows := f.scan(outbox.ScanRequest{Sink: r.Sink, Seqs: []int64{r.Seq}, MaxBytes: noBound})
	f.wantSeqs("Scan by Seq", rows, r)
	return rows[0]
}

func seqsOf(rows ...outbox.Row) []int64 {
	return mapped(rows, func(r outbox.Row) int64 { return r.Seq })
}

func (f *outboxFixture) wantSeqs(what string, gotRows []outbox.Row, wantRows ...outbox.Row) {
	got, want := seqsOf(gotRows...), seqsOf(wantRows...)
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	f.require(slices.Equal(got, want), "%s: got %d rows, want %d; from position %d, got the Seqs %v, want %v",
		what, len(got), len(want), i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
}

func (f *outboxFixture) wantRow(what string, got, want outbox.Row) {
	f.require(bytes.Equal(got.Data, want.Data), "%s: Data is %.40q (%d bytes), want %.40q (%d bytes)", what, got.Data, len(got.Data), want.Data, len(want.Data))
	f.require(bytes.Equal(got.Note, want.Note), "%s: Note is %.40q (%d bytes), want %.40q (%d bytes)", what, got.Note, len(got.Note), want.Note, len(want.Note))
	got.Data, got.Note, want.Data, want.Note = nil, nil, nil, nil
	f.require(reflect.DeepEqual(got, want), "%s: got %#v, want %#v", what, got, want)
}

// changeOf leaves out of the row what the contract lets a caller leave out.
func changeOf(r outbox.Row, action outbox.Action) outbox.Change {
	r.Data, r.Note = nil, nil
	return outbox.Change{Row: r, Action: action}
}

func removals(rows ...outbox.Row) []outbox.Change {
	return mapped(rows, func(r outbox.Row) outbox.Change { return changeOf(r, outbox.Remove) })
}

func postponement(r outbox.Row, due outbox.Time) outbox.Change {
	c := changeOf(r, outbox.Postpone)
	c.Due = due
	return c
}

func noted(c outbox.Change, note string) outbox.Change {
	c.Note = []byte(note)
	return c
}

// settle fills in the request's Sink and Now.
func (f *outboxFixture) settle(req outbox.SettleRequest) []outbox.ChangeResult {
	req.Sink, req.Now = f.sink, f.now
	results, err := f.store.Settle(f.ctx, req)
	f.ok("Settle", err)
	f.require(len(results) == len(req.Changes), "Settle returned %d results for %d changes", len(results), len(req.Changes))
	return results
}

// change changes rows that exist.
func (f *outboxFixture) change(changes ...outbox.Change) []outbox.ChangeResult {
	results := f.settle(outbox.SettleRequest{Changes: changes})
	for i, r := range results {
		f.require(r.Found, "Settle did not find the row of change %d", i)
	}
	return results
}

func (f *outboxFixture) remove(rows ...outbox.Row) []outbox.ChangeResult {
	return f.change(removals(rows...)...)
}

func (f *outboxFixture) stat() outbox.Stats {
	stats, err := f.store.Stat(f.ctx)
	f.ok("Stat", err)
	return stats
}

func (f *outboxFixture) sync(req outbox.SyncRequest) outbox.SyncResult {
	result, err := f.store.Sync(f.ctx, req)
	f.ok("Sync", err)
	f.require(len(result.Written) == len(req.Writes), "Sync returned %d versions for %d writes", len(result.Written), len(req.Writes))
	f.require(len(result.Entries) <= outbox.MaxBatch, "Sync returned %d entries, over MaxBatch", len(result.Entries))
	return result
}

// awkwardTexts are tenants, keys or names that careless storage would confuse
// or refuse. They are in bytewise order.
func awkwardTexts() []string {
	return []string{
		"\x00", "\x00\x00", "\x00\x01", "\x00\xff", "\x01", " ", "%", "'", "*", "0", "00", "A", "\\", "a", "a\x00", "a\x00\x00", "a\x00\x01b", "a\x00b", "a\x01", "a\n", "a ",
		"a:0", "a:b", "ab", "a|b", "a\xff", "e\u0301", "{a}", "é", "\xff", string(bytes.Repeat([]byte{0xff}, 255)), string(bytes.Repeat([]byte{0xff}, 256)),
	}
}

// variedBytes returns size bytes that take every value in turn.
func variedBytes(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(i + i>>8)
	}
	return b
}
