package redisdlq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
)

// conn is a client, as a store and its outbox share it.
type conn struct {
	client      redis.UniversalClient
	cluster     *redis.ClusterClient // nil unless client is one
	address     string               // holds no secret
	readTimeout time.Duration
	punctual    bool // the client gives up at a context's deadline
	owned       bool
	users       atomic.Int32

	mu      sync.Mutex // orders running.Go before running.Wait
	closed  bool
	running sync.WaitGroup
}

func newConn(client redis.UniversalClient) (*conn, error) {
	switch client := client.(type) {
	case *redis.Client:
		o := client.Options()
		c := &conn{client: client, address: "redis://" + o.Addr, readTimeout: o.ReadTimeout}
		if o.Addr == "FailoverClient" {
			c.address = "redis+sentinel://"
		} else {
			c.punctual = o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
		}
		c.address += "/" + strconv.Itoa(o.DB)
		return c, nil
	case *redis.ClusterClient:
		o := client.Options()
		if o.ReadOnly {
			return nil, errcode.ConfigInvalid.Errorf("the Redis client reads from replicas, which may lack items; use one without ReadOnly, RouteByLatency and RouteRandomly")
		}
		return &conn{client: client, cluster: client, address: "redis+cluster://" + strings.Join(o.Addrs, ","), readTimeout: o.ReadTimeout}, nil
	}
	return nil, errcode.ConfigInvalid.Errorf("the Redis client is a %T; use a *redis.Client or a *redis.ClusterClient", client)
}

// release closes a client of our own when its last user leaves, which ends the
// calls that await abandoned. On a borrowed client they end at its read timeout.
func (c *conn) release() error {
	if c.users.Add(-1) > 0 || !c.owned {
		return nil
	}
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	defer c.running.Wait()
	return c.client.Close()
}

// mayAbandon reports whether await could return while its work goes on.
func (c *conn) mayAbandon(ctx context.Context) bool {
	_, hasDeadline := ctx.Deadline()
	return ctx.Done() != nil && (!c.punctual || !hasDeadline)
}

// await does work, but returns when ctx ends, which go-redis by itself does not.
// After an error the caller must leave alone whatever work touches.
func (c *conn) await(ctx context.Context, work func() error) error {
	if !c.mayAbandon(ctx) {
		return work()
	}
	done := make(chan error, 1)
	c.mu.Lock()
	if c.closed {
		done <- redis.ErrClosed
	} else {
		c.running.Go(func() { done <- work() })
	}
	c.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// contextError is ctx.Err, without the lag between a socket's deadline and the context's timer.
func contextError(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// do sends one call and returns its reply.
func (c *conn) do(ctx context.Context, one *call) (any, error) {
	if err := c.doAll(ctx, one); err != nil {
		return nil, err
	}
	return one.Result()
}

// doAll sends calls together. If it returns nil, each has its own reply or error.
func (c *conn) doAll(ctx context.Context, calls ...*call) error {
	return c.await(ctx, func() error {
		send(ctx, c.client, calls)
		return nil
	})
}

// send makes one round trip, and a second for scripts that the server has forgotten.
func send(ctx context.Context, client redis.UniversalClient, calls []*call, then ...redis.Cmder) {
	if len(calls) == 1 && len(then) == 0 {
		calls[0].SetErr(client.Process(ctx, calls[0].Cmd))
	} else {
		pipe := client.Pipeline()
		for _, c := range calls {
			_ = pipe.Process(ctx, c.Cmd) // only queues
		}
		_ = pipe.BatchProcess(ctx, then...)
		_, _ = pipe.Exec(ctx) // each call keeps its error
	}
	var again []*call
	for _, c := range calls {
		// WAIT must follow the write on the same connection.
		if c.spellOut(ctx) || len(again) > 0 && c.Name() == "wait" {
			again = append(again, c)
		}
	}
	if len(again) > 0 {
		send(ctx, client, again)
	}
}

// write sends a script that changes key, and waits for replicas if the store is
// set to. The reads in beside go along, and keep their own errors.
func (s *Store) write(ctx context.Context, key string, change *call, beside ...*call) (any, error) {
	c, replicas := s.conn, s.config.replicas
	if replicas == 0 {
		if err := c.doAll(ctx, append([]*call{change}, beside...)...); err != nil {
			return nil, err
		}
		return change.Result()
	}

	wait := command(ctx, "wait", replicas, s.config.waitTimeout.Milliseconds())
	err := c.await(ctx, func() error {
		if c.cluster == nil {
			send(ctx, c.client, append([]*call{change, wait}, beside...))
			return change.Err()
		}
		err := c.sendToMaster(ctx, key, change, wait)
		if err == nil {
			send(ctx, c.client, beside)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	confirmed, err := wait.Int()
	if err != nil {
		return nil, fmt.Errorf("waiting for replicas: %w", err)
	}
	if confirmed < replicas {
		return nil, fmt.Errorf("%d of %d replicas confirmed the write within %s; check replication, or lower wait_replicas", confirmed, replicas, s.config.waitTimeout)
	}
	return change.Val(), nil
}

// sendToMaster goes round the cluster client, which would send WAIT, having no
// key, to some other node. So it must follow a slot's move by itself.
func (c *conn) sendToMaster(ctx context.Context, key string, change, wait *call) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		master, err := c.cluster.MasterForKey(ctx, key)
		if err == nil {
			send(ctx, master, []*call{change, wait})
			err = change.Err()
		}
		if err == nil || !mayHaveMoved(err) {
			return err
		}
		c.cluster.ReloadState(ctx)
		if attempt == attempts {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond << attempt):
		case <-ctx.Done():
			return err
		}
	}
}

func mayHaveMoved(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	_, moved := redis.IsMovedError(err)
	_, moving := redis.IsAskError(err)
	return !answered || moved || moving || redis.IsTryAgainError(err) || redis.IsClusterDownError(err) || redis.IsReadOnlyError(err)
}
