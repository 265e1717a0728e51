package boltdlq

import (
	"context"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
	"github.com/parsec/parsec/internal/errcode"
)

// maxTrimSlack bounds how far a queue grows past MaxLen. Trimming in bursts
// spares most commits the pages at the old end.
const maxTrimSlack = 128

// maxData keeps a record well inside what bbolt can address.
const maxData = 1 << 30

// addition is an AddRequest, encoded before its turn to write.
type addition struct {
	sink, holder  string
	key           dlq.Key
	retention     dlq.Retention
	records       []newRecord
	size, largest int
}

type newRecord struct {
	at      time.Time
	lineage dlq.ID
	value   []byte
}

// Add implements dlq.Store.
func (s *Store) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	a := &addition{sink: req.Sink, holder: req.Holder, key: req.Key, retention: s.retention, records: make([]newRecord, len(req.Records))}
	for i := range req.Records {
		r := &req.Records[i]
		if len(r.Data) > maxData {
			return nil, errcode.InvalidArgument.Errorf("a record of %d bytes is over the bolt store's limit of 1 GiB", len(r.Data))
		}
		value := encodeRecord(r)
		a.records[i] = newRecord{r.At, r.Lineage, value}
		a.size, a.largest = a.size+len(value)+rowOverhead, max(a.largest, len(value))
	}
	var ids []dlq.ID
	add := func() error {
		return s.update(ctx, &write{size: a.size, apply: func(t *tables) (err error) {
			ids, err = a.apply(t)
			return err
		}})
	}
	err := add()
	for o := s.file.outbox.Load(); o != nil && o.MakeRoom(ctx, err, a.size); {
		err = add()
	}
	if err != nil {
		return nil, err
	}
	if len(ids) < len(req.Records) {
		err = s.retention.Full(req.Sink)
	}
	return ids, err
}

func (a *addition) apply(t *tables) ([]dlq.ID, error) {
	q := t.queue(a.sink)
	var count int64
	if q != nil {
		count = q.count
		last, known := decodeLastAdd(t.table(writersTable).get(a.writerKey(q)))
		if known && a.key.Seq == last.seq {
			return last.ids, nil
		}
		if known && a.key.Seq < last.seq {
			return nil, errcode.Unavailable.Errorf("write %d to sink %q arrived after write %d, and was dropped", a.key.Seq, a.sink, last.seq)
		}
	}
	failedReplay := a.holder != ""
	room := len(a.records)
	if !failedReplay {
		room = a.retention.Room(count, room)
	}
	ids := make([]dlq.ID, room)
	if room == 0 || failedReplay && q == nil {
		return ids, nil
	}
	if err := t.reserve(a.size, a.largest, failedReplay); err != nil {
		return nil, err
	}
	if q == nil {
		q = t.createQueue(a.sink)
	}
	before := q.count
	for i, r := range a.records[:room] {
		if !failedReplay || q.isHeld(r.lineage, a.holder) {
			ids[i] = q.append(r)
		}
	}
	if q.count > before && a.key.Writer != "" {
		t.forgetWriters()
		t.table(writersTable).put(a.writerKey(q), lastAdd{t.now, a.key.Seq, ids}.encode())
	}
	if limit := a.retention.MaxLen; !failedReplay && limit > 0 && q.count-limit > min(limit/16, maxTrimSlack) {
		q.trim(limit)
	}
	return ids, nil
}

func (a *addition) writerKey(q *queue) key { return append(q.key(), a.key.Writer...) }

func (q *queue) append(r newRecord) dlq.ID {
	id := dlq.ID(dlqrules.Next(dlqrules.ID(q.last), q.number, q.wall.UnixMilli()))
	k := q.key().id(id)
	if !r.lineage.IsZero() {
		k = k.id(r.lineage)
		q.table(laterTable).put(q.key().id(r.lineage).id(id), []byte{})
	}
	q.table(recordsTable).put(k, r.value)
	q.hourly.Count(r.at, q.wall)
	q.last, q.count, q.changed = id, q.count+1, true
	return id
}

// trim removes the oldest records, down to limit.
func (q *queue) trim(limit int64) {
	removed := make([]row, 0, q.count-limit)
	for r := range q.after(dlq.ID{}) {
		if removed = append(removed, r); len(removed) == cap(removed) {
			break
		}
	}
	for _, r := range removed {
		q.remove(r)
		q.trimmed++
	}
}

// forgetWriters forgets the writers that are older than dlq.KeyLifetime. It looks them
// over once in each such period, and keeps the period's number as the bucket's sequence.
func (t *tables) forgetWriters() {
	writers, period := t.table(writersTable), uint64(t.now/dlq.KeyLifetime)
	if writers.bucket.Sequence() == period {
		return
	}
	writers.wrote(writers.bucket.SetSequence(period))
	var stale [][]byte
	for k, value := range writers.rows(nil, nil) {
		if r, _ := decodeLastAdd(writers.resolve(k, value)); t.now-r.at > dlq.KeyLifetime {
			stale = append(stale, k)
		}
	}
	for _, k := range stale {
		writers.delete(k)
	}
}
