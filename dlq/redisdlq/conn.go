package redisdlq

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisreplica"
)

// conn is a client, as a store and its outbox share it.
type conn struct {
	client         redis.UniversalClient
	cluster        *redis.ClusterClient // nil unless client is one
	replicas       *redisreplica.Writer
	address        string // holds no secret
	readTimeout    time.Duration
	keepsDeadlines bool // the client gives up at a context's deadline
	owned          bool
	users          atomic.Int32

	mu      sync.Mutex // orders running.Go before running.Wait
	closed  bool
	running sync.WaitGroup
}

func newConn(client redis.UniversalClient, replicas redisreplica.Policy) (*conn, error) {
	writer := redisreplica.NewWriter(replicas)
	switch client := client.(type) {
	case *redis.Client:
		o := client.Options()
		c := &conn{client: client, replicas: writer, address: "redis://" + o.Addr, readTimeout: o.ReadTimeout}
		if o.Addr == "FailoverClient" {
			c.address = "redis+sentinel://"
		} else {
			c.keepsDeadlines = o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
		}
		c.address += "/" + strconv.Itoa(o.DB)
		return c, nil
	case *redis.ClusterClient:
		o := client.Options()
		if o.ReadOnly {
			return nil, errcode.ConfigInvalid.Errorf("the Redis client reads from replicas, which may lack items; use one without ReadOnly, RouteByLatency and RouteRandomly")
		}
		return &conn{client: client, cluster: client, replicas: writer, address: "redis+cluster://" + strings.Join(o.Addrs, ","), readTimeout: o.ReadTimeout}, nil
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
	return ctx.Done() != nil && (!c.keepsDeadlines || !hasDeadline)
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
		c.send(ctx, calls)
		return nil
	})
}

// send makes one round trip, and more for the calls that resendable picks.
func (c *conn) send(ctx context.Context, calls []*call) {
	for stale := c.staleBudget(); len(calls) > 0; calls = resendable(ctx, calls, stale) {
		if len(calls) == 1 {
			calls[0].SetErr(c.client.Process(ctx, calls[0].Cmd))
			continue
		}
		pipe := c.client.Pipeline()
		for _, one := range calls {
			_ = pipe.Process(ctx, one.Cmd) // only queues
		}
		_, _ = pipe.Exec(ctx) // each call keeps its error
	}
}

// resendable returns the calls that were refused but may work at once: a script
// that the server has forgotten, and a write to a server that has become a replica.
func resendable(ctx context.Context, calls []*call, stale func() bool) (again []*call) {
	for _, one := range calls {
		if one.spellOut(ctx) || one.Err() != nil && redis.IsReadOnlyError(one.Err()) && stale() {
			again = append(again, one)
		}
	}
	return again
}

// staleBudget returns a function to call after each READONLY, which reports
// whether a newer connection is still to be tried. The address may lead to a new
// master by now, but go-redis closes only the connection that got that answer.
func (c *conn) staleBudget() func() bool {
	left := -1
	return func() bool {
		if left < 0 {
			stats := c.client.PoolStats()
			if left = int(stats.IdleConns) + 1; stats.PipelineStats != nil {
				left += int(stats.PipelineStats.IdleConns)
			}
		}
		if left == 0 || c.cluster != nil { // a Cluster says where its master is
			return false
		}
		left--
		return true
	}
}

// write sends a script that changes key, and waits for replicas. The reads in
// beside go along, and keep their own errors.
func (c *conn) write(ctx context.Context, key string, change *call, beside ...*call) (any, error) {
	err := c.await(ctx, func() error {
		if c.cluster == nil {
			return c.writeTo(ctx, c.client.(*redis.Client), change, beside)
		}
		if len(beside) > 0 { // they may be for another node
			var reading sync.WaitGroup
			defer reading.Wait()
			reading.Go(func() { c.send(ctx, beside) })
		}
		return c.writeToCluster(ctx, key, change)
	})
	if err != nil {
		return nil, err
	}
	return change.Val(), nil
}

func (c *conn) writeTo(ctx context.Context, master *redis.Client, change *call, beside []*call) error {
	reads := make([]redis.Cmder, len(beside))
	for i, read := range beside {
		reads[i] = read.Cmd
	}
	for stale := c.staleBudget(); ; {
		err := c.replicas.Write(ctx, master, change, reads...)
		if err == nil || len(resendable(ctx, []*call{change}, stale)) == 0 {
			return err
		}
	}
}

// writeToCluster goes round the cluster client, which would send WAIT, having no
// key, to some other node. So it must follow a slot's move by itself.
func (c *conn) writeToCluster(ctx context.Context, key string, change *call) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		master, err := c.cluster.MasterForKey(ctx, key)
		if err == nil {
			if err = c.writeTo(ctx, master, change, nil); change.Err() == nil {
				return err
			}
		}
		_, answered := errors.AsType[redis.Error](err)
		if answered && !hasMoved(err) {
			return err
		}
		c.cluster.ReloadState(ctx)
		if attempt == attempts || !answered && change.once {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond << attempt):
		case <-ctx.Done():
			return err
		}
	}
}

func hasMoved(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, moving := redis.IsAskError(err)
	return moved || moving || redis.IsTryAgainError(err) || redis.IsClusterDownError(err) || redis.IsReadOnlyError(err)
}
