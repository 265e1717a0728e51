package dlq

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/errcode"
)

// CopyOptions configures Import and CopyFrom.
type CopyOptions struct {
	// Merge allows a target that holds other items. Without it, such a target
	// is refused with ErrInvalidArgument, and Copied.Others is set.
	Merge bool
	// DryRun checks and counts, and writes nothing.
	DryRun bool
	// Progress is called after each batch that is written.
	Progress func(Copied)
}

// Copied is the result of Import or CopyFrom.
type Copied struct {
	// Total is the number of items in the input.
	Total int64 `json:"total"`
	// Imported were written, and Skipped were already there.
	Imported int64 `json:"imported"`
	Skipped  int64 `json:"skipped"`
	// Others is the number of items in the target that are not in the input.
	Others int64 `json:"others"`
}

// source calls yield for each item, oldest first within a lineage. It can be run again.
type source func(yield func(*Item) error) error

// copier writes a source's items into a queue.
type copier struct {
	q       *Queue
	opts    CopyOptions
	present *inventory
	// roots has a key for each lineage with more than a first entry, and its id
	// in the target once that is known.
	roots  map[fingerprint]ID
	result Copied

	// The batch that is being gathered, all of one sink.
	sink         string
	pending      []pendingCopy
	records      []Record
	bytes        int
	firstInBatch map[fingerprint]bool // lineages whose first entry is in the batch
}

type pendingCopy struct {
	id      ID // set if it was already there
	lineage fingerprint
	note    []byte
}

func (q *Queue) copyIn(ctx context.Context, action string, opts CopyOptions, items source) (_ Copied, err error) {
	ctx, end, ok := q.work.Begin(ctx)
	if !ok {
		return Copied{}, errClosed
	}
	defer end()
	c := &copier{q: q, opts: opts, roots: map[fingerprint]ID{}, firstInBatch: map[fingerprint]bool{}}
	if !opts.DryRun {
		defer func() {
			counts := map[string]int64{"imported": c.result.Imported, "skipped": c.result.Skipped}
			q.audit(ctx, AuditEvent{Action: action, Counts: counts}, err)
		}()
	}
	if err := c.check(ctx, items); err != nil || opts.DryRun {
		return c.result, err
	}
	c.present.reset()
	c.result.Skipped = 0
	if err = items(func(item *Item) error { return c.add(ctx, item) }); err == nil {
		err = c.flush(ctx)
	}
	c.result.Total = max(c.result.Total, c.result.Imported+c.result.Skipped)
	return c.result, err
}

// check reads the whole source, and refuses it unless all of it can be written.
func (c *copier) check(ctx context.Context, items source) error {
	stats, err := c.q.stat(ctx, "")
	if err != nil {
		return err
	}
	if c.present, err = c.q.inventory(ctx, stats); err != nil {
		return err
	}
	incoming := map[string]int64{}
	var firsts []fingerprint
	err = items(func(item *Item) error {
		key := lineageKey(item)
		there, found := c.present.claim(item)
		switch root, replayed := c.roots[key]; {
		case item.ReplayOf != "":
			c.roots[key] = cmp.Or(root, there.root)
		case replayed:
			return errcode.InvalidArgument.Errorf("item %.64q comes after a replay of it; keep the order of the export, oldest first", item.ID)
		default:
			firsts = append(firsts, key)
		}
		c.result.Total++
		if found {
			c.result.Skipped++
		} else {
			incoming[item.Sink]++
		}
		return ctx.Err()
	})
	if err == nil {
		err = c.checkFirsts(firsts, items)
	}
	if err != nil {
		return err
	}
	c.result.Others = int64(len(c.present.items)) - c.result.Skipped
	limit := cmp.Or(stats.Retention.Capacity, stats.Retention.MaxLen)
	for name, n := range incoming {
		if total := stats.count(name) + n; limit > 0 && total > limit {
			return errcode.Overflow.Errorf("sink %q would hold %d items, over the target's limit of %d; raise its capacity or max_len", name, total, limit)
		}
	}
	if c.result.Others > 0 && !c.opts.Merge && !c.opts.DryRun {
		return errcode.InvalidArgument.Errorf("the target already holds %d other items; confirm the merge to add to them", c.result.Others)
	}
	return nil
}

