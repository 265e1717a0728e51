package memdlq

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"time"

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
	switch {
	case q == nil:
		return nil, nil
	case req.Next > 0:
		return q.leaseNext(req, d.now()), nil
	}
	return q.leaseIDs(req, d.now()), nil
}

func (q *queue) leaseIDs(req dlq.LeaseRequest, now time.Duration) []dlq.Grant {
	grants := make([]dlq.Grant, 0, len(req.IDs))
	for _, id := range req.IDs {
		r := q.log.find(id)
		if r == nil {
			continue
		}
		l := q.lease(r.Root())
		taken := l.Take(req.Holder, now, req.TTL)
		heap.Fix(&q.schedule, l.index)
		brief := dlq.Record{ID: id, Sink: q.name, Lineage: r.Lineage, Note: bytes.Clone(l.note)}
		grants = append(grants, dlq.Grant{Entry: dlq.Entry{Record: brief, Members: q.members(l.root)}, Busy: !taken, Expired: l.Expired})
	}
	q.fresh() // so that a later Next need not step over what was leased here
	return grants
}

func (q *queue) leaseNext(req dlq.LeaseRequest, now time.Duration) []dlq.Grant {
	var grants []dlq.Grant
	for size := 0; len(grants) < req.Next && size < req.MaxBytes; {
		var l *lease
		if len(q.schedule) > 0 && q.schedule[0].Until <= now {
			l = q.schedule[0]
		} else if r := q.fresh(); r != nil {
			l = q.lease(r.Root())
		} else {
			break
		}
		l.TakeDue(req.Holder, now, max(req.TTL, time.Millisecond))
		heap.Fix(&q.schedule, l.index)
		members := q.members(l.root)
		oldest := q.copy(q.log.find(members[0]), true)
		grants = append(grants, dlq.Grant{Entry: dlq.Entry{Record: oldest, Members: members}, Expired: l.Expired})
		size += len(oldest.Data)
	}
	return grants
}

// fresh moves the frontier up to the oldest record whose lineage was never
// leased, and returns that record or nil.
func (q *queue) fresh() *dlq.Record {
	for r := range q.log.after(q.frontier) {
		if q.leases[r.Root()] == nil {
			return r
		}
		q.frontier = r.ID
	}
	return nil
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
		heap.Fix(&q.schedule, l.index)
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

// lease returns a lineage's lease, made if it has none.
func (q *queue) lease(root dlq.ID) *lease {
	l := q.leases[root]
	if l == nil {
		l = &lease{root: root}
		q.leases[root] = l
		heap.Push(&q.schedule, l)
	}
	return l
}

type lease struct {
	dlqrules.Lease
	root  dlq.ID
	note  []byte
	index int // in the schedule
}

// schedule is a heap of leases, with the one that is due soonest on top.
type schedule []*lease

func (s *schedule) Len() int { return len(*s) }

func (s *schedule) Less(i, j int) bool {
	a, b := (*s)[i], (*s)[j]
	return cmp.Or(cmp.Compare(a.Until, b.Until), a.root.Compare(b.root)) < 0
}

func (s *schedule) Swap(i, j int) {
	h := *s
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (s *schedule) Push(x any) {
	l, _ := x.(*lease)
	l.index = len(*s)
	*s = append(*s, l)
}

func (s *schedule) Pop() any {
	h, last := *s, len(*s)-1
	l := h[last]
	h[last], *s = nil, h[:last]
	return l
}
