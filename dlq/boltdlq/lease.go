package boltdlq

import (
	"context"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

// Lease implements dlq.Store.
func (s *Store) Lease(ctx context.Context, req dlq.LeaseRequest) ([]dlq.Grant, error) {
	req.IDs, req.TTL = slices.Clone(req.IDs), max(req.TTL, time.Millisecond)
	var grants []dlq.Grant
	err := s.update(ctx, &write{size: (len(req.IDs) + req.Next) * rowOverhead, apply: func(t *tables) (err error) {
		switch q := t.queue(req.Sink); {
		case q == nil:
			grants = nil
		case req.Next > 0:
			grants, err = q.leaseNext(req)
		default:
			grants = q.leaseIDs(req)
		}
		return err
	}})
	if err != nil {
		return nil, err
	}
	return grants, nil
}

func (q *queue) leaseIDs(req dlq.LeaseRequest) []dlq.Grant {
	grants := make([]dlq.Grant, 0, len(req.IDs))
	for _, id := range req.IDs {
		r, found := q.find(id)
		if !found {
			continue
		}
		root := r.root()
		old, _ := q.lease(root)
		l := old
		if l.epoch != q.file.epoch {
			l.Until = 0 // any holder died with the process that last had the file
		}
		taken := l.Take(req.Holder, q.now, req.TTL)
		if taken {
			q.saveLease(root, old, l)
		}
		brief := dlq.Record{ID: id, Sink: q.name, Lineage: r.lineage, Note: q.note(root)}
		grants = append(grants, dlq.Grant{Entry: dlq.Entry{Record: brief, Members: q.members(root)}, Busy: !taken, Expired: l.Expired})
	}
	return grants
}

func (q *queue) leaseNext(req dlq.LeaseRequest) ([]dlq.Grant, error) {
	var grants []dlq.Grant
	size := 0
	wanted := func() bool { return len(grants) < req.Next && size < req.MaxBytes }
	take := func(root dlq.ID, old lease, members []dlq.ID) {
		l := old
		l.TakeDue(req.Holder, q.now, req.TTL)
		q.saveLease(root, old, l)
		oldest, _ := q.find(members[0])
		record := q.read(oldest, true)
		grants = append(grants, dlq.Grant{Entry: dlq.Entry{Record: record, Members: members}, Expired: l.Expired})
		size += len(record.Data)
	}
	for _, held := range []bool{true, false} {
		for wanted() {
			k := q.firstDue(held)
			if k == nil {
				break
			}
			// A lease that was damaged could not say where its row was, so a
			// row may have outlived its lease or its lineage.
			q.table(dueTable).delete(k)
			root := idAt(k[len(k)-idLen:])
			old, sound := decodeLease(q.table(leasesTable).get(q.key().id(root)))
			if members := q.members(root); len(members) > 0 && (!sound || slices.Equal(k, q.dueKey(root, old))) {
				take(root, old, members)
			}
		}
	}
	full := q.spare(0, leftByFirstLeases)
	for wanted() {
		root, found := q.fresh()
		if !found || full != nil && len(grants) > 0 {
			break
		}
		if full != nil {
			return nil, full
		}
		take(root, lease{}, q.members(root))
	}
	return grants, nil
}

// firstDue returns the row of the lease that ran out first or, without held, of
// the released lineage that came due first. It returns nil if there is none.
func (q *queue) firstDue(held bool) key {
	prefix := q.key().int(0)
	from := prefix
	if held {
		prefix, from = q.key(), q.key().int(1)
	}
	for k := range q.table(dueTable).rows(prefix, from) {
		epoch, until := time.Duration(intAt(k[sinkLen:])), time.Duration(intAt(k[sinkLen+8:]))
		if until <= q.now || held && epoch != q.file.epoch {
			return k
		}
		break
	}
	return nil
}

// fresh moves the frontier up to the oldest lineage that was never leased, and returns it.
func (q *queue) fresh() (root dlq.ID, found bool) {
	for r := range q.after(q.frontier) {
		if _, leased := q.lease(r.root()); !leased {
			return r.root(), true
		}
		q.frontier = r.id
	}
	return dlq.ID{}, false
}

// Settle implements dlq.Store.
func (s *Store) Settle(ctx context.Context, req dlq.SettleRequest) ([]dlq.ID, error) {
	changes, size := slices.Clone(req.Changes), 0
	for i, change := range changes {
		changes[i].Note = nil
		if len(change.Note) > 0 {
			changes[i].Note = encodeNote(change.Note)
		}
		size += len(change.Note) + rowOverhead
	}
	var lost []dlq.ID
	err := s.update(ctx, &write{size: size, apply: func(t *tables) error {
		q := t.queue(req.Sink)
		lost = nil
		if q != nil {
			if err := q.spareForNotes(changes); err != nil {
				return err
			}
		}
		for _, change := range changes {
			if q == nil || !q.settle(req.Holder, change) {
				lost = append(lost, change.Lineage)
			}
		}
		return nil
	}})
	if err != nil {
		return nil, err
	}
	return lost, nil
}

func (q *queue) spareForNotes(changes []dlq.Change) error {
	size := 0
	for _, change := range changes {
		if len(change.Note) <= smallNote {
			continue
		}
		if growth := len(change.Note) - len(q.table(notesTable).get(q.key().id(change.Lineage))); growth > smallNote {
			size += growth + rowOverhead
		}
	}
	if size == 0 {
		return nil
	}
	return q.spare(size, leftByNotes)
}

// settle applies a change whose note is encoded, if the lease is holder's.
func (q *queue) settle(holder string, change dlq.Change) bool {
	old, _ := q.lease(change.Lineage)
	if !old.HeldBy(holder) {
		return false
	}
	l := old
	l.Settle(change.Release, q.now, change.For)
	q.saveLease(change.Lineage, old, l)
	if change.Note != nil {
		q.table(notesTable).put(q.key().id(change.Lineage), change.Note)
	}
	return true
}

// lease returns a lineage's lease, and whether it has ever had one.
func (q *queue) lease(root dlq.ID) (l lease, leased bool) {
	value := q.table(leasesTable).bucket.Get(q.key().id(root))
	l, _ = decodeLease(value)
	return l, value != nil
}

func (q *queue) isHeld(root dlq.ID, holder string) bool {
	l, _ := q.lease(root)
	return l.HeldBy(holder)
}

func (q *queue) saveLease(root dlq.ID, old, l lease) {
	l.epoch = 0
	if l.Holder != "" {
		l.epoch = q.file.epoch
	}
	due := q.table(dueTable)
	if old != (lease{}) {
		due.delete(q.dueKey(root, old))
	} else {
		q.changed = true // the frontier may move
	}
	due.put(q.dueKey(root, l), []byte{})
	q.table(leasesTable).put(q.key().id(root), l.encode())
}

func (q *queue) dueKey(root dlq.ID, l lease) key {
	return q.key().int(int64(l.epoch)).int(int64(l.Until)).id(root)
}
