package memdlq

import (
	"bytes"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
)

// queue is one sink's records and lineages.
type queue struct {
	name    string
	number  int64
	last    dlqrules.ID
	log     log
	trimmed int64
	hourly  dlqrules.Hourly

	// later lists, for each lineage that has any, its records other than the first.
	later map[dlq.ID][]dlq.ID
	// leases has the lineages that have ever been leased.
	leases map[dlq.ID]*lease
}

func newQueue(name string, number int64) *queue {
	return &queue{
		name:   name,
		number: number,
		hourly: dlqrules.Hourly{},
		later:  map[dlq.ID][]dlq.ID{},
		leases: map[dlq.ID]*lease{},
	}
}

func (q *queue) append(r dlq.Record, now time.Time) dlq.ID {
	q.last = dlqrules.Next(q.last, q.number, now.UnixMilli())
	r.ID, r.Sink, r.Data, r.Note = dlq.ID(q.last), q.name, bytes.Clone(r.Data), nil
	q.log.append(&r)
	q.hourly.Count(r.At, now)
	if !r.Lineage.IsZero() {
		q.later[r.Lineage] = append(q.later[r.Lineage], r.ID)
	}
	return r.ID
}

// remove deletes a record if it exists, and its lineage with its last record.
func (q *queue) remove(id dlq.ID) {
	r := q.log.remove(id)
	if r == nil {
		return
	}
	root, later := r.Root(), q.later[r.Root()]
	if i, found := slices.BinarySearchFunc(later, id, dlq.ID.Compare); found && i == 0 {
		later = later[1:]
	} else if found {
		later = slices.Delete(later, i, i+1)
	}
	if len(later) > 0 {
		q.later[root] = later
		return
	}
	delete(q.later, root)
	if !q.isFirst(root) {
		delete(q.leases, root)
	}
}

// isFirst reports whether id is an existing record that starts a lineage.
func (q *queue) isFirst(id dlq.ID) bool {
	r := q.log.find(id)
	return r != nil && r.Lineage.IsZero()
}

// members returns a new list of a lineage's records, oldest first.
func (q *queue) members(root dlq.ID) []dlq.ID {
	if q.isFirst(root) {
		return append([]dlq.ID{root}, q.later[root]...)
	}
	return slices.Clone(q.later[root])
}

// copy returns r with no memory shared with the store.
func (q *queue) copy(r *dlq.Record, withNote bool) dlq.Record {
	c := *r
	c.Data = bytes.Clone(r.Data)
	if withNote {
		if l := q.leases[r.Root()]; l != nil {
			c.Note = bytes.Clone(l.note)
		}
	}
	return c
}

func (q *queue) entry(r *dlq.Record) dlq.Entry {
	return dlq.Entry{Record: q.copy(r, true), Members: q.members(r.Root())}
}
