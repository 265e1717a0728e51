// Package redisreplica sends a write to a Redis master and waits until its
// replicas have it, so that a failover cannot lose the write.
package redisreplica

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/work"
)

const (
	// countLifetime is how long a master that had no replicas is taken to have none.
	countLifetime = 100 * time.Millisecond
	// firstWait is how long a write waits before it looks whether a replica has left.
	firstWait = 100 * time.Millisecond
	// refusalLifetime is how long a master that refused INFO is not asked again.
	refusalLifetime = time.Minute
)

// Policy says which replicas must confirm a write.
type Policy struct {
	// Count applies if Fixed is set, and may be zero. Otherwise a write waits for
	// all the replicas that are connected to its master. A master that refuses
	// INFO is taken to have none.
	Count int
	Fixed bool
	// Timeout is how long they have, at least a millisecond. If Fixed is set, it
	// must be below the client's read timeout. Otherwise a write also waits out a [doubt].
	Timeout time.Duration
}

// Writer sends writes under one Policy. It is safe for concurrent use.
type Writer struct {
	policy Policy

	mu     sync.Mutex
	counts map[string]count // by the master's address
	// doubts has each master that has had replicas, by its replication id.
	doubts map[string]doubt
}

// count is how many replicas a master had when it was last asked.
type count struct {
	replicas int
	expires  time.Time
}

// NewWriter returns a Writer.
func NewWriter(policy Policy) *Writer {
	return &Writer{policy: policy, counts: map[string]count{}, doubts: map[string]doubt{}}
}

// MayWait reports whether writes have had replicas to wait for.
func (w *Writer) MayWait() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.policy.Fixed && w.policy.Count > 0 || len(w.doubts) > 0
}

// Write sends write and the commands beside it, and waits for replicas, in one
// round trip unless one is slow, or has come or gone since the last write. It returns
// the error of write, or else says that too few replicas confirmed it; the write
// is then on the master. The commands beside it keep their own errors.
//
// Redis waits only for what preceded the connection's last change, so a write
// that is being repeated must change something even though its work is done.
// On a Cluster, master is the client that MasterForKey returns.
func (w *Writer) Write(ctx context.Context, master *redis.Client, write redis.Cmder, beside ...redis.Cmder) error {
	if w.policy.Fixed {
		confirmed, _, err := send(ctx, master, write, beside, w.policy.Count, w.policy.Timeout, false)
		if err == nil && confirmed < w.policy.Count {
			err = tooFew(confirmed, w.policy.Count, w.policy.Timeout)
		}
		return err
	}

	addr, began := master.Options().Addr, time.Now()
	w.mu.Lock()
	known := w.counts[addr]
	w.mu.Unlock()
	ask := known.replicas > 0 || began.After(known.expires)
	confirmed, info, err := send(ctx, master, write, beside, known.replicas, min(w.policy.Timeout, firstWait), ask)
	if err != nil {
		if _, answered := errors.AsType[redis.Error](err); !answered {
			w.remember(addr, count{}) // the wait may have been for a replica that has left
		}
		return err
	}
	if !ask {
		return nil
	}
	state, err := w.learn(addr, info)
	if err != nil {
		return waitFailed(err)
	}
	if confirmed >= len(state.replicas) && !state.doubted {
		return nil
	}
	return w.awaitOffset(ctx, master, state, began.Add(w.policy.Timeout))
}

// send makes the round trip: the commands, WAIT if any replicas are wanted, and INFO if ask is set.
func send(ctx context.Context, master *redis.Client, write redis.Cmder, beside []redis.Cmder, wanted int, timeout time.Duration, ask bool) (confirmed int, info *redis.StringCmd, err error) {
	pipe := master.Pipeline()
	_ = pipe.Process(ctx, write) // only queues
	_ = pipe.BatchProcess(ctx, beside...)
	var wait *redis.Cmd
	if wanted > 0 {
		wait = pipe.Do(ctx, "wait", wanted, timeout.Milliseconds())
	}
	if ask {
		info = pipe.Info(ctx, "replication")
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	if write.Err() != nil || wait == nil {
		return 0, info, write.Err()
	}
	if confirmed, err = wait.Int(); err != nil {
		return 0, nil, waitFailed(err)
	}
	return confirmed, info, nil
}

func (w *Writer) remember(addr string, c count) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[addr] = c
}

// learn reads a master's answer to INFO, and remembers how many replicas it has.
func (w *Writer) learn(addr string, info *redis.StringCmd) (replication, error) {
	lifetime := countLifetime
	if err := info.Err(); InfoRefused(err) {
		lifetime = refusalLifetime
	} else if err != nil {
		return replication{}, err
	}
	state := parseReplication(info.Val())
	if state.demoted {
		return replication{}, errors.New("the server has become a replica")
	}
	if state.doubted = w.inDoubt(state); state.doubted {
		lifetime = -time.Second
	}
	w.remember(addr, count{len(state.replicas), time.Now().Add(lifetime)})
	return state, nil
}

func (w *Writer) inDoubt(state replication) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	d, known := w.doubts[state.id]
	if !known && len(state.replicas) == 0 {
		return false
	}
	now := time.Now()
	d.learn(state.listed, now)
	w.doubts[state.id] = d
	return d.holds(now)
}

// awaitOffset waits for the replicas that a write's own WAIT did not count. The
// write's connection has gone back to the pool, and WAIT on another would not
// cover it, so this compares the replicas' offsets with the master's at the time.
func (w *Writer) awaitOffset(ctx context.Context, master *redis.Client, written replication, deadline time.Time) error {
	for state := written; ; {
		confirmed := state.reached(written.offset)
		switch {
		case confirmed == len(state.replicas) && !state.doubted:
			return nil
		case confirmed == len(state.replicas):
			work.Sleep(ctx, doubtPoll)
		case time.Now().After(deadline):
			return tooFew(confirmed, len(state.replicas), w.policy.Timeout)
		}
		// A WAIT that cannot succeed makes the replicas report their offsets, and pauses this loop.
		pipe := master.Pipeline()
		pipe.Do(ctx, "wait", len(state.replicas)+1, 1)
		info := pipe.Info(ctx, "replication")
		_, err := pipe.Exec(ctx)
		if err == nil {
			state, err = w.learn(master.Options().Addr, info)
		}
		if err == nil && state.id != written.id {
			err = errors.New("another server has become the master")
		}
		if err != nil {
			return waitFailed(err)
		}
	}
}

// waitFailed hides a server's answer from errors.As, so that no caller takes it
// for a refusal of the write.
func waitFailed(err error) error {
	if _, answered := errors.AsType[redis.Error](err); answered {
		return fmt.Errorf("waiting for replicas: %s; if the server never allows WAIT, set wait_replicas to 0", err.Error())
	}
	return fmt.Errorf("waiting for replicas: %w", err)
}

func tooFew(confirmed, wanted int, timeout time.Duration) error {
	return fmt.Errorf("%d of %d replicas confirmed the write within %s; check replication, or set wait_replicas lower", confirmed, wanted, timeout)
}
