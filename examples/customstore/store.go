// Package customstore is a dlq.Store written outside Parsec, to be read and
// copied. It keeps its records in memory and every change in a journal file,
// which it plays back when it is opened.
//
// It is durable and passes the conformance suite. To stay short it never
// compacts the journal, and needs free disk space even to remove a record. A store
// for long queues must do better.
package customstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/parsec/parsec/dlq"
)

// Store is a dlq.Store in a journal file.
type Store struct {
	turn    chan struct{} // a mutex that a caller can stop waiting for
	journal *journal      // nil once closed
	state   *state
	about   dlq.Stats
}

var _ dlq.Store = (*Store)(nil)

// Open opens or creates the journal at path. One Store at a time may have it open.
func Open(path string, retention dlq.Retention) (*Store, error) {
	if err := retention.Validate(); err != nil {
		return nil, err
	}
	state := newState()
	journal, err := openJournal(path, func(c change) { state.apply(c) })
	if err != nil {
		return nil, err
	}
	return &Store{
		turn: make(chan struct{}, 1), journal: journal, state: state,
		about: dlq.Stats{Backend: "journal", Location: path, Identity: journal.identity, Retention: retention},
	}, nil
}

// lock makes each call atomic. After a nil error the caller must unlock.
func (s *Store) lock(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := ctx.Err()
	if s.journal == nil {
		err = errors.New("the journal store is closed")
	}
	if err != nil {
		s.unlock()
	}
	return err
}

func (s *Store) unlock() { <-s.turn }

// write makes a change durable, and only then lets it take effect.
func (s *Store) write(ctx context.Context, c change) (result, error) {
	if err := s.lock(ctx); err != nil {
		return result{}, err
	}
	defer s.unlock()
	c.At, c.Retention = time.Now().UTC(), s.about.Retention
	if err := s.journal.append(c); err != nil {
		return result{}, err
	}
	r := s.state.apply(c)
	return r, r.err
}

// Add implements dlq.Store.
func (s *Store) Add(ctx context.Context, req dlq.AddRequest) ([]dlq.ID, error) {
	r, err := s.write(ctx, change{Add: &req})
	return r.ids, err
}

// Lease implements dlq.Store.
func (s *Store) Lease(ctx context.Context, req dlq.LeaseRequest) ([]dlq.Grant, error) {
	r, err := s.write(ctx, change{Lease: &req})
	return r.grants, err
}

// Settle implements dlq.Store.
func (s *Store) Settle(ctx context.Context, req dlq.SettleRequest) ([]dlq.ID, error) {
	r, err := s.write(ctx, change{Settle: &req})
	return r.ids, err
}

// Remove implements dlq.Store.
func (s *Store) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	_, err := s.write(ctx, change{Remove: &req})
	return err
}

// Get implements dlq.Store.
func (s *Store) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.unlock()
	var entries []dlq.Entry
	for _, id := range ids {
		if r := s.state.records[id]; r != nil {
			entries = append(entries, s.state.entry(r))
		}
	}
	return entries, nil
}

// Scan implements dlq.Store.
func (s *Store) Scan(ctx context.Context, req dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, false, err
	}
	defer s.unlock()
	ids := s.state.log(req.Sink)
	from, found := slices.BinarySearchFunc(ids, req.After, dlq.ID.Compare)
	if found {
		from++
	}
	ids = ids[from:]
	if !req.Before.IsZero() {
		to, _ := slices.BinarySearchFunc(ids, req.Before, dlq.ID.Compare)
		ids = ids[:to]
	}
	walk := slices.All(ids)
	if req.Reverse {
		walk = slices.Backward(ids)
	}
	size := 0
	for _, id := range walk {
		if len(records) == req.Limit || size >= req.MaxBytes {
			return records, true, nil
		}
		r := s.state.entry(s.state.records[id]).Record
		records, size = append(records, r), size+len(r.Data)
	}
	return records, false, nil
}

// Stat implements dlq.Store.
func (s *Store) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	if err := s.lock(ctx); err != nil {
		return dlq.Stats{}, err
	}
	defer s.unlock()
	stats := s.about
	for _, name := range slices.Sorted(maps.Keys(s.state.queues)) {
		if sink != "" && name != sink {
			continue
		}
		q := s.state.queues[name]
		one := dlq.SinkStats{Name: name, Count: int64(len(q.ids)), Trimmed: q.trimmed, Hourly: maps.Clone(q.hourly)}
		if len(q.ids) > 0 {
			one.Oldest = s.state.records[q.ids[0]].At
		}
		stats.Sinks = append(stats.Sinks, one)
	}
	return stats, nil
}

// Close implements dlq.Store.
func (s *Store) Close() error {
	s.turn <- struct{}{}
	defer s.unlock()
	if s.journal == nil {
		return nil
	}
	file := s.journal.file
	s.journal = nil
	return file.Close()
}
