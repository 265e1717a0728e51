package redisdlq

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// sharedRecords is the most records of an Add that shares its round trip. A longer one is worth its own.
	sharedRecords = 8
	// sharedTrips is how many shared round trips may be under way, so that Redis
	// works on one while the next is prepared.
	sharedTrips = 2
	// sharedAdds is the most Adds in one of them.
	sharedAdds = 256
)

// errAlone says that an Add must be sent again by itself, to learn its own answer.
var errAlone = errors.New("the shared round trip was refused")

// sharedAdd is one sink's place in a round trip that carries the Adds of many.
type sharedAdd struct {
	sink     string
	change   *call
	deadline time.Time // zero if it has none

	entry registryEntry
	err   error
}

// shareAdd sends change along with those of other sinks that are waiting. It may
// return while change is still in use.
func (s *Store) shareAdd(ctx context.Context, sink string, number int64, change *call) (reply any, _ registryEntry, _ error) {
	a := &sharedAdd{sink: sink, change: change}
	a.deadline, _ = ctx.Deadline()
	if err := s.adds[number%sharedTrips].Do(ctx, a, 1); err != nil {
		return nil, registryEntry{}, err
	}
	if a.err != nil {
		return nil, registryEntry{}, a.err
	}
	return change.Val(), a.entry, nil
}

// flushAdds makes one round trip, with one wait for replicas.
func (s *Store) flushAdds(ctx context.Context, adds []*sharedAdd) {
	sinks, calls, latest := make([]string, len(adds)), make([]*call, len(adds), len(adds)+1), adds[0].deadline
	for i, a := range adds {
		sinks[i], calls[i] = a.sink, a.change
		if !latest.IsZero() && (a.deadline.IsZero() || a.deadline.After(latest)) {
			latest = a.deadline
		}
	}
	if ctx.Done() == nil && !latest.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, latest)
		defer cancel()
	}
	lookUp := s.lookUp(ctx, sinks...)
	_, err := s.conn.write(ctx, "", calls[0], append(calls[1:], lookUp)...)
	// After a refusal of the first, nothing has waited for the replicas of the others.
	_, refused := errors.AsType[redis.Error](err)
	for i, a := range adds {
		switch {
		case i > 0 && (refused || err == nil && a.change.Err() != nil):
			a.err = errAlone
		case err != nil:
			a.err = err
		default:
			a.entry = entryAt(lookUp, i)
		}
	}
}
