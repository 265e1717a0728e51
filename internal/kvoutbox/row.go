package kvoutbox

import (
	"bytes"
	"slices"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

// row is a row without its Data and Note. Its Behind is kept up to date.
type row struct {
	outbox.Row
	putTimed bool // it had a Due when it was put
	hasNote  bool
}

func (r *row) isHold() bool { return r.Rank == outbox.Hold }

// isFresh reports whether the row is in its lane's fresh queue.
func (r *row) isFresh() bool { return r.isQueued() && r.Due == 0 }

func (r *row) isQueued() bool { return !r.isHold() && !r.Behind }

func (r *row) encode() []byte {
	return make(kv.Encoder, 0, 44+len(r.Sink)+len(r.Tenant)+len(r.OrderKey)).
		Text(r.Sink).Text(r.Tenant).Int(int64(r.Part)).Text(r.OrderKey).Int(int64(r.Rank)).
		Int(r.IDHash).Int(int64(r.Accepted)).Int(int64(r.Due)).Bool(r.Behind).Bool(r.putTimed).Bool(r.hasNote).Finish()
}

// decodeRow notes a damaged row for Stat's warnings.
func (tx *txn) decodeRow(seq int64, value []byte) (r row, ok bool) {
	d := kv.Decode(value)
	r.Seq, r.Sink, r.Tenant, r.Part, r.OrderKey, r.Rank = seq, d.Text(), d.Text(), uint8(d.Int()), d.Text(), outbox.Rank(d.Int())
	r.IDHash, r.Accepted, r.Due = d.Int(), outbox.Time(d.Int()), outbox.Time(d.Int())
	r.Behind, r.putTimed, r.hasNote = d.Bool(), d.Bool(), d.Bool()
	if !d.OK && value != nil {
		tx.outbox.damagedRow.Store(seq)
	}
	return r, d.OK
}

func (tx *txn) row(seq int64) (r row, found bool) {
	return tx.decodeRow(seq, tx.Get(rowsTable, intKey(seq)))
}

// export returns a row for the caller to keep.
func (tx *txn) export(r *row, withData bool) outbox.Row {
	out, k := r.Row, intKey(r.Seq)
	if r.hasNote {
		out.Note = bytes.Clone(tx.note(r.Seq))
	}
	if withData && !r.isHold() {
		value := tx.Get(DataTable, k)
		if d := kv.Decode(value); d.OK {
			out.Data = bytes.Clone(d.Rest)
		} else {
			// The prefix keeps altered bytes from being taken for a message and sent.
			out.Data = slices.Concat([]byte("damaged: "), value)
		}
	}
	return out
}

// note returns a row's note, which is valid until the transaction ends. A damaged one is empty.
func (tx *txn) note(seq int64) []byte { return kv.Decode(tx.Get(notesTable, intKey(seq))).Rest }

// encodeBytes copies a row's Data or Note, or a batch's Data, into a value.
func encodeBytes(b []byte) []byte { return kv.Encoder(nil).FinishWith(b) }

// The sections of a lane in lanesTable. They are in one table so that a small
// lane lies in one page of a file.
const (
	countSection = iota // the lane's count, and nothing else
	queueSection        // due, seq: the fresh queue, whose Due is zero, and then the timed queue
	otherSection        // seq: every message that is not in the fresh queue
)

func tenantKey(sink, tenant string, spare int) kv.Key {
	return make(kv.Key, 0, len(sink)+len(tenant)+4+spare).Text(sink).Text(tenant)
}

func laneKey(l outbox.Lane, section byte) kv.Key {
	return tenantKey(l.Sink, l.Tenant, 2+2*kv.IntLen).Byte(l.Part).Byte(section)
}

func queueKey(l outbox.Lane, p outbox.Position) kv.Key {
	return laneKey(l, queueSection).Int(int64(p.Due)).Int(p.Seq)
}

// lanePrefixes returns the two prefixes under which, between them, each of a lane's messages has its Seq.
func lanePrefixes(l outbox.Lane) []kv.Key {
	return []kv.Key{laneKey(l, queueSection).Int(0), laneKey(l, otherSection)}
}

func sinkPrefix(sink string, holds bool) kv.Key {
	k := make(kv.Key, 0, len(sink)+3+kv.IntLen).Text(sink)
	if holds {
		return k.Byte(1)
	}
	return k.Byte(0)
}

func idPrefix(hash int64, sink string) kv.Key {
	return make(kv.Key, 0, len(sink)+2+2*kv.IntLen).Int(hash).Text(sink)
}

// orderPrefix is shared by the rows of r's key.
func (r *row) orderPrefix() kv.Key {
	return tenantKey(r.Sink, r.Tenant, len(r.OrderKey)+3+kv.IntLen).Text(r.OrderKey)
}

func (r *row) orderKey() kv.Key { return r.orderPrefix().Byte(byte(r.Rank - outbox.Hold)).Int(r.Seq) }

// front returns the Seq and Rank of the first row of r's key, or a zero Seq.
func (tx *txn) front(r *row) (int64, outbox.Rank) {
	prefix := r.orderPrefix()
	k := firstKey(tx.prefixed(keysTable, prefix))
	if k == nil {
		return 0, outbox.Ordinary
	}
	return kv.LastInt(k), outbox.Rank(k[len(prefix)]) + outbox.Hold
}

// The indexes in which a row may have a key.
const (
	sinkIndex = iota
	idIndex
	orderIndex
	queueIndex
	otherIndex
	indexCount
)

// indexKeys returns the row's key in each index, or nil where it has none.
func (r *row) indexKeys() (keys [indexCount]kv.Key) {
	if r == nil {
		return keys
	}
	keys[sinkIndex] = sinkPrefix(r.Sink, r.isHold()).Int(r.Seq)
	if r.OrderKey != "" {
		keys[orderIndex] = r.orderKey()
	}
	if r.isHold() {
		return keys
	}
	keys[idIndex] = idPrefix(r.IDHash, r.Sink).Int(r.Seq)
	if r.isQueued() {
		keys[queueIndex] = queueKey(r.Lane, r.Position())
	}
	if !r.isFresh() {
		keys[otherIndex] = laneKey(r.Lane, otherSection).Int(r.Seq)
	}
	return keys
}

// replace stores next in place of old, and keeps the indexes and counts in step.
// Old is nil for a new row, and next is nil for one that is removed.
func (tx *txn) replace(old, next *row) {
	tx.count(old, -1)
	tx.count(next, 1)
	was, now := old.indexKeys(), next.indexKeys()
	for i, table := range [indexCount]Table{bySinkTable, idsTable, keysTable, lanesTable, lanesTable} {
		if bytes.Equal(was[i], now[i]) {
			continue
		}
		if was[i] != nil {
			tx.Delete(table, was[i])
		}
		if now[i] != nil {
			tx.Put(table, now[i], []byte{})
		}
	}
	if next == nil {
		tx.Delete(rowsTable, intKey(old.Seq))
	} else {
		tx.Put(rowsTable, intKey(next.Seq), next.encode())
	}
}

// joinKey sets Behind in a row that is about to take its place in its key, and
// puts the key's first row behind if r displaces it.
func (tx *txn) joinKey(r *row) {
	seq, rank := tx.front(r)
	r.Behind = seq != 0 && (rank < r.Rank || rank == r.Rank && seq < r.Seq)
	if r.Behind || seq == 0 || seq == r.Seq {
		return
	}
	if old, found := tx.row(seq); found {
		displaced := old
		displaced.Behind = true
		tx.replace(&old, &displaced)
	}
}

// advanceKey brings the next row to the front of a key whose first row was
// removed, and reports whether that row is a message.
func (tx *txn) advanceKey(removed *row, now outbox.Time) bool {
	seq, _ := tx.front(removed)
	old, found := tx.row(seq)
	if !found || !old.Behind {
		return false
	}
	first := old
	first.Behind = false
	if !first.isHold() {
		first.Due = max(first.Due, now)
	}
	tx.replace(&old, &first)
	return !first.isHold()
}
