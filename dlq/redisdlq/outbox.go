package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
)

// outboxStore is an [outbox.Store]. README.md describes how it is stored.
type outboxStore struct {
	*handle
	keys     []string
	scripts  outboxScripts
	registry *registry // for the identity of the store that it is beside
}

var _ outbox.Opener = (*Store)(nil)

// Outbox opens the outbox beside the store, creating it if it is missing. It
// shares the client and waits for the same replicas. On a Cluster all of it is in
// one slot. Either may be closed first.
func (s *Store) Outbox(ctx context.Context) (outbox.Store, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	o := &outboxStore{handle: newHandle(s.conn, s.config), keys: outboxKeys(s.config.prefix), scripts: newOutboxScripts(), registry: &s.registry}
	err := o.checkPermissions(ctx, o.keys[:1], outboxCommands)
	if err == nil {
		_, err = o.read(ctx, o.scripts.check.call(ctx, o.keys))
	}
	if err != nil {
		return nil, errors.Join(o.failed(ctx, "opening the outbox", err), o.Close())
	}
	return o, nil
}

// outboxKeys returns the keys in the order of lua/outbox/common.lua. They share a
// Cluster slot, and no sink's name has an "@".
func outboxKeys(prefix string) []string {
	start := prefix + ":@outbox"
	if !hasHashTag(start) {
		start = "{" + start + "}"
	}
	keys := strings.Fields("meta headers bodies notes index ids uniques writers notices entries versions expiries history receipts")
	for i, name := range keys {
		keys[i] = start + ":" + name
	}
	return keys
}

// read runs a script without waiting for replicas.
func (o *outboxStore) read(ctx context.Context, script *call) (any, error) {
	return o.withIndexes(ctx, func() (any, error) { return o.conn.do(ctx, script) })
}

// write runs a script and waits for replicas.
func (o *outboxStore) write(ctx context.Context, script *call) (any, error) {
	return o.withIndexes(ctx, func() (any, error) { return o.conn.write(ctx, o.keys[0], script) })
}

// withIndexes runs a script, and rebuilds the indexes if it refuses to run without them.
func (o *outboxStore) withIndexes(ctx context.Context, run func() (any, error)) (any, error) {
	for {
		if err := o.ready(ctx); err != nil {
			return nil, err
		}
		reply, err := run()
		if err == nil || !redis.HasErrorPrefix(err, "REBUILD") {
			return reply, err
		}
		for whole := false; !whole; whole = integer(reply) == 1 {
			if reply, err = o.conn.do(ctx, o.scripts.rebuild.call(ctx, o.keys)); err != nil {
				return nil, fmt.Errorf("rebuilding the outbox's indexes: %w", err)
			}
		}
	}
}

// Stat implements [outbox.Store]. It fails when the server can be read but not written.
func (o *outboxStore) Stat(ctx context.Context) (outbox.Stats, error) {
	const doing = "counting the outbox's messages"
	reply, err := o.read(ctx, o.scripts.stat.call(ctx, o.keys))
	if err != nil {
		return outbox.Stats{}, o.failed(ctx, doing, err)
	}
	parts := list(reply)
	stats := outbox.Stats{
		Backend:      "redis",
		Location:     o.location(),
		Identity:     "redis:" + o.registry.identify("") + ":" + o.config.prefix + ":@outbox",
		Capacity:     o.config.retention.Capacity,
		HistorySince: outbox.Time(integer(parts[1])),
		HistoryBytes: integer(parts[2]),
	}
	if o.config.retention.MaxLen > 0 {
		stats.Capacity = dlq.DefaultCapacity
	}
	if stats.Warnings, err = o.warnings(ctx, o.keys[0]); err != nil {
		return outbox.Stats{}, o.failed(ctx, doing, err)
	}

	unmatched := integer(parts[0]) // bodies less messages
	for _, part := range parts[3:] {
		sink := list(part)
		stats.Sinks = append(stats.Sinks, outbox.SinkStats{Name: text(sink[0]), Count: integer(sink[1]), Holds: integer(sink[2]), Oldest: outbox.Time(integer(sink[3]))})
		unmatched -= integer(sink[1])
	}
	slices.SortFunc(stats.Sinks, func(a, b outbox.SinkStats) int { return strings.Compare(a.Name, b.Name) })
	headers, bodies := o.keys[1], o.keys[2]
	switch {
	case unmatched > 0:
		stats.Warnings = append(stats.Warnings, fmt.Sprintf("%d messages in the outbox cannot be sent, because their fields were deleted from %s; their bodies are still in %s", unmatched, headers, bodies))
	case unmatched < 0:
		stats.Warnings = append(stats.Warnings, fmt.Sprintf("%d messages in the outbox cannot be read or sent, because their bodies were deleted from %s", -unmatched, bodies))
	}
	return stats, nil
}
