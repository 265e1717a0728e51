package redisdlq

import (
	"context"
	"maps"
	"slices"

	"github.com/parsec/parsec/dlq"
)

// Get implements [dlq.Store].
func (s *Store) Get(ctx context.Context, ids []dlq.ID) ([]dlq.Entry, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	found, err := s.get(ctx, ids)
	if err != nil {
		return nil, s.failed(ctx, "reading items", err)
	}
	entries := make([]dlq.Entry, 0, len(found))
	for _, id := range ids {
		if entry := found[id]; entry != nil {
			entries = append(entries, *entry)
		}
	}
	return entries, nil
}

func (s *Store) get(ctx context.Context, ids []dlq.ID) (map[dlq.ID]*dlq.Entry, error) {
	bySink, unplaced := s.group(ids)
	if len(unplaced) > 0 {
		if _, err := s.loadRegistry(ctx); err != nil {
			return nil, err
		}
		bySink, unplaced = s.group(ids)
	}
	if len(unplaced) > 0 {
		// An entry that another program wrote has no sink's number in its id.
		for _, sink := range s.registry.sinks() {
			bySink[sink] = append(bySink[sink], unplaced...)
		}
	}

	sinks := slices.Sorted(maps.Keys(bySink))
	calls := make([]*call, len(sinks))
	for i, sink := range sinks {
		get := s.scripts.get
		calls[i] = get.callWith(ctx, appendIDs(get.head(s.keys(sink), len(bySink[sink])), bySink[sink]))
	}
	if err := s.conn.doAll(ctx, calls...); err != nil {
		return nil, err
	}
	found := make(map[dlq.ID]*dlq.Entry, len(ids))
	for i, c := range calls {
		if c.Err() != nil {
			return nil, c.Err()
		}
		grants := readGrants(sinks[i], c.Val())
		for j := range grants {
			found[grants[j].ID] = &grants[j].Entry
		}
	}
	return found, nil
}

// group sorts ids by sink, and returns apart those of no known sink.
func (s *Store) group(ids []dlq.ID) (bySink map[string][]dlq.ID, unplaced []dlq.ID) {
	bySink = map[string][]dlq.ID{}
	for _, id := range ids {
		if sink, known := s.registry.sinkOf(id); known {
			bySink[sink] = append(bySink[sink], id)
		} else {
			unplaced = append(unplaced, id)
		}
	}
	return bySink, unplaced
}
