// Package boltdlq is a dlq.Store and an outbox in one bbolt file. Every write is
// synced before it returns. One process at a time can have the file open.
package boltdlq

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
	"github.com/parsec/parsec/internal/errcode"
)

// Store is a dlq.Store in a bbolt file.
type Store struct {
	file      *file
	space     space
	retention dlq.Retention
	closed    atomic.Bool
}

var _ dlq.Store = (*Store)(nil)

// Open opens the store at path, or creates it there with mode 0600. The
// directory must exist. If the file is open elsewhere, Open fails with
// dlq.ErrUnavailable after about a second. A file that is not a store, or has a
// newer format, is left untouched, and is dlq.ErrConfigInvalid.
func Open(ctx context.Context, path string, opts ...Option) (*Store, error) {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	if err := c.Validate(); err != nil {
		return nil, err
	}
	f, err := openFile(ctx, path, c.mustExist)
	if err != nil {
		return nil, err
	}
	return &Store{file: f, space: dlqSpace, retention: c.Retention}, nil
}

// Close implements dlq.Store.
func (s *Store) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	return s.file.release()
}

func (s *Store) ready(ctx context.Context) error {
	if s.closed.Load() {
		return errcode.Unavailable.Errorf("the bolt store %q is closed", s.file.path)
	}
	return ctx.Err()
}

func (s *Store) location() string {
	if s.space == format1OutboxSpace {
		return "bolt:" + s.file.path + " (format 1 outbox)"
	}
	return "bolt:" + s.file.path
}

// view runs read on a snapshot.
func (s *Store) view(ctx context.Context, read func(*tables)) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	return s.file.view(func(tx *txn) { read(tx.tables(s.space)) })
}

func (s *Store) update(ctx context.Context, w *write) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	w.space = s.space
	return s.file.update(ctx, w)
}

// Get implements dlq.Store.
func (s *Store) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	entries := make([]dlq.Entry, 0, len(ids))
	err := s.view(ctx, func(t *tables) {
		for _, id := range ids {
			if q := t.queueNumbered(dlqrules.ID(id).Sink()); q != nil {
				if r, found := q.find(id); found {
					entries = append(entries, dlq.Entry{Record: q.read(r, true), Members: q.members(r.root())})
				}
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Scan implements dlq.Store.
func (s *Store) Scan(ctx context.Context, req dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	err = s.view(ctx, func(t *tables) {
		q := t.queue(req.Sink)
		if q == nil {
			return
		}
		walk := q.after(req.After)
		if req.Reverse {
			walk = q.before(req.Before)
		}
		records = slices.Grow(req.Room, int(min(int64(req.Limit), q.count)))
		size := 0
		for r := range walk {
			if r.id.Compare(req.After) <= 0 || !req.Before.IsZero() && r.id.Compare(req.Before) >= 0 {
				return
			}
			if more = len(records) == req.Limit || size >= req.MaxBytes; more {
				return
			}
			record := q.read(r, req.Notes)
			records, size = append(records, record), size+len(record.Data)
		}
	})
	if err != nil {
		return nil, false, err
	}
	return records, more, nil
}

// Remove implements dlq.Store.
func (s *Store) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	ids, roots := slices.Clone(req.IDs), slices.Clone(req.Lineages)
	return s.update(ctx, &write{size: (len(ids) + len(roots)) * rowOverhead, apply: func(t *tables) error {
		q := t.queue(req.Sink)
		if q == nil {
			return nil
		}
		removed := slices.Clip(ids)
		for _, root := range roots {
			removed = append(removed, q.members(root)...)
		}
		for _, id := range removed {
			if r, found := q.find(id); found {
				if q.remove(r); req.Trim {
					q.trimmed++
				}
			}
		}
		return nil
	}})
}

// Stat implements dlq.Store.
func (s *Store) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	stats := dlq.Stats{Backend: "bolt", Location: s.location(), Identity: "bolt:" + string(s.space) + ":" + s.file.path, Retention: s.retention}
	err := s.view(ctx, func(t *tables) {
		if sink != "" {
			if q := t.queue(sink); q != nil {
				stats.Sinks = append(stats.Sinks, q.stats())
			}
			return
		}
		for name := range t.sinkNames() {
			stats.Sinks = append(stats.Sinks, t.queue(name).stats())
		}
		stats.Warnings = s.file.warnings()
	})
	if err != nil {
		return dlq.Stats{}, err
	}
	return stats, nil
}
