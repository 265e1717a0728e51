package boltdlq

import (
	"bytes"
	"context"
	"iter"
	"strconv"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/kvoutbox"
	"github.com/parsec/parsec/outbox"
)

const (
	outboxFormatVersion = 2
	// outboxFormatKey is in metaBucket.
	outboxFormatKey = "outbox-format"
)

var _ outbox.Opener = (*Store)(nil)

// Outbox opens the outbox in the store's file, creating it if need be. It never
// trims, and has this store's capacity. The file closes when the store and every
// outbox that it gave have been closed, in any order.
func (s *Store) Outbox(ctx context.Context) (outbox.Store, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	f := s.file
	o, err := f.loadOutbox(ctx)
	if err != nil {
		return nil, err
	}
	f.handles.Add(1)
	return o.Open(kvoutbox.Owner{Release: f.release, Describe: func() outbox.Stats {
		return outbox.Stats{
			Backend: "bolt", Location: "bolt:" + f.path + " (outbox)", Identity: "bolt:" + string(outboxSpace) + ":" + f.path,
			Capacity: s.retention.Capacity, Warnings: f.warnings(),
		}
	}}), nil
}

func (f *file) loadOutbox(ctx context.Context) (*kvoutbox.Outbox, error) {
	f.loading.Lock()
	defer f.loading.Unlock()
	if o := f.outbox.Load(); o != nil {
		return o, nil
	}
	if err := f.update(ctx, &write{space: outboxSpace, apply: createOutbox}); err != nil {
		return nil, err
	}
	o, err := kvoutbox.Load(ctx, outboxStorage{f})
	f.outbox.Store(o)
	return o, err
}

func outboxBucket(t kvoutbox.Table) []byte { return []byte(string(outboxSpace) + "." + t.String()) }

// createOutbox only checks the format of an outbox that exists.
func createOutbox(t *tables) error {
	meta, ours := t.bolt.Bucket([]byte(metaBucket)), strconv.Itoa(outboxFormatVersion)
	if version := meta.Get([]byte(outboxFormatKey)); version != nil {
		if string(version) != ours {
			return errcode.ConfigInvalid.Errorf("the outbox in the bolt file %q has format version %.20q, and this build reads %s; it was left untouched, so upgrade Parsec", t.file.path, version, ours)
		}
		return nil
	}
	for table := range kvoutbox.TableCount {
		_, err := t.bolt.CreateBucket(outboxBucket(table))
		t.wrote(err)
	}
	t.wrote(meta.Put([]byte(outboxFormatKey), []byte(ours)))
	return nil
}

// outboxStorage gives the outbox its tables, and shares commits with the DLQ.
type outboxStorage struct{ file *file }

func (s outboxStorage) View(_ context.Context, read func(kvoutbox.Tx)) error {
	return s.file.view(func(tx *txn) { read(&outboxTx{txn: tx}) })
}

func (s outboxStorage) Update(ctx context.Context, size int, apply func(kvoutbox.Tx) error) error {
	return s.file.update(ctx, &write{space: outboxSpace, size: size, apply: func(t *tables) error { return apply(&outboxTx{txn: t.txn}) }})
}

type outboxTx struct {
	*txn
	opened [kvoutbox.TableCount]*table
}

func (tx *outboxTx) table(t kvoutbox.Table) *table {
	if tx.opened[t] == nil {
		b := tx.bolt.Bucket(outboxBucket(t))
		b.FillPercent = 0.75 // keys mostly arrive in order
		if t == kvoutbox.DataTable {
			b.FillPercent = 1 // and here always
		}
		tx.opened[t] = &table{tx.txn, b}
	}
	return tx.opened[t]
}

// onTable runs work on a table. A message's body that cannot be read must not
// keep the other messages of a call from being sent or removed.
func (tx *outboxTx) onTable(t kvoutbox.Table, work func(*table)) {
	if t == kvoutbox.DataTable {
		tx.file.tolerateDamage(func() { work(tx.table(t)) })
	} else {
		work(tx.table(t))
	}
}

func (tx *outboxTx) Get(t kvoutbox.Table, key []byte) (value []byte) {
	tx.onTable(t, func(t *table) { value = t.get(key) })
	return value
}

func (tx *outboxTx) Delete(t kvoutbox.Table, key []byte) {
	tx.onTable(t, func(t *table) { t.delete(key) })
}

func (tx *outboxTx) Put(t kvoutbox.Table, key, value []byte) { tx.table(t).put(key, value) }

func (tx *outboxTx) Ascend(t kvoutbox.Table, from, to []byte) iter.Seq2[[]byte, []byte] {
	return tx.table(t).within(tx.table(t).rows(nil, from), from, to)
}

func (tx *outboxTx) Descend(t kvoutbox.Table, from, to []byte) iter.Seq2[[]byte, []byte] {
	return tx.table(t).within(tx.table(t).rowsBefore(to), from, to)
}

// within yields rows with their whole values, until it meets one outside the bounds.
func (t *table) within(rows iter.Seq2[[]byte, []byte], from, to []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(k, value []byte) bool) {
		for k, value := range rows {
			if bytes.Compare(k, from) < 0 || bytes.Compare(k, to) >= 0 || !yield(k, t.resolve(k, value)) {
				return
			}
		}
	}
}

func (tx *outboxTx) Reserve(purpose kvoutbox.Purpose, size, largest int) error {
	switch purpose {
	case kvoutbox.ForMessages:
		return tx.reserve(size, largest, false)
	case kvoutbox.ForReceipts:
		return tx.spare(size, leftByReceipts)
	case kvoutbox.ForNotes:
		return tx.spare(size, leftByNotes)
	}
	return tx.spare(size, leftByDueTimes)
}
