package boltdlq

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
)

// queue is one sink's records and lineages, within a transaction.
type queue struct {
	*tables
	header
	name    string
	number  int64
	changed bool // the header must be saved
}

// queue returns a sink's queue, or nil if it never had a record.
func (t *tables) queue(name string) *queue {
	if q := t.queues[name]; q != nil {
		return q
	}
	k, value := t.table(sinksTable).first([]byte(name + "\x00"))
	if k == nil {
		return nil
	}
	h, ok := decodeHeader(value)
	q := &queue{tables: t, header: h, name: name, number: int64(binary.BigEndian.Uint32(k[len(name)+1:]))}
	if !ok {
		q.recount()
	}
	t.queues[name] = q
	return q
}

// sinkNames yields the sinks that have a queue, in order.
func (t *tables) sinkNames() iter.Seq[string] {
	return func(yield func(string) bool) {
		for k := range t.table(sinksTable).rows(nil, nil) {
			if name, _, _ := bytes.Cut(k, []byte{0}); !yield(string(name)) {
				return
			}
		}
	}
}

// recount rebuilds the count and the newest id from the records.
func (q *queue) recount() {
	q.count = 0
	for r := range q.after(dlq.ID{}) {
		if q.count++; r.id.Compare(q.last) > 0 {
			q.last = r.id
		}
	}
}

func (t *tables) queueNumbered(number int64) *queue {
	k, _ := t.table(namesTable).first(sinkKey(number))
	if k == nil {
		return nil
	}
	return t.queue(string(k[sinkLen:]))
}

func (t *tables) createQueue(name string) *queue {
	names := t.table(namesTable)
	q := &queue{tables: t, header: header{hourly: dlqrules.Hourly{}}, name: name, changed: true}
	if k, _ := names.bucket.Cursor().Last(); k != nil {
		q.number = int64(binary.BigEndian.Uint32(k)) + 1
	}
	names.put(append(q.key(), name...), []byte{})
	t.queues[name] = q
	return q
}

func (tx *txn) saveQueues() {
	for _, t := range tx.spaces {
		for _, q := range t.queues {
			if q.changed {
				t.table(sinksTable).put(append([]byte(q.name+"\x00"), q.key()...), q.encode())
			}
		}
	}
}

func (q *queue) key() key { return sinkKey(q.number) }

// row is a record that has not been decoded. The lineage is in its key, so even
// a damaged record can be leased and removed with the rest of its lineage.
type row struct {
	id, lineage dlq.ID
	key, value  []byte
}

func newRow(k, value []byte) row {
	r := row{id: idAt(k[sinkLen:]), key: k, value: value}
	if len(k) > sinkLen+idLen {
		r.lineage = idAt(k[sinkLen+idLen:])
	}
	return r
}

func (r row) root() dlq.ID { return (&dlq.Record{ID: r.id, Lineage: r.lineage}).Root() }

func (q *queue) find(id dlq.ID) (r row, found bool) {
	k, value := q.table(recordsTable).first(q.key().id(id))
	if k == nil {
		return row{}, false
	}
	return newRow(k, value), true
}

// after yields the records above id, oldest first.
func (q *queue) after(id dlq.ID) iter.Seq[row] {
	return func(yield func(row) bool) {
		from := q.key().id(id)
		for k, value := range q.table(recordsTable).rows(from[:sinkLen], from) {
			if r := newRow(k, value); r.id != id && !yield(r) {
				return
			}
		}
	}
}

// before yields the records below id, or all for the zero id, newest first.
func (q *queue) before(id dlq.ID) iter.Seq[row] {
	if id.IsZero() {
		id = dlq.ID{MS: math.MaxInt64}
	}
	return func(yield func(row) bool) {
		for k, value := range q.table(recordsTable).rowsBefore(q.key().id(id)) {
			if !bytes.HasPrefix(k, q.key()) || !yield(newRow(k, value)) {
				return
			}
		}
	}
}

// read returns a record that outlives the transaction.
func (q *queue) read(r row, withNote bool) dlq.Record {
	record := decodeRecord(q.table(recordsTable).resolve(r.key, r.value))
	record.ID, record.Sink, record.Lineage, record.Data = r.id, q.name, r.lineage, bytes.Clone(record.Data)
	if withNote {
		record.Note = q.note(r.root())
	}
	return record
}

func (q *queue) note(root dlq.ID) []byte {
	return decodeNote(q.table(notesTable).get(q.key().id(root)))
}

// lineage yields the ids of a lineage's records, oldest first.
func (q *queue) lineage(root dlq.ID) iter.Seq[dlq.ID] {
	return func(yield func(dlq.ID) bool) {
		if r, found := q.find(root); found && r.lineage.IsZero() && !yield(root) {
			return
		}
		prefix := q.key().id(root)
		for k := range q.table(laterTable).rows(prefix, prefix) {
			if !yield(idAt(k[len(prefix):])) {
				return
			}
		}
	}
}

func (q *queue) members(root dlq.ID) []dlq.ID { return slices.Collect(q.lineage(root)) }

// remove deletes a record, and its lineage's lease and note if it was the last.
func (q *queue) remove(r row) {
	root := r.root()
	q.table(recordsTable).delete(r.key)
	q.count, q.changed = q.count-1, true
	if !r.lineage.IsZero() {
		q.table(laterTable).delete(q.key().id(root).id(r.id))
	}
	if _, leased := q.lease(root); !leased && q.table(notesTable).get(q.key().id(root)) == nil {
		return
	}
	for range q.lineage(root) {
		return
	}
	q.table(leasesTable).delete(q.key().id(root))
	q.table(notesTable).delete(q.key().id(root))
}

func (q *queue) stats() dlq.SinkStats {
	stats := dlq.SinkStats{Name: q.name, Count: q.count, Trimmed: q.trimmed, Hourly: q.hourly}
	q.file.tolerateDamage(func() {
		if k, value := q.table(recordsTable).first(q.key()); k != nil {
			stats.Oldest = recordTime(q.table(recordsTable).resolve(k, value))
		}
	})
	return stats
}
