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
	err := s.update(ctx, &write{size: len(req.IDs) * rowOverhead, apply: func(t *tables) error {
		if q := t.queue(req.Sink); q != nil {
			grants = q.grant(req)
		}
		return nil
	}})
	if err != nil {
		return nil, err
	}
	return grants, nil
}

func (q *queue) grant(req dlq.LeaseRequest) []dlq.Grant {
	grants := make([]dlq.Grant, 0, len(req.IDs))
	for _, id := range req.IDs {
		r, found := q.find(id)
		if !found {
			continue
		}
		root := r.root()
		l, _ := q.lease(root)
		taken := l.Take(req.Holder, q.now, req.TTL)
		if taken {
			q.saveLease(root, l)
		}
		brief := dlq.Record{ID: id, Sink: q.name, Lineage: r.lineage, Note: q.note(root)}
		grants = append(grants, dlq.Grant{Entry: dlq.Entry{Record: brief, Members: q.members(root)}, Busy: !taken})
	}
	return grants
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
	l, _ := q.lease(change.Lineage)
	if !l.HeldBy(holder) {
		return false
	}
	if l.Settle(change.Release, q.now, change.For); change.Release {
		q.table(leasesTable).delete(q.key().id(change.Lineage))
	} else {
		q.saveLease(change.Lineage, l)
	}
	if change.Note != nil {
		q.table(notesTable).put(q.key().id(change.Lineage), change.Note)
	}
	return true
}

// lease returns a lineage's lease, and whether it has a row. Only format 1 kept one after a release.
func (q *queue) lease(root dlq.ID) (l lease, leased bool) {
	value := q.table(leasesTable).bucket.Get(q.key().id(root))
	if l = decodeLease(value); l.Holder != "" && l.epoch != q.file.epoch {
		l.Until = 0 // the holder died with the process that last had the file
	}
	return l, value != nil
}

func (q *queue) isHeld(root dlq.ID, holder string) bool {
	l, _ := q.lease(root)
	return l.HeldBy(holder)
}

func (q *queue) saveLease(root dlq.ID, l lease) {
	l.epoch = q.file.epoch
	q.table(leasesTable).put(q.key().id(root), l.encode())
}
