package memdlq

import (
	"bytes"
	"context"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
)

// Lease implements dlq.Store.
func (s *Store) Lease(ctx context.Context, req dlq.LeaseRequest) ([]dlq.Grant, error) {
	d, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.byName[req.Sink]
	if q == nil {
		return nil, nil
	}
	now := d.now()
	grants := make([]dlq.Grant, 0, len(req.IDs))
	for _, id := range req.IDs {
		r := q.log.find(id)
		if r == nil {
			continue
		}
		l := q.leases[r.Root()]
		if l == nil {
			l = &lease{}
			q.leases[r.Root()] = l
		}
		taken := l.Take(req.Holder, now, req.TTL)
		brief := dlq.Record{ID: id, Sink: q.name, Lineage: r.Lineage, Note: bytes.Clone(l.note)}
		grants = append(grants, dlq.Grant{Entry: dlq.Entry{Record: brief, Members: q.members(r.Root())}, Busy: !taken})
	}
	return grants, nil
}

// Settle implements dlq.Store.
func (s *Store) Settle(ctx context.Context, req dlq.SettleRequest) (lost []dlq.ID, err error) {
	d, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	q, now := d.byName[req.Sink], d.now()
	for _, change := range req.Changes {
		l := q.held(change.Lineage, req.Holder)
		if l == nil {
			lost = append(lost, change.Lineage)
			continue
		}
		l.Settle(change.Release, now, change.For)
		if len(change.Note) > 0 {
			l.note = bytes.Clone(change.Note)
		}
	}
	return lost, nil
}

// held returns the lease on a lineage if it is holder's. q may be nil.
func (q *queue) held(root dlq.ID, holder string) *lease {
	if q == nil {
		return nil
	}
	if l := q.leases[root]; l != nil && l.HeldBy(holder) {
		return l
	}
	return nil
}

type lease struct {
	dlqrules.Lease
	note []byte
}
