package redisdlq

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// sharedRecords is the most records of an Add that shares a call. A longer one is worth its own.
	sharedRecords = 8
	// sharedTrips is how many shared calls may be under way, so that Redis
	// works on one while the next is prepared.
	sharedTrips = 2
	// sharedAdds is the most Adds in one of them.
	sharedAdds = 256
)

// errAlone says that an Add must be sent again by itself, to learn its own answer.
var errAlone = errors.New("the shared call was refused")

// sharedAdd is one sink's place in a call that carries the Adds of many.
type sharedAdd struct {
	sink     string
	args     []any
	deadline time.Time // zero if it has none

	reply string
	entry registryEntry
	err   error
}

// shareAdd sends args along with those of other sinks that are waiting. It may
// return while args are still in use.
func (s *Store) shareAdd(ctx context.Context, sink string, number int64, args []any) (string, registryEntry, error) {
	a := &sharedAdd{sink: sink, args: args}
	a.deadline, _ = ctx.Deadline()
	if err := s.adds[number%sharedTrips].Do(ctx, a, 1); err != nil {
		return "", registryEntry{}, err
	}
	return a.reply, a.entry, a.err
}

// flushAdds makes one call, with one wait for replicas.
func (s *Store) flushAdds(ctx context.Context, adds []*sharedAdd) {
	sinks, keys, room, latest := make([]string, len(adds)), make([]string, 0, coreKeys*len(adds)), 4, adds[0].deadline
	for i, a := range adds {
		sinks[i], keys, room = a.sink, append(keys, s.firstKeys(a.sink, coreKeys)...), room+len(a.args)
		if !latest.IsZero() && (a.deadline.IsZero() || a.deadline.After(latest)) {
			latest = a.deadline
		}
	}
	if ctx.Done() == nil && !latest.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, latest)
		defer cancel()
	}
	line := append(s.scripts.addPlain.head(keys, room), s.config.retention.Capacity, 0, "", "")
	for _, a := range adds {
		line = append(line, a.args...)
	}
	lookUp := s.lookUp(ctx, sinks...)
	replies, err := s.conn.write(ctx, "", s.scripts.addPlain.callWith(ctx, line), lookUp)
	// A refusal may be about any one of them, and nothing has waited for the replicas of those before it.
	if _, refused := errors.AsType[redis.Error](err); refused && len(adds) > 1 {
		err = errAlone
	}
	for i, a := range adds {
		if a.err = err; err == nil {
			a.reply, a.entry = text(list(replies)[i]), entryAt(lookUp, i)
		}
	}
}
