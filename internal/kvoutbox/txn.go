package kvoutbox

import (
	"bytes"
	"iter"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

// overhead is generous for one key and the storage's own bytes around it.
const overhead = 64

// txn is one call's transaction. In an update, the state and the changes to
// counts are gathered here and saved at the end.
type txn struct {
	Tx
	outbox *Outbox
	state  state
	sinks  map[string]*sinkCounts
	lanes  map[outbox.Lane]int64
}

func intKey(n int64) kv.Key { return make(kv.Key, 0, kv.IntLen).Int(n) }

// maxEntryName is the length of the longest key that may be all bytes of 255.
const maxEntryName = 512

// lastKey is above every key.
func lastKey() kv.Key { return bytes.Repeat([]byte{0xff}, maxEntryName+1) }

func (tx *txn) all(t Table) iter.Seq2[[]byte, []byte] { return tx.Ascend(t, nil, lastKey()) }

func (tx *txn) prefixed(t Table, prefix kv.Key) iter.Seq2[[]byte, []byte] {
	return tx.Ascend(t, prefix, prefix.End())
}

// firstKey returns nil if there is none.
func firstKey(keys iter.Seq2[[]byte, []byte]) []byte {
	for k := range keys {
		return k
	}
	return nil
}

// firstInt returns the number that ends the first key, or zero.
func firstInt(keys iter.Seq2[[]byte, []byte]) int64 {
	if k := firstKey(keys); k != nil {
		return kv.LastInt(k)
	}
	return 0
}

func countKeys(keys iter.Seq2[[]byte, []byte]) (n int64) {
	for range keys {
		n++
	}
	return n
}

// state is the outbox's counters.
type state struct {
	lastSeq, lastBatch, lastVersion int64
	historyBytes                    int64
	// writersPruned is when the writers were last looked over.
	writersPruned outbox.Time
}

const stateKey = "state"

func (tx *txn) saveState() {
	s := tx.state
	tx.Put(stateTable, []byte(stateKey), make(kv.Encoder, 0, 48).
		Int(s.lastSeq).Int(s.lastBatch).Int(s.lastVersion).Int(s.historyBytes).Int(int64(s.writersPruned)).Finish())
}

// loadState rebuilds a state that is missing or damaged from the tables.
func (tx *txn) loadState() state {
	if d := kv.Decode(tx.Get(stateTable, []byte(stateKey))); d.OK {
		return state{d.Int(), d.Int(), d.Int(), d.Int(), outbox.Time(d.Int())}
	}
	s := state{
		lastSeq:   firstInt(tx.Descend(rowsTable, nil, lastKey())),
		lastBatch: firstInt(tx.Descend(batchesTable, nil, lastKey())),
	}
	for k, head := range tx.all(batchesTable) {
		s.historyBytes += batchSize(head, tx.Get(batchDataTable, k))
	}
	return s
}
