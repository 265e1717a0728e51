package boltdlq

import (
	"context"
	"strconv"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/format1"
)

var _ format1.Store = (*Store)(nil)

// upgrade marks a file of format 1 as format 2, whose records the earlier release cannot read.
func (f *file) upgrade(ctx context.Context) error {
	current, ours := false, []byte(strconv.Itoa(formatVersion))
	err := f.view(func(tx *txn) {
		current = string(tx.bolt.Bucket([]byte(metaBucket)).Get([]byte(formatKey))) == string(ours)
	})
	if err != nil || current {
		return err
	}
	if err := f.update(ctx, &write{space: dlqSpace, apply: func(t *tables) error {
		t.wrote(t.bolt.Bucket([]byte(metaBucket)).Put([]byte(formatKey), ours))
		return nil
	}}); err != nil {
		return err
	}
	// Format 1's indexes of due times only take up room, so a failure here does not matter.
	_ = f.update(ctx, &write{space: dlqSpace, apply: func(t *tables) error {
		for _, s := range []space{dlqSpace, format1OutboxSpace} {
			t.wrote(t.bolt.DeleteBucket([]byte(s + ".due")))
		}
		return nil
	}})
	return nil
}

// Format1Outbox is for parsec.New, which moves the messages of a format 1 outbox.
// It opens the one in this store's file, if there is one.
func (s *Store) Format1Outbox(ctx context.Context) (format1.Outbox, error) {
	exists := false
	if err := s.view(ctx, func(t *tables) { exists = t.bolt.Bucket(bucketName(format1OutboxSpace, recordsTable)) != nil }); err != nil {
		return nil, err
	}
	if !exists {
		return nil, errcode.NoStore
	}
	s.file.handles.Add(1)
	return &Store{file: s.file, space: format1OutboxSpace}, nil
}

// Format1Due is for parsec.New. It reads the due times of a store that was a format 1 outbox.
func (s *Store) Format1Due(ctx context.Context, sink string, lineages []dlq.ID) ([]format1.Due, error) {
	due := make([]format1.Due, len(lineages))
	return due, s.view(ctx, func(t *tables) {
		q := t.queue(sink)
		for i := 0; q != nil && i < len(lineages); i++ {
			if l, leased := q.lease(lineages[i]); leased {
				due[i] = format1.Due{Leased: l.Holder != "", In: l.Until - t.now}
			}
		}
	})
}
