package delivery

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	tenants "github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// IDHash is what a row has for a message's id. Ids that start alike get hashes that
// do, so a batch of ids that start with the time, as sink.NewID's, ULIDs and
// UUIDv7s do, changes a few pages of an index and not one for each.
func IDHash(messageID string) int64 {
	const startBytes, restBits = 11, 40
	start := xxhash.Sum64String(messageID[:min(len(messageID), startBytes)])
	return int64(start<<restBits | xxhash.Sum64String(messageID)>>(64-restBits))
}

// settings returns how messages are enqueued for a sink. A process that does not
// send them follows those that do, where it has no setting of its own.
func (e *Engine) settings(sinkName string) (s sinkSettings) {
	route := e.Route(sinkName)
	if route == nil || e.NoWorkers {
		s = e.shared.settingsOf(sinkName)
	}
	if route != nil {
		s.Routes = s.Routes || route.Guard.Routes()
		if route.UniqueFor > 0 {
			s.UniqueFor = route.UniqueFor
		}
		s.MaxAge = max(s.MaxAge, route.Policy.MaxAge)
	}
	return s
}

// TenantOf returns the tenant of a message for a sink.
func (e *Engine) TenantOf(sinkName string, m *sink.Message) string {
	if m.Tenant != "" || len(m.Recipient) == 0 {
		return m.Tenant
	}
	return tenants.Of(m, e.settings(sinkName).Routes)
}

// NewRow returns the row of a message, which data encodes. It is due at once
// unless sendAt is later than accepted, and is exempt from unique_for.
func (e *Engine) NewRow(sinkName string, m *sink.Message, data []byte, accepted, sendAt outbox.Time) outbox.NewRow {
	row := outbox.Row{
		Lane:     outbox.Lane{Sink: sinkName, Tenant: e.TenantOf(sinkName, m)},
		OrderKey: m.OrderKey, IDHash: IDHash(m.ID), Accepted: accepted, Data: data,
	}
	if sendAt > accepted {
		row.Due = sendAt
	}
	if row.OrderKey != "" {
		row.Part = uint8(xxhash.Sum64String(row.OrderKey) % outbox.Parts)
	} else {
		row.Part = e.puts.parts.choose(e.sender(sinkName), row.Lane, accepted)
	}
	return outbox.NewRow{Row: row}
}

// DropRepeats makes a new message's row subject to its sink's unique_for.
func (e *Engine) DropRepeats(row *outbox.NewRow, messageID string) {
	if d := e.settings(row.Sink).UniqueFor; d > 0 {
		sum := sha256.Sum256(append(record.AppendString(record.AppendString(nil, row.Sink), row.Tenant), messageID...))
		// Starting as IDHash does keeps ids that start alike together in the index of unique ids too.
		sum[0], sum[1], sum[2] = byte(row.IDHash>>56), byte(row.IDHash>>48), byte(row.IDHash>>40)
		row.Unique, row.UniqueUntil = [16]byte(sum[:]), row.Accepted.Add(d)
	}
}

// partChooser spreads the messages that have no key over their tenant's parts.
// A tenant's first few in each second stay in a part that this process holds, so
// they are sent with no poll. The rest go round, and so reach other processes.
type partChooser struct {
	mu     sync.Mutex
	second outbox.Time
	counts map[outbox.Lane]int
}

// partRun is how many messages in a row go to the same part.
const partRun = 8

func (c *partChooser) choose(s *sender, lane outbox.Lane, now outbox.Time) uint8 {
	const perSecond = outbox.Time(time.Second / time.Microsecond)
	c.mu.Lock()
	if second := now / perSecond; second != c.second || c.counts == nil {
		c.second, c.counts = second, map[outbox.Lane]int{}
	}
	n := c.counts[lane]
	c.counts[lane] = n + 1
	first := uint8(c.second % outbox.Parts)
	c.mu.Unlock()

	if s != nil {
		held := sliceSet(s.slices.Load()).parts(firstSlice(lane.Tenant))
		for held != 0 && held>>first&1 == 0 {
			first = (first + 1) % outbox.Parts
		}
	}
	return uint8((int(first) + n/partRun) % outbox.Parts)
}

// putter is group commit for the rows of all sinks.
type putter struct {
	e     *Engine
	group *batch.Group[put]
	inbox *inboxState
	parts partChooser
	// smallUntil is until when small calls are expected, in nanoseconds since the clock started.
	smallUntil atomic.Int64
	// unsureUntil is, in the same way, until when a Put that failed may take effect.
	unsureUntil atomic.Int64

	// The rest belongs to the flush that is running.
	key  outbox.Key
	room *outbox.Room
	// joined is empty, and has space for several callers' rows.
	joined []outbox.NewRow
}

// put is one caller's share of a flush.
type put struct {
	rows    []outbox.NewRow
	queued  time.Time
	results []outbox.PutResult
	err     error
}

// flushBytes bounds the data that callers share a write for. More only makes them wait longer.
const flushBytes = 1 << 20

func newPutter(e *Engine) *putter {
	p := &putter{e: e, key: outbox.Key{Writer: rand.Text()}}
	p.group = batch.New(outbox.MaxBatch, flushBytes, p.flush)
	p.inbox = newInboxState(p)
	return p
}

// sharedBatch is how many of a large call's rows go into one write while small
// calls are coming too. Those wait for the write before theirs, and for their own.
const sharedBatch = 100

// share returns how many rows of a call may go into its next write.
func (p *putter) share(rows int) int {
	now := int64(time.Since(p.e.clock.start))
	if rows < sharedBatch/2 {
		p.smallUntil.Store(now + int64(time.Second))
	} else if now < p.smallUntil.Load() {
		return sharedBatch
	}
	return outbox.MaxBatch
}

