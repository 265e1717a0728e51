package kvoutbox

import (
	"bytes"
	"cmp"
	"sync"
	"time"

	"github.com/tidwall/btree"
	"golang.org/x/sync/semaphore"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

// entries is every entry, in memory. Those that are not volatile are also in
// entriesTable, which is read only when the outbox is loaded.
type entries struct {
	// writing is held from checking a write's Version until the write is visible.
	// Its holder may read the rest without mu.
	writing     *semaphore.Weighted
	nextCleanup time.Time // guarded by writing

	mu          sync.RWMutex
	byName      map[string]*entry
	byVersion   btree.Map[int64, *entry]
	byEnd       *btree.BTreeG[*entry] // those with a TTL
	lastVersion int64
}

// entry is never changed once made.
type entry struct {
	name     string
	value    []byte
	version  int64
	end      time.Time // zero for ever
	volatile bool
}

func (e *entry) endedBy(now time.Time) bool { return !e.end.IsZero() && !e.end.After(now) }

func (e *entry) encode() []byte {
	return kv.Encoder(nil).Int(e.version).Int(int64(outbox.TimeOf(e.end))).FinishWith(e.value)
}

func loadEntries(tx *txn) *entries {
	now := time.Now()
	es := &entries{
		writing: semaphore.NewWeighted(1),
		byName:  map[string]*entry{},
		byEnd: btree.NewBTreeG(func(a, b *entry) bool {
			return cmp.Or(a.end.Compare(b.end), cmp.Compare(a.version, b.version)) < 0
		}),
		// The versions of volatile entries were not stored. Starting from the
		// clock avoids giving them out again.
		lastVersion: max(tx.loadState().lastVersion, now.UnixMicro()),
	}
	for name, value := range tx.all(entriesTable) {
		d := kv.Decode(value)
		e := &entry{name: string(name), version: d.Int()}
		if end := outbox.Time(d.Int()); end != 0 {
			e.end = now.Add(end.Time().Sub(now)) // so that it is on the monotonic clock too
		}
		if e.value = bytes.Clone(d.Rest); d.OK {
			es.set(e)
		}
	}
	return es
}

func (es *entries) set(e *entry) {
	if old := es.byName[e.name]; old != nil {
		es.delete(old)
	}
	es.byName[e.name] = e
	es.byVersion.Set(e.version, e)
	if !e.end.IsZero() {
		es.byEnd.Set(e)
	}
	es.lastVersion = max(es.lastVersion, e.version)
}

func (es *entries) delete(e *entry) {
	delete(es.byName, e.name)
	es.byVersion.Delete(e.version)
	es.byEnd.Delete(e)
}

// version returns zero for an entry that does not exist.
func (es *entries) version(name string, now time.Time) int64 {
	if e := es.byName[name]; e != nil && !e.endedBy(now) {
		return e.version
	}
	return 0
}

// ended returns up to limit entries whose TTL has run out.
func (es *entries) ended(now time.Time, limit int) (ended []*entry) {
	es.byEnd.Scan(func(e *entry) bool {
		if !e.endedBy(now) {
			return false
		}
		ended = append(ended, e)
		return len(ended) < limit
	})
	return ended
}

// since fills in the result's Now, Entries and Version, and More if some are left.
func (es *entries) since(version int64, result *outbox.SyncResult) {
	es.mu.RLock()
	defer es.mu.RUnlock()
	now := time.Now()
	result.Now, result.Version = now, es.lastVersion
	es.byVersion.Ascend(version+1, func(_ int64, e *entry) bool {
		if e.endedBy(now) {
			return true
		}
		if n := len(result.Entries); n == outbox.MaxBatch {
			result.Version, result.More = result.Entries[n-1].Version, true
			return false
		}
		out := outbox.Entry{Name: e.name, Value: bytes.Clone(e.value), Version: e.version}
		if !e.end.IsZero() {
			out.TTL = max(e.end.Sub(now), time.Millisecond)
		}
		result.Entries = append(result.Entries, out)
		return true
	})
}
