// Package memdlq is a dlq.Store in the process's memory. It forgets everything
// on exit, so it suits tests and messages that may be lost.
package memdlq

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/dlqrules"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/kvoutbox"
)

// Store is a dlq.Store in memory.
type Store struct {
	config config
	data   atomic.Pointer[data] // nil once closed
}

var _ dlq.Store = (*Store)(nil)

// data is the content of a store. Every handle on one outbox shares it.
type data struct {
	identity string
	location string
	started  time.Time

	mu       sync.RWMutex
	byName   map[string]*queue
	byNumber []*queue
	writers  map[writer]lastAdd
	swept    time.Duration // when writers were last pruned

	outbox *kvoutbox.Outbox
}

// New returns an empty store.
func New(opts ...Option) (*Store, error) {
	s := &Store{}
	for _, opt := range opts {
		opt(&s.config)
	}
	if err := s.config.Validate(); err != nil {
		return nil, err
	}
	s.data.Store(newData("memory:"))
	return s, nil
}

func newData(location string) *data {
	return &data{
		identity: "memory:" + rand.Text(),
		location: location,
		started:  time.Now(),
		byName:   map[string]*queue{},
		writers:  map[writer]lastAdd{},
	}
}

// now reads the store's clock, which is monotonic.
func (d *data) now() time.Duration { return time.Since(d.started) }

// Close lets go of the records.
func (s *Store) Close() error {
	s.data.Store(nil)
	return nil
}

// open returns the data, if a call may go ahead.
func (s *Store) open(ctx context.Context) (*data, error) {
	d := s.data.Load()
	if d == nil {
		return nil, errcode.Unavailable.Errorf("the memory store is closed")
	}
	return d, ctx.Err()
}

// Get implements dlq.Store.
func (s *Store) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	d, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	entries := make([]dlq.Entry, 0, len(ids))
	for _, id := range ids {
		if n := dlqrules.ID(id).Sink(); n >= 0 && n < int64(len(d.byNumber)) {
			q := d.byNumber[n]
			if r := q.log.find(id); r != nil {
				entries = append(entries, q.entry(r))
			}
		}
	}
	return entries, nil
}

// Scan implements dlq.Store.
func (s *Store) Scan(ctx context.Context, req dlq.ScanRequest) (records []dlq.Record, more bool, err error) {
	d, err := s.open(ctx)
	if err != nil {
		return nil, false, err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	q := d.byName[req.Sink]
	if q == nil {
		return nil, false, nil
	}
	walk := q.log.after(req.After)
	if req.Reverse {
		walk = q.log.before(req.Before)
	}
	records = slices.Grow(req.Room, min(req.Limit, int(q.log.count)))
	size := 0
	for r := range walk {
		if r.ID.Compare(req.After) <= 0 || !req.Before.IsZero() && r.ID.Compare(req.Before) >= 0 {
			break
		}
		if len(records) == req.Limit || size >= req.MaxBytes {
			return records, true, nil
		}
		records = append(records, q.copy(r, req.Notes))
		size += len(r.Data)
	}
	return records, false, nil
}

// Remove implements dlq.Store.
func (s *Store) Remove(ctx context.Context, req dlq.RemoveRequest) error {
	d, err := s.open(ctx)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.byName[req.Sink]
	if q == nil {
		return nil
	}
	before := q.log.count
	for _, id := range req.IDs {
		q.remove(id)
	}
	if req.Trim {
		q.trimmed += before - q.log.count
	}
	for _, root := range req.Lineages {
		for _, id := range q.members(root) {
			q.remove(id)
		}
	}
	return nil
}

// Stat implements dlq.Store.
func (s *Store) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	d, err := s.open(ctx)
	if err != nil {
		return dlq.Stats{}, err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	stats := dlq.Stats{Backend: "memory", Location: d.location, Identity: d.identity, Retention: s.config.retention()}
	queues := d.byNumber
	if sink != "" {
		queues = nil
		if q := d.byName[sink]; q != nil {
			queues = []*queue{q}
		}
	}
	for _, q := range queues {
		one := dlq.SinkStats{Name: q.name, Count: q.log.count, Trimmed: q.trimmed, Hourly: maps.Clone(q.hourly)}
		if q.log.count > 0 {
			one.Oldest = q.log.first().At
		}
		stats.Sinks = append(stats.Sinks, one)
	}
	slices.SortFunc(stats.Sinks, func(a, b dlq.SinkStats) int { return strings.Compare(a.Name, b.Name) })
	return stats, nil
}
