package dlq

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// copyWriter stores a Copier's items in batches, and gives their lineages new ids.
type copyWriter struct {
	q        *Queue
	progress func(Copied)
	replayed map[lineageKey]replayedLineage
	result   Copied

	// The batch that is being gathered, all of one sink.
	sink         string
	pending      []pendingCopy
	records      []Record
	bytes        int
	firstInBatch map[lineageKey]bool // replayed lineages whose first entry is in the batch
}

type pendingCopy struct {
	id      ID // set if it was already there
	lineage lineageKey
	note    []byte
}

func (c *copyWriter) add(ctx context.Context, s stagedItem) error {
	// An entry needs the new id of its lineage, which only writing gives.
	if s.sink != c.sink || len(c.pending) == MaxBatch || c.bytes >= batchBytes || c.firstInBatch[s.lineage] {
		if err := c.flush(ctx); err != nil {
			return err
		}
		c.sink = strings.Clone(s.sink) // the queue keeps the name, and must not keep the item with it
	}
	lineage, replayed := c.replayed[s.lineage]
	switch rootless := replayed && lineage.root.IsZero(); {
	case s.id.IsZero():
		if rootless {
			c.firstInBatch[s.lineage] = true
		}
		s.record.Lineage = lineage.root
		c.records, c.bytes = append(c.records, s.record), c.bytes+len(s.record.Data)
	case rootless:
		c.replayed[s.lineage] = replayedLineage{root: s.root}
	}
	c.pending = append(c.pending, pendingCopy{s.id, s.lineage, s.note})
	return nil
}

func (c *copyWriter) flush(ctx context.Context) error {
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
				c.replayed[p.lineage] = replayedLineage{root: p.id}
			}
		}
		if len(p.note) > 0 {
			notes[p.id] = p.note
		}
	}
	c.pending, c.records, c.bytes = c.pending[:0], nil, 0
	clear(c.firstInBatch)
	if err := c.writeNotes(notes); err != nil {
		return err
	}
	if c.progress != nil {
		c.progress(c.result)
	}
	return nil
}

// writeNotes gives notes to the lineages that have none. It also runs for items
// that were skipped, in case an earlier run died between the two writes.
func (c *copyWriter) writeNotes(notes map[ID][]byte) error {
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
