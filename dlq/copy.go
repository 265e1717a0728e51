package dlq

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/inventory"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/spool"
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

// Copier is how Import, CopyFrom, and a Parsec's MigrateFrom and Restore fill a
// queue: Add each item, Check, Write and Close. Only Write changes the queue.
// Until then, all but a few MiB of the items wait in a private temporary file.
type Copier struct {
	q        *Queue
	opts     CopyOptions
	stats    Stats
	present  inventory.List[storedItem]
	staged   spool.Spool
	incoming map[string]int64 // by sink, the items to write
	firsts   []firstEntry
	// replayed has each lineage with more than a first entry.
	replayed map[lineageKey]replayedLineage
	result   Copied
}

type firstEntry struct {
	lineage lineageKey
	line    int
}

type replayedLineage struct {
	sourceID string
	// root is the lineage's id in the target, once that is known.
	root ID
}

// NewCopier notes what the queue holds, so that the Copier can skip it.
func (q *Queue) NewCopier(ctx context.Context, opts CopyOptions) (_ *Copier, err error) {
	c := &Copier{q: q, opts: opts, incoming: map[string]int64{}, replayed: map[lineageKey]replayedLineage{}}
	if c.stats, err = q.stat(ctx, ""); err != nil {
		return nil, err
	}
	if c.present, err = q.inventory(ctx, c.stats); err != nil {
		return nil, err
	}
	return c, nil
}

// Add takes an item from Items or ParseLine. A lineage's entries come oldest first.
func (c *Copier) Add(item *Item) error { return c.add(item, int(c.result.Total)+1) }

func (c *Copier) add(item *Item, line int) error {
	key := item.lineageKey()
	there, found := c.present.Claim(item.fingerprint)
	switch lineage, replayed := c.replayed[key]; {
	case item.ReplayOf != "":
		c.replayed[key] = replayedLineage{item.ReplayOf, cmp.Or(lineage.root, there.root)}
	case replayed:
		return errcode.InvalidArgument.Errorf("item %.64q comes after a replay of it; keep the order of the export, oldest first", item.ID)
	default:
		c.firsts = append(c.firsts, firstEntry{key, line})
	}
	if c.result.Total++; found {
		c.result.Skipped++
	} else {
		c.incoming[item.Sink]++
	}
	if c.opts.DryRun {
		return nil
	}
	s := stagedItem{sink: item.Sink, lineage: key, storedItem: there}
	if item.Rounds > 0 || item.LineageDiscarded {
		s.note = note{rounds: item.Rounds, discarded: item.LineageDiscarded}.encode()
	}
	if !found {
		s.record = item.record(ID{}, 0)
		if s.record.At = item.At.Truncate(time.Microsecond); !isStorable(s.record.At) {
			s.record.At = time.Unix(0, 0) // a damaged entry may have no time
		}
	}
	return c.staged.Add(s.encode)
}

// Check says what Write would do, and refuses the items unless all can be written.
func (c *Copier) Check() (Copied, error) {
	if err := c.checkFirsts(); err != nil {
		return c.result, err
	}
	c.result.Others = c.present.Len() - c.result.Skipped
	limit := cmp.Or(c.stats.Retention.Capacity, c.stats.Retention.MaxLen)
	for name, n := range c.incoming {
		if total := c.stats.count(name) + n; limit > 0 && total > limit {
			return c.result, errcode.Overflow.Errorf("sink %q would hold %d items, over the target's limit of %d; raise its capacity or max_len", name, total, limit)
		}
	}
	if c.result.Others > 0 && !c.opts.Merge && !c.opts.DryRun {
		return c.result, errcode.InvalidArgument.Errorf("the target already holds %d other items; confirm the merge to add to them", c.result.Others)
	}
	return c.result, nil
}

