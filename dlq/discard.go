package dlq

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
)

// Discarded is the result of discarding an entry or a lineage.
type Discarded struct {
	ID string `json:"id"`
	// Discarded is the number of entries removed.
	Discarded int `json:"discarded"`
	// Remaining names the lineage's entries that are left.
	Remaining []string `json:"remaining,omitempty"`
}

// Discard removes one entry for good. Bulk and automatic replay then skip what
// remains of its lineage.
func (q *Queue) Discard(ctx context.Context, id string) (Discarded, error) {
	return q.discardOne(ctx, id, false)
}

// DiscardLineage removes an entry and the rest of its lineage for good.
func (q *Queue) DiscardLineage(ctx context.Context, id string) (Discarded, error) {
	return q.discardOne(ctx, id, true)
}

func (q *Queue) discardOne(ctx context.Context, id string, whole bool) (result Discarded, err error) {
	event := AuditEvent{Action: "discard", IDs: []string{record.Cut(id, 64)}}
	defer func() { q.audit(ctx, event, err) }()
	if !q.work.Enter() {
		return result, errClosed
	}
	defer q.work.Leave()

	entry, err := q.entry(ctx, id)
	if err != nil {
		return result, err
	}
	event.Sink = entry.Sink
	h := q.newHolder(entry.Sink)
	defer h.close()
	l, err := h.takeOne(entry.ID)
	if err != nil {
		return result, err
	}

	result = Discarded{ID: id, Discarded: len(l.Members)}
	if whole || len(l.Members) == 1 {
		event.IDs = idTexts(l.Members)
		err = h.end(ending{lease: l, remove: true})
	} else {
		result.Discarded = 1
		result.Remaining = idTexts(slices.DeleteFunc(slices.Clone(l.Members), func(id ID) bool { return id == entry.ID }))
		// The mark goes first: after a crash, the rest must not be sent in bulk.
		n := decodeNote(l.Note)
		n.discarded = true
		if err = h.renew([]*lease{l}, n.encode()); err == nil {
			err = h.end(ending{lease: l, drop: []ID{entry.ID}})
		}
	}
	if err != nil {
		return Discarded{}, err
	}
	q.state(entry.Sink).totals.discarded.Add(int64(result.Discarded))
	return result, nil
}

// DiscardAll removes every lineage that has an entry which b selects. It skips
// those that are being replayed. Rate and Concurrency do not apply.
func (q *Queue) DiscardAll(ctx context.Context, b Bulk) (Summary, error) {
	if b.Async {
		return Summary{}, errcode.InvalidArgument.Errorf("async is for a replay; a discard does not take it")
	}
	return q.bulk(ctx, "discard", b, func(ctx context.Context, run *bulkRun) error {
		for records, err := range run.batches(ctx, MaxBatch) {
			if err != nil {
				return err
			}
			leases, err := run.lease(records)
			if err != nil {
				return err
			}
			var entries int64
			endings := make([]ending, len(leases))
			for i, l := range leases {
				endings[i] = ending{lease: l, remove: true}
				entries += int64(len(l.Members))
			}
			if err := run.holder.end(endings...); err != nil {
				return err
			}
			q.state(b.Sink).totals.discarded.Add(entries)
			run.update(func(s *Summary) {
				s.Discarded += entries
				s.Done += int64(len(leases))
			})
		}
		return nil
	})
}

// RemoveTenant removes a tenant's items in one sink, even those that are being
// replayed, and returns how many there were. Entries of the same lineages that
// an edit gave another tenant stay. It is the DLQ's part of
// Parsec.Erase, which writes the audit line.
func (q *Queue) RemoveTenant(ctx context.Context, sinkName, tenant string) (removed int64, _ error) {
	if tenant == "" {
		return 0, errcode.InvalidArgument.Errorf("the tenant is empty; name the one whose items are to be removed")
	}
	selected, err := q.ownView().selection(Filter{Tenant: tenant})
	if err = cmp.Or(sinkname.Check(sinkName), err); err != nil {
		return 0, err
	}
	if !q.work.Enter() {
		return 0, errClosed
	}
	defer q.work.Leave()
	// Newest first, so that a first record need be remembered only if its lineage matched.
	matched, shared := map[ID][]ID{}, map[ID]bool{}
	for r, err := range q.records(ctx, ScanRequest{Sink: sinkName, Reverse: true}) {
		if err != nil {
			return 0, err
		}
		if root := r.Root(); selected.matcher.match(r) {
			matched[root] = append(matched[root], r.ID)
			removed++
		} else if root != r.ID || matched[root] != nil {
			var other Item
			r.decode(&other)
			shared[root] = shared[root] || !other.Damaged // a damaged entry goes with its lineage
		}
	}
	var ids, lineages []ID
	for _, root := range slices.SortedFunc(maps.Keys(matched), ID.Compare) {
		if shared[root] {
			ids = append(ids, matched[root]...)
		} else {
			lineages = append(lineages, root)
		}
	}
	if err := q.remove(sinkName, ids, lineages); err != nil {
		return 0, err
	}
	q.state(sinkName).totals.discarded.Add(removed)
	return removed, nil
}

func idTexts(ids []ID) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = id.String()
	}
	return texts
}
