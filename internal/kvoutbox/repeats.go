package kvoutbox

import (
	"bytes"
	"time"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

// lastPut is what is kept of a writer, so that a repeated Put adds nothing.
type lastPut struct {
	at      outbox.Time
	n       int64
	results []outbox.PutResult
}

// firstOfKey is added to a stored outcome for PutResult.First.
const firstOfKey = 0x80

func (tx *txn) lastPut(writer string) (p lastPut, known bool) {
	if writer == "" {
		return p, false
	}
	return decodeLastPut(tx.Get(writersTable, []byte(writer)))
}

// decodeLastPut relies on the stored rows of a Put having consecutive Seqs.
func decodeLastPut(value []byte) (p lastPut, ok bool) {
	d := kv.Decode(value)
	p.at, p.n = outbox.Time(d.Int()), d.Int()
	seq := d.Int()
	p.results = make([]outbox.PutResult, len(d.Rest))
	for i := len(d.Rest) - 1; i >= 0; i-- {
		p.results[i].First = d.Rest[i]&firstOfKey != 0
		if p.results[i].Outcome = outbox.Outcome(d.Rest[i] &^ firstOfKey); p.results[i].Outcome == outbox.Stored {
			p.results[i].Seq = seq
			seq--
		}
	}
	return p, d.OK
}

func (tx *txn) rememberPut(key outbox.Key, results []outbox.PutResult) {
	if key.Writer == "" {
		return
	}
	now := outbox.TimeOf(time.Now())
	if now.Sub(tx.state.writersPruned).Abs() > outbox.KeyLifetime {
		tx.forgetWriters(now)
	}
	e := make(kv.Encoder, 0, 32+len(results)).Int(int64(now)).Int(key.N).Int(tx.state.lastSeq)
	for _, result := range results {
		if e = append(e, byte(result.Outcome)); result.First {
			e[len(e)-1] |= firstOfKey
		}
	}
	tx.Put(writersTable, []byte(key.Writer), e.Finish())
}

func (tx *txn) forgetWriters(now outbox.Time) {
	var stale [][]byte
	for k, value := range tx.all(writersTable) {
		if p, _ := decodeLastPut(value); now.Sub(p.at) > outbox.KeyLifetime {
			stale = append(stale, bytes.Clone(k))
		}
	}
	for _, k := range stale {
		tx.Delete(writersTable, k)
	}
	tx.state.writersPruned = now
}

// uniqueUntil returns zero for an id that is not known.
func (tx *txn) uniqueUntil(id [16]byte) outbox.Time {
	d := kv.Decode(tx.Get(uniquesTable, id[:]))
	return outbox.Time(d.Int())
}

func uniqueEndKey(id [16]byte, until outbox.Time) kv.Key {
	return append(make(kv.Key, 0, kv.IntLen+len(id)).Int(int64(until)), id[:]...)
}

func (tx *txn) rememberUnique(id [16]byte, until outbox.Time) {
	if old := tx.uniqueUntil(id); old != 0 {
		tx.Delete(uniqueEndsTable, uniqueEndKey(id, old))
	}
	tx.Put(uniquesTable, id[:], make(kv.Encoder, 0, 16).Int(int64(until)).Finish())
	tx.Put(uniqueEndsTable, uniqueEndKey(id, until), []byte{})
}

// endedUniques returns the keys, in uniqueEndsTable, of up to limit ids that have run out.
func (tx *txn) endedUniques(now outbox.Time, limit int) (ended [][]byte) {
	for k := range tx.Ascend(uniqueEndsTable, nil, intKey(int64(now)+1)) {
		if ended = append(ended, bytes.Clone(k)); len(ended) == limit {
			break
		}
	}
	return ended
}

func (tx *txn) forgetUniques(now outbox.Time, limit int) {
	for _, k := range tx.endedUniques(now, limit) {
		tx.Delete(uniqueEndsTable, k)
		if id := [16]byte(k[kv.IntLen:]); tx.uniqueUntil(id) <= now {
			tx.Delete(uniquesTable, id[:])
		}
	}
}
