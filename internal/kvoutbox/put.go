package kvoutbox

import (
	"context"
	"slices"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// maxData keeps a value well inside what a bolt file can address.
const maxData = 1 << 30

// put is a PutRequest that shares no slice with its caller: the Data and Note
// of its rows are encoded values.
type put struct {
	outbox.PutRequest
	size int
}

func (s *store) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	p, err := newPut(req)
	if err != nil {
		return nil, err
	}
	for {
		var results []outbox.PutResult
		err := s.update(ctx, p.size, func(tx *txn) (err error) {
			results, err = p.apply(tx)
			return err
		})
		if err == nil {
			return results, nil
		}
		if !s.MakeRoom(ctx, err, p.size) {
			return nil, err
		}
	}
}

func newPut(req outbox.PutRequest) (*put, error) {
	p := &put{PutRequest: req}
	p.Rows = slices.Clone(req.Rows)
	for i := range p.Rows {
		r := &p.Rows[i]
		if len(r.Data) > maxData {
			return nil, errcode.InvalidArgument.Errorf("a message of %d bytes is over the store's limit of 1 GiB", len(r.Data))
		}
		r.Data = encodeBytes(r.Data)
		if len(r.Note) > 0 {
			r.Note = encodeBytes(r.Note)
		}
		p.size += rowSize(&r.Row)
	}
	return p, nil
}

// rowSize is about what a row takes, with its keys in the indexes.
func rowSize(r *outbox.Row) int {
	return len(r.Data) + len(r.Note) + 4*(overhead+len(r.Sink)+len(r.Tenant)) + 2*len(r.OrderKey)
}

func (p *put) apply(tx *txn) ([]outbox.PutResult, error) {
	switch last, known := tx.lastPut(p.Key.Writer); {
	case known && p.Key.N == last.n:
		return last.results, nil
	case known && p.Key.N < last.n:
		return nil, errcode.Unavailable.Errorf("write %d to the outbox arrived after write %d, and was dropped", p.Key.N, last.n)
	}
	results := p.judge(tx)
	size, largest := 0, 0
	for i := range p.Rows {
		if results[i].Outcome == outbox.Stored {
			size, largest = size+rowSize(&p.Rows[i].Row), max(largest, len(p.Rows[i].Data))
		}
	}
	if size > 0 {
		if err := tx.Reserve(ForMessages, size, largest); err != nil {
			return nil, err
		}
	}
	for i := range p.Rows {
		if results[i].Outcome == outbox.Stored {
			results[i].Seq, results[i].First = tx.add(&p.Rows[i])
		}
	}
	tx.forgetUniques(p.Now, 2*len(p.Rows)+16)
	tx.rememberPut(p.Key, results)
	return results, nil
}

// judge decides each row's outcome, and writes nothing.
func (p *put) judge(tx *txn) []outbox.PutResult {
	results := make([]outbox.PutResult, len(p.Rows))
	room := roomCheck{tx: tx, Room: p.Room, sinks: map[string]*sinkRoom{}}
	uniques := map[[16]byte]outbox.Time{} // of the rows of this Put that will be stored
	for i := range p.Rows {
		r := &p.Rows[i]
		if r.UniqueUntil != 0 && max(uniques[r.Unique], tx.uniqueUntil(r.Unique)) > p.Now {
			results[i].Outcome = outbox.Duplicate
			continue
		}
		if results[i].Outcome = room.take(r); results[i].Outcome == outbox.Stored && r.UniqueUntil != 0 {
			uniques[r.Unique] = r.UniqueUntil
		}
	}
	return results
}

// roomCheck applies a Room to the rows of one Put.
type roomCheck struct {
	outbox.Room
	tx    *txn
	sinks map[string]*sinkRoom
}

type sinkRoom struct {
	messages int64            // stored before, and taken by this Put
	taken    map[string]int64 // by this Put, for each tenant
}

func (c *roomCheck) take(r *outbox.NewRow) outbox.Outcome {
	if c.Sink == 0 || r.Rank == outbox.Hold {
		return outbox.Stored
	}
	sink := c.sinks[r.Sink]
	if sink == nil {
		counts, _ := c.tx.sinkCounts(r.Sink)
		sink = &sinkRoom{messages: counts.messages, taken: map[string]int64{}}
		c.sinks[r.Sink] = sink
	}
	switch {
	case r.Force:
	case sink.messages >= c.Sink:
		return outbox.SinkFull
	case c.Tenant > 0 && r.Tenant != "" && sink.messages >= c.Crowded && c.stored(r.Lane)+sink.taken[r.Tenant] >= c.Tenant:
		return outbox.TenantFull
	}
	sink.messages++
	sink.taken[r.Tenant]++
	return outbox.Stored
}

// stored counts the messages in all the lanes of l's tenant.
func (c *roomCheck) stored(l outbox.Lane) (total int64) {
	for part := range uint8(outbox.Parts) {
		l.Part = part
		n, _ := c.tx.laneCount(l)
		total += n
	}
	return total
}

// add stores a row whose Data and Note are encoded.
func (tx *txn) add(n *outbox.NewRow) (seq int64, first bool) {
	tx.state.lastSeq++
	r := row{Row: n.Row, putTimed: n.Due != 0, hasNote: len(n.Note) > 0}
	r.Seq, r.Behind = tx.state.lastSeq, false
	if r.OrderKey != "" {
		tx.joinKey(&r)
	}
	tx.replace(nil, &r)
	if !r.isHold() {
		tx.Put(DataTable, intKey(r.Seq), n.Data)
	}
	if r.hasNote {
		tx.Put(notesTable, intKey(r.Seq), n.Note)
	}
	if n.UniqueUntil != 0 {
		tx.rememberUnique(n.Unique, n.UniqueUntil)
	}
	return r.Seq, r.OrderKey != "" && !r.Behind
}