// Put stores rows, in order. It returns a result for each up to the first that
// the store did not answer for, and then an error. Concurrent calls share writes.
// It keeps the Data of rows that are not forced.
func (e *Engine) Put(ctx context.Context, rows []outbox.NewRow) (results []outbox.PutResult, err error) {
	if e.Outbox == nil {
		return nil, errNoOutbox
	}
	if !e.supporting.Enter() {
		return nil, ErrClosed
	}
	defer e.supporting.Leave()
	// Once a row has found no room, storing a later one of its key would put them out of order.
	type key struct{ sink, tenant, orderKey string }
	var refused map[key]outbox.Outcome
	keyOf := func(r *outbox.NewRow) key { return key{r.Sink, r.Tenant, r.OrderKey} }
	results = make([]outbox.PutResult, 0, len(rows))
	for all := len(rows); len(rows) > 0; {
		if outcome, ok := refused[keyOf(&rows[0])]; ok {
			results, rows = append(results, outbox.PutResult{Outcome: outcome}), rows[1:]
			continue
		}
		n, size, most := 0, 0, e.puts.share(all)
		for n < min(len(rows), most) && size < batchBytes && refused[keyOf(&rows[n])] == outbox.Stored {
			n, size = n+1, size+len(rows[n].Data)
		}
		p := &put{rows: rows[:n]}
		if err := e.puts.doAfterArrivals(ctx, p, size); err != nil {
			return results, errcode.Unavailable.Errorf("storing the message: %w", err)
		}
		if results = append(results, p.results...); p.err != nil {
			return results, p.err
		}
		for i, result := range p.results {
			if rows[i].OrderKey != "" && (result.Outcome == outbox.SinkFull || result.Outcome == outbox.TenantFull) {
				if refused == nil {
					refused = map[key]outbox.Outcome{}
				}
				refused[keyOf(&rows[i])] = result.Outcome
			}
		}
		rows = rows[n:]
	}
	return results, nil
}

// Refusal returns the error for a row that found no room, or nil.
func (e *Engine) Refusal(row *outbox.NewRow, result outbox.PutResult) error {
	switch result.Outcome {
	case outbox.SinkFull:
		return errcode.Overflow.Errorf("the outbox of sink %q is at its capacity; wait for it to drain, cancel some messages, or raise capacity", row.Sink)
	case outbox.TenantFull:
		return errcode.Overflow.Errorf("the outbox of sink %q is nine tenths full, and keeps the rest for tenants with fewer messages than %q; "+
			"wait for it to drain, cancel some messages, or raise capacity", row.Sink, row.Tenant)
	case outbox.Stored, outbox.Duplicate, outbox.Deferred:
	}
	return nil
}

func (p *putter) flush(ctx context.Context, puts []*put) {
	if ctx.Done() == nil {
		ctx = p.e.detached
	}
	for len(puts) > 0 {
		// Callers stuck behind a stalled store fail in time, however many batches wait.
		if time.Since(puts[0].queued) > p.e.StoreTimeout {
			puts[0].err = errcode.Unavailable.Errorf("storing messages: the store did not answer within %s", p.e.StoreTimeout)
			puts = puts[1:]
			continue
		}
		n, rows := 1, puts[0].rows
		for ; n < len(puts) && len(rows)+len(puts[n].rows) <= outbox.MaxBatch; n++ {
			if n == 1 {
				rows = append(p.joined, rows...)
			}
			rows = append(rows, puts[n].rows...)
		}
		results, err := p.write(ctx, rows)
		if n > 1 {
			clear(rows)
			p.joined = rows[:0]
		}
		for _, one := range puts[:n] {
			switch {
			case err == nil:
				one.results, results = results[:len(one.rows):len(one.rows)], results[len(one.rows):]
			case n > 1 && errors.Is(err, errcode.InvalidArgument):
				p.flush(ctx, []*put{one}) // one bad row fails only its own caller
			default:
				one.err = err
			}
		}
		puts = puts[n:]
	}
}

func (p *putter) write(ctx context.Context, rows []outbox.NewRow) (results []outbox.PutResult, err error) {
	if p.room == nil {
		stats, err := p.e.Stat(ctx)
		if err != nil {
			return nil, err
		}
		// The last tenth is kept for the tenants that hold under a hundredth.
		p.room = &outbox.Room{Sink: stats.Capacity, Crowded: stats.Capacity - stats.Capacity/10, Tenant: (stats.Capacity + 99) / 100}
	}
	p.key.N++
	changes := p.e.changes.Load()
	req := outbox.PutRequest{Key: p.key, Rows: rows, Room: *p.room, Now: p.e.Now()}
	call := func(ctx context.Context) (err error) {
		results, err = p.e.Outbox.Put(ctx, req)
		return err
	}
	if err = p.e.store.write(ctx, "storing messages", call); errcode.Of(err) == errcode.Overflow && p.e.keeper.giveWay(ctx) {
		err = p.e.store.write(ctx, "storing messages", call)
	}
	if err == nil && len(results) != len(rows) {
		err = fmt.Errorf("storing messages: the store returned %d results for %d rows", len(results), len(rows))
	}
	if err != nil {
		p.unsureUntil.Store(int64(time.Since(p.e.clock.start) + outbox.KeyLifetime))
		p.e.notify(noticesOf(rows))
		return nil, err
	}
	p.e.tellOfPut(ownPut{rows, results, changes})
	return results, nil
}

func noticesOf(rows []outbox.NewRow) (notices []outbox.Notice) {
	for i := range rows {
		n := outbox.Notice{Lane: rows[i].Lane, Timed: rows[i].Due != 0}
		if len(notices) == 0 || notices[len(notices)-1] != n {
			notices = append(notices, n)
		}
	}
	return notices
}