// checkFirsts refuses two first entries with one id if a replay names that id.
// They would become one lineage, and delivering either would remove both.
func (c *Copier) checkFirsts() error {
	c.firsts = slices.DeleteFunc(c.firsts, func(f firstEntry) bool { _, replayed := c.replayed[f.lineage]; return !replayed })
	slices.SortFunc(c.firsts, func(a, b firstEntry) int { return cmp.Or(a.lineage.Compare(b.lineage), a.line-b.line) })
	for i := 1; i < len(c.firsts); i++ {
		if f := c.firsts[i-1]; f.lineage == c.firsts[i].lineage {
			return errcode.InvalidArgument.Errorf("line %d: a later item also has the id %.64q, so a replay of it could mean either; change one id",
				f.line, c.replayed[f.lineage].sourceID)
		}
	}
	c.firsts = nil
	return nil
}

// Write stores the items, if Check allows. After an error, the result says how far it got.
func (c *Copier) Write(ctx context.Context) (Copied, error) {
	result, err := c.Check()
	if err != nil || c.opts.DryRun {
		return result, err
	}
	ctx, end, ok := c.q.work.Begin(ctx)
	if !ok {
		return result, errClosed
	}
	defer end()
	result.Skipped = 0
	w := copyWriter{q: c.q, progress: c.opts.Progress, replayed: c.replayed, result: result, firstInBatch: map[lineageKey]bool{}}
	for fields, err := range c.staged.All() {
		if err == nil {
			err = w.add(ctx, decodeStaged(fields))
		}
		if err != nil {
			return w.result, err
		}
	}
	err = w.flush(ctx)
	return w.result, err
}

// Close removes the temporary file.
func (c *Copier) Close() { c.staged.Close() }

// stagedItem is an item between Add and Write. It has either an id or a record.
type stagedItem struct {
	storedItem
	sink    string
	lineage lineageKey
	note    []byte
	record  Record
}

func (s *stagedItem) encode(b []byte) []byte {
	b = record.AppendString(record.AppendString(record.AppendString(b, s.sink), s.lineage[:]), s.note)
	if b = record.AppendString(b, s.id.text()); !s.id.IsZero() {
		return record.AppendString(b, s.root.text())
	}
	r := &s.record
	b = record.AppendNumber(record.AppendNumber(b, r.At.UnixMicro()), r.Attempts)
	return record.AppendString(record.AppendString(record.AppendString(b, r.Reason), r.Error), r.Data)
}

func decodeStaged(r *record.Reader) stagedItem {
	s := stagedItem{sink: r.Text(), lineage: lineageKey([]byte(r.Text())), note: []byte(r.Text())}
	if id := r.Text(); id != "" {
		s.id, _ = ParseID(id)
		s.root, _ = ParseID(r.Text())
		return s
	}
	s.record = Record{At: time.UnixMicro(r.Number()).UTC(), Attempts: int(r.Number()), Reason: Reason(r.Text()), Error: r.Text(), Data: []byte(r.Text())}
	return s
}

// Items yields a sink's whole items, credentials and all, oldest first: those
// that come after the given id, up to the newest at the time of the call. An
// error ends them. Unlike Export, it makes no audit event.
func (q *Queue) Items(ctx context.Context, sinkName string, after ID) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		var newest ID
		for r, err := range q.records(ctx, ScanRequest{Sink: sinkName, After: after, Reverse: true, Limit: 1}) {
			if err != nil {
				yield(nil, err)
				return
			}
			newest = r.ID
			break
		}
		if newest.IsZero() {
			return
		}
		for r, err := range q.records(ctx, ScanRequest{Sink: sinkName, After: after, Before: newest.Next(0), Notes: true}) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(new(r.item()), nil) {
				return
			}
		}
	}
}

// Audit adds an event to the queue's trail, for an action that is built on Items
// or a Copier. It fills in the time and the actor, and the outcome from err.
func (q *Queue) Audit(ctx context.Context, event AuditEvent, err error) { q.audit(ctx, event, err) }
