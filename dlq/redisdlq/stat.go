package redisdlq

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
)

// Stat implements [dlq.Store]. Only Stat of every sink has warnings, and
// only it fails when the server can be read but not written.
func (s *Store) Stat(ctx context.Context, sink string) (dlq.Stats, error) {
	if err := s.ready(ctx); err != nil {
		return dlq.Stats{}, err
	}
	stats := dlq.Stats{Backend: "redis", Location: s.location(), Retention: s.config.retention}
	var err error
	if sink == "" {
		err = s.statAll(ctx, &stats)
	} else {
		err = s.statOne(ctx, sink, &stats)
	}
	if err != nil {
		return dlq.Stats{}, s.failed(ctx, "counting items", err)
	}
	stats.Identity = "redis:" + s.registry.identify("") + ":" + s.config.prefix
	return stats, nil
}

func (s *Store) statOne(ctx context.Context, sink string, stats *dlq.Stats) error {
	stat, lookUp := s.scripts.stat.call(ctx, s.keys(sink)[:largeKey+1]), s.lookUp(ctx, sink)
	if err := s.conn.doAll(ctx, stat, lookUp); err != nil {
		return err
	}
	if stored := list(lookUp.Val()); len(stored) == 2 {
		s.registry.identify(text(stored[1]))
	}
	reply, err := stat.Slice()
	if err != nil || len(reply) == 0 {
		return err
	}
	stats.Sinks = []dlq.SinkStats{sinkStats(sink, reply)}
	return s.restore(ctx, sink, entryAt(lookUp, 0))
}

func (s *Store) statAll(ctx context.Context, stats *dlq.Stats) error {
	registered, err := s.loadRegistry(ctx)
	if err != nil {
		return err
	}
	sinks := s.registry.sinks()
	calls := make([]*call, len(sinks))
	for i, sink := range sinks {
		calls[i] = s.scripts.stat.call(ctx, s.keys(sink)[:largeKey+1])
	}
	if err := s.conn.doAll(ctx, calls...); err != nil {
		return err
	}
	for i, sink := range sinks {
		reply, err := calls[i].Slice()
		switch {
		case redis.HasErrorPrefix(err, "WRONGTYPE"):
			stats.Warnings = append(stats.Warnings, "the queue of sink "+sink+" cannot be used: "+err.Error())
		case err != nil:
			return err
		case len(reply) > 0:
			stats.Sinks = append(stats.Sinks, sinkStats(sink, reply))
			if registered[sinkField+sink] == "" {
				if _, err := s.register(ctx, sink); err != nil {
					return err
				}
			}
		}
	}
	warnings, err := s.warnings(ctx, s.registry.key)
	stats.Warnings = append(stats.Warnings, warnings...)
	return err
}

// sinkStats reads the reply of lua/stat.lua.
func sinkStats(sink string, reply []any) dlq.SinkStats {
	stats := dlq.SinkStats{
		Name:    sink,
		Count:   integer(reply[0]),
		Oldest:  parseTime(text(reply[1])),
		Trimmed: integer(reply[2]),
		Hourly:  map[int64]int64{},
	}
	for i := 3; i+1 < len(reply); i += 2 {
		stats.Hourly[integer(reply[i])] = integer(reply[i+1])
	}
	return stats
}
