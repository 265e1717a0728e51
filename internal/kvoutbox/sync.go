package kvoutbox

import (
	"bytes"
	"context"
	"strconv"
	"time"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

const (
	// cleanupEvery bounds how often Sync writes just to forget what has run out.
	cleanupEvery = time.Second
	// maxCleanup bounds the entries, and the unique ids, that one call forgets.
	maxCleanup = 2 * outbox.MaxBatch
	// maxNoticedRows bounds the new rows that one call looks at.
	maxNoticedRows = 16 * outbox.MaxBatch
)

func (s *store) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	var result outbox.SyncResult
	err := s.ready(ctx)
	if err == nil && len(req.Writes) > 0 {
		result.Written, err = s.writeEntries(ctx, req.Writes)
	}
	if err == nil && req.Watch {
		err = s.view(ctx, func(tx *txn) { tx.notices(req.Cursor, &result) })
	}
	if err != nil {
		return outbox.SyncResult{}, err
	}
	s.cleanUp(ctx)
	s.entries.since(req.Since, &result)
	return result, nil
}

func (o *Outbox) writeEntries(ctx context.Context, writes []outbox.Write) ([]int64, error) {
	es := o.entries
	if err := es.writing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer es.writing.Release(1)

	now, written := time.Now(), make([]int64, len(writes))
	var accepted, toStore []*entry
	size := 0
	for i, w := range writes {
		if w.Version != outbox.AnyVersion && w.Version != es.version(w.Name, now) {
			continue
		}
		written[i] = es.lastVersion + int64(len(accepted)) + 1
		e := &entry{name: w.Name, value: bytes.Clone(w.Value), version: written[i], volatile: w.Volatile}
		if w.TTL != 0 {
			e.end = now.Add(w.TTL)
		}
		accepted = append(accepted, e)
		// A volatile entry that replaces a stored one has to delete it.
		if old := es.byName[e.name]; !e.volatile || old != nil && !old.volatile {
			toStore, size = append(toStore, e), size+overhead+len(e.name)+len(e.value)
		}
	}
	if len(toStore) > 0 {
		// The write is seen through to its end, so that memory and storage agree.
		if err := o.update(context.WithoutCancel(ctx), size, func(tx *txn) error { tx.storeEntries(toStore); return nil }); err != nil {
			return nil, err
		}
	}
	es.mu.Lock()
	defer es.mu.Unlock()
	for _, e := range accepted {
		es.set(e)
	}
	return written, nil
}

func (tx *txn) storeEntries(entries []*entry) {
	for _, e := range entries {
		if e.volatile {
			tx.Delete(entriesTable, []byte(e.name))
		} else {
			tx.Put(entriesTable, []byte(e.name), e.encode())
		}
		tx.state.lastVersion = e.version
	}
}

// cleanUp forgets entries and unique ids that have run out. It writes only if
// storage holds some. What it cannot do now is left for a later call.
func (o *Outbox) cleanUp(ctx context.Context) {
	es := o.entries
	if !es.writing.TryAcquire(1) {
		return
	}
	defer es.writing.Release(1)
	now := time.Now()
	if now.Before(es.nextCleanup) {
		return
	}
	es.nextCleanup = now.Add(cleanupEvery)

	ended, uniques := es.ended(now, maxCleanup), 0
	var stored []string
	for _, e := range ended {
		if !e.volatile {
			stored = append(stored, e.name)
		}
	}
	err := o.view(ctx, func(tx *txn) { uniques = len(tx.endedUniques(outbox.TimeOf(now), maxCleanup)) })
	if err == nil && len(stored)+uniques > 0 {
		err = o.update(context.WithoutCancel(ctx), 0, func(tx *txn) error {
			for _, name := range stored {
				tx.Delete(entriesTable, []byte(name))
			}
			tx.forgetUniques(outbox.TimeOf(now), maxCleanup)
			return nil
		})
	}
	if err != nil {
		return
	}
	if max(len(ended), uniques) == maxCleanup {
		es.nextCleanup = now
	}
	es.mu.Lock()
	defer es.mu.Unlock()
	for _, e := range ended {
		es.delete(e)
	}
}

// notices fills in the result's Notices and Cursor. A cursor is a Seq, and the
// rows above it are the ones that were added since, so no log is needed.
func (tx *txn) notices(cursor string, result *outbox.SyncResult) {
	last := tx.loadState().lastSeq
	result.Cursor = strconv.FormatInt(last, 10)
	if cursor == "" || cursor == result.Cursor {
		return
	}
	after, err := strconv.ParseInt(cursor, 10, 64)
	if result.Missed = err != nil || after < 0 || after > last; result.Missed {
		return
	}
	places, seen := map[outbox.Lane]int{}, 0
	for k, value := range tx.Ascend(rowsTable, intKey(after+1), lastKey()) {
		seq := kv.IntAt(k)
		if seen++; seen > maxNoticedRows {
			result.Cursor, result.More = strconv.FormatInt(seq-1, 10), true
			return
		}
		r, ok := tx.decodeRow(seq, value)
		if !ok || r.isHold() {
			continue
		}
		i, known := places[r.Lane]
		if !known {
			i = len(result.Notices)
			places[r.Lane], result.Notices = i, append(result.Notices, outbox.Notice{Lane: r.Lane})
		}
		result.Notices[i].Timed = result.Notices[i].Timed || r.putTimed
	}
}
