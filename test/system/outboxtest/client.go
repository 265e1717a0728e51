package outboxtest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/parsec/parsec/outbox"
)

// plenty is more bytes than any call can return.
const plenty = 1 << 20

// known is what the clients of one sink have learnt from the store's answers.
type known struct {
	mu       sync.Mutex
	rows     []outbox.Row
	versions map[string]int64
}

// client makes random calls about one sink. It has few tenants, keys, ids and
// entries to choose from, so that calls meet.
type client struct {
	sink   string
	known  *known
	random *rand.Rand
	key    outbox.Key
	now    outbox.Time
	// lastPut is the one that may be repeated.
	lastPut *putCall
}

func pick[T any](c *client, choices ...T) T { return choices[c.random.IntN(len(choices))] }

func (c *client) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *client) tenant() string { return pick(c, "", "a", "a\x00") }

func (c *client) nearNow() outbox.Time { return c.now + outbox.Time(c.random.IntN(9)-4) }

func (c *client) text() []byte { return fmt.Appendf(nil, "\x00%x", c.random.Uint32()) }

// recent returns up to n different rows, most of which are still stored.
func (c *client) recent(n int) []outbox.Row {
	c.known.mu.Lock()
	defer c.known.mu.Unlock()
	rows := slices.Clone(c.known.rows[max(len(c.known.rows)-12, 0):])
	c.random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	return rows[:min(n, len(rows))]
}

func (c *client) run(ctx context.Context, store outbox.Store, next call) error {
	if err := next.run(ctx, store); err != nil {
		return fmt.Errorf("%s: %w", describe(next), err)
	}
	c.known.mu.Lock()
	defer c.known.mu.Unlock()
	switch done := next.(type) {
	case *putCall:
		for i, result := range done.results {
			if row := done.Rows[i].Row; result.Outcome == outbox.Stored && done.repeats == nil {
				row.Seq = result.Seq
				c.known.rows = append(c.known.rows, row)
			}
		}
	case *settleCall:
		// A row is forgotten only when it is found to be gone, so some calls name one that is.
		for i, result := range done.results {
			c.known.rows = slices.DeleteFunc(c.known.rows, func(r outbox.Row) bool { return !result.Found && r.Seq == done.Changes[i].Row.Seq })
		}
	case *writeCall:
		for i, version := range done.written {
			c.known.versions[done.writes[i].Name] = max(version, c.known.versions[done.writes[i].Name])
		}
	}
	return nil
}

func (c *client) put() call {
	if c.lastPut != nil && c.oneIn(8) {
		return &putCall{PutRequest: c.lastPut.PutRequest, repeats: c.lastPut}
	}
	c.key.N++
	req := outbox.PutRequest{Key: c.key, Now: c.now, Room: pick(c, outbox.Room{}, outbox.Room{Sink: 10, Crowded: 6, Tenant: 3})}
	for range 1 + c.random.IntN(4) {
		req.Rows = append(req.Rows, c.newRow())
	}
	c.lastPut = &putCall{PutRequest: req}
	return c.lastPut
}

func (c *client) newRow() outbox.NewRow {
	row := outbox.NewRow{Force: c.oneIn(8), Row: outbox.Row{
		Lane: outbox.Lane{Sink: c.sink, Tenant: c.tenant()}, OrderKey: pick(c, "", "k", "k", "k\x00"), IDHash: pick[int64](c, -1, 2, 3),
		Accepted: c.nearNow(), Due: pick(c, 0, 0, c.nearNow()), Data: c.text(), Note: pick(c, nil, c.text()),
	}}
	if row.OrderKey == "" {
		row.Part = pick[uint8](c, 0, outbox.Parts-1)
	} else if c.oneIn(5) {
		row.Rank = pick(c, outbox.Replay, outbox.Hold)
	}
	if row.Rank == outbox.Hold {
		row.Data = nil
	} else if c.oneIn(3) {
		id := sha256.Sum256(fmt.Append(nil, c.sink, c.random.IntN(4)))
		row.Unique, row.UniqueUntil = [16]byte(id[:]), c.now+6
	}
	return row
}