// checkFirsts refuses two first entries with one id if a replay names that id.
// They would become one lineage, and delivering either would remove both.
func (c *copier) checkFirsts(firsts []fingerprint, items source) error {
	firsts = slices.DeleteFunc(firsts, func(key fingerprint) bool { _, replayed := c.roots[key]; return !replayed })
	slices.SortFunc(firsts, func(a, b fingerprint) int { return bytes.Compare(a[:], b[:]) })
	for i := 1; i < len(firsts); i++ {
		if firsts[i] != firsts[i-1] {
			continue
		}
		return items(func(item *Item) error { // read again, so that the source names the line
			if item.ReplayOf == "" && lineageKey(item) == firsts[i] {
				return errcode.InvalidArgument.Errorf("a later item also has the id %.64q, so a replay of it could mean either; change one id", item.ID)
			}
			return nil
		})
	}
	return nil
}

func (c *copier) add(ctx context.Context, item *Item) error {
	p := pendingCopy{lineage: lineageKey(item)}
	// An entry needs the new id of its lineage, which only writing gives.
	if item.Sink != c.sink || len(c.pending) == MaxBatch || c.bytes >= batchBytes || c.firstInBatch[p.lineage] {
		if err := c.flush(ctx); err != nil {
			return err
		}
	}
	c.sink = item.Sink
	root, shared := c.roots[p.lineage]
	if shared && root.IsZero() {
		c.firstInBatch[p.lineage] = true
	}
	if item.Rounds > 0 || item.LineageDiscarded {
		p.note = note{rounds: item.Rounds, discarded: item.LineageDiscarded}.encode()
	}
	if there, found := c.present.claim(item); found {
		p.id = there.id
		if c.firstInBatch[p.lineage] {
			c.roots[p.lineage] = there.root
			delete(c.firstInBatch, p.lineage)
		}
	} else {
		if item.At = item.At.Truncate(time.Microsecond); !isStorable(item.At) {
			item.At = time.Unix(0, 0).UTC() // a damaged entry may have no time
		}
		record := item.record(root)
		c.records, c.bytes = append(c.records, record), c.bytes+len(record.Data)
	}
	c.pending = append(c.pending, p)
	return nil
}

func (c *copier) flush(ctx context.Context) error {
	if err := ctx.Err(); err != nil || len(c.pending) == 0 {
		return err
	}
	var ids []ID
	if len(c.records) > 0 {
		var err error
		ids, err = c.q.add(c.q.detached, AddRequest{Sink: c.sink, Records: c.records})
		if c.result.Imported += int64(len(ids)); err != nil {
			return err
		}
	}
	c.result.Skipped += int64(len(c.pending) - len(ids))
	notes := map[ID][]byte{}
	for _, p := range c.pending {
		if p.id.IsZero() {
			p.id, ids = ids[0], ids[1:]
			if c.firstInBatch[p.lineage] {
				c.roots[p.lineage] = p.id
			}
		}
		if p.note != nil {
			notes[p.id] = p.note
		}
	}
	c.pending, c.records, c.bytes = c.pending[:0], nil, 0
	clear(c.firstInBatch)
	if err := c.writeNotes(notes); err != nil {
		return err
	}
	if c.opts.Progress != nil {
		c.opts.Progress(c.result)
	}
	return nil
}

// writeNotes gives notes to the lineages that have none. It also runs for items
// that were skipped, in case an earlier run died between the two writes.
func (c *copier) writeNotes(notes map[ID][]byte) error {
	if len(notes) == 0 {
		return nil
	}
	h := c.q.newHolder(c.sink)
	defer h.close()
	leases, err := h.take(slices.Collect(maps.Keys(notes)))
	if err != nil {
		return err
	}
	var endings []ending
	for _, l := range leases {
		if !l.Busy && len(l.Note) == 0 {
			endings = append(endings, ending{lease: l, note: notes[l.ID]})
		}
	}
	return h.end(endings...)
}