func (c *client) settle() call {
	req := outbox.SettleRequest{Sink: c.sink, Now: c.now}
	for _, row := range c.recent(1 + c.random.IntN(4)) {
		change := outbox.Change{Row: row, Action: pick(c, outbox.Remove, outbox.Remove, outbox.Remove, outbox.Postpone, outbox.Annotate)}
		if row.OrderKey != "" && c.oneIn(10) {
			change.Action = outbox.MakeHold
		}
		if change.Action == outbox.Postpone {
			change.Due = c.nearNow()
		}
		change.Note = pick(c, nil, c.text())
		req.Changes = append(req.Changes, change)
	}
	if c.oneIn(2) {
		req.Receipts = &outbox.Receipts{At: c.now, Keys: c.text(), Data: c.text()}
	}
	return &settleCall{SettleRequest: req}
}

// queues returns a range for the whole of each queue that may have rows.
func queues() (ranges []outbox.Range) {
	for _, tenant := range []string{"", "a", "a\x00"} {
		for _, part := range []uint8{0, outbox.Parts - 1} {
			for _, timed := range []bool{false, true} {
				ranges = append(ranges, outbox.Range{Tenant: tenant, Part: part, Timed: timed, Limit: 100, MaxBytes: plenty})
			}
		}
	}
	return ranges
}

func (c *client) read() call {
	req := outbox.ReadRequest{Sink: c.sink, Now: c.now, MaxBytes: plenty, Ranges: queues()}
	for i := range req.Ranges {
		q := &req.Ranges[i]
		q.Limit, q.Newest = 1+c.random.IntN(3), !q.Timed && c.oneIn(4)
		for _, row := range c.recent(c.random.IntN(3)) {
			if c.oneIn(3) && (row.Due != 0) == q.Timed {
				q.After = row.Position()
			} else {
				q.Skip = append(q.Skip, row.Seq)
			}
		}
	}
	return &readCall{ReadRequest: req}
}

// readOne reads one queue, since several need not be read at the same moment.
func (c *client) readOne() call {
	return &readCall{ReadRequest: outbox.ReadRequest{Sink: c.sink, Now: c.now, MaxBytes: plenty, Ranges: []outbox.Range{pick(c, queues()...)}}}
}

func (c *client) scan() call {
	req := outbox.ScanRequest{Sink: c.sink, Reverse: c.oneIn(2), Limit: pick(c, 2, outbox.MaxBatch), MaxBytes: pick(c, 0, plenty)}
	switch tenant := c.tenant(); c.random.IntN(5) {
	case 0:
		for _, row := range c.recent(4) {
			req.Seqs = append(req.Seqs, row.Seq)
		}
	case 1:
		req.IDHashes = []int64{-1, 3}
	case 2:
		req.Tenant = &tenant
	case 3:
		req.Holds = true
	}
	for _, row := range c.recent(c.random.IntN(2)) {
		*pick(c, &req.After, &req.Before) = row.Seq
	}
	return &scanCall{ScanRequest: req}
}

func (c *client) write() call {
	c.known.mu.Lock()
	defer c.known.mu.Unlock()
	next := &writeCall{}
	for _, name := range pick(c, []string{"x"}, []string{"y"}, []string{"x", "y"}) {
		name = c.sink + name
		seen := c.known.versions[name]
		next.writes = append(next.writes, outbox.Write{Entry: outbox.Entry{Name: name, Value: c.text(), Version: pick(c, seen, seen, seen, 0, outbox.AnyVersion)}})
	}
	return next
}

// readAll returns calls that between them read all that has been stored since start.
func (c *client) readAll(start outbox.SyncResult) []call {
	return []call{
		&scanCall{ScanRequest: outbox.ScanRequest{Sink: c.sink, Limit: outbox.MaxBatch, MaxBytes: plenty}},
		&scanCall{ScanRequest: outbox.ScanRequest{Sink: c.sink, Limit: outbox.MaxBatch, Holds: true}},
		&readCall{ReadRequest: outbox.ReadRequest{Sink: c.sink, Now: c.now + 100, MaxBytes: plenty, Ranges: queues()}},
		&countCall{sink: c.sink}, &newsCall{start: start}, &historyCall{sink: c.sink},
	}
}
