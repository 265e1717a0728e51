// Package consumer reads Redis streams, lists and channels, retries what its
// handlers fail on, and moves a message that has used up its attempts to a
// dead-letter name or a DLQ.
//
// Delivery from a stream or list is at least once: what a dead worker held is
// recovered, and a message is acknowledged only after its retry or dead letter
// is written. Channels are lossy by nature. It needs Redis 7.0 or later,
// standalone, under Sentinel or as a Cluster.
package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisreplica"
	"github.com/parsec/parsec/internal/redisurl"
)

// Option is a setting of a Consumer, a Publisher, a ReturnSink or Requeue.
type Option func(*options)

type options struct {
	log      *slog.Logger
	replicas redisreplica.Policy
}

// WithLogger sets the logger. The default is [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(o *options) { o.log = log }
}

// WithReplicas makes a write count only once n replicas have it, so that a
// failover cannot lose it. It fails if they do not answer within timeout, which
// must be below the client's read timeout; zero means one second. With n = 0 no
// write waits. Without this option a write waits up to a second for the replicas
// that are connected to its master, and 4 or 15 seconds for each that leaves it.
//
// It applies to every write after which a message exists nowhere else: a
// publish, a replay, and a dead letter in another slot than its source.
func WithReplicas(n int, timeout time.Duration) Option {
	return func(o *options) { o.replicas = redisreplica.Policy{Count: n, Fixed: true, Timeout: timeout} }
}

// Consumer runs subscriptions on one Redis. Set them all up before Run.
type Consumer struct {
	client    redis.UniversalClient
	publisher *Publisher
	log       *slog.Logger
	isolation *isolation

	mu      sync.Mutex
	subs    []*Subscription
	stopped chan struct{} // closed unless the consumer is running
}

// New returns a Consumer with no subscriptions. It never closes client. Each
// subscription opens a connection of its own, so that waiting for
// messages takes none from the client's pool.
func New(client redis.UniversalClient, opts ...Option) *Consumer {
	p := NewPublisher(client, opts...)
	c := &Consumer{client: client, publisher: p, log: p.log, isolation: newIsolation(), stopped: make(chan struct{})}
	close(c.stopped)
	return c
}

// Handle subscribes h to a source. Mistakes in the subscription's settings are
// reported by Check, Start and Run.
func (c *Consumer) Handle(source Source, h Handler) *Subscription {
	s := newSubscription(c, source, h)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subs = append(c.subs, s)
	return s
}

func (c *Consumer) subscriptions() []*Subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.subs)
}

// Run is Start and then Wait. It returns an error only if start-up fails: later
// faults are retried, logged and shown in Status.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.Start(ctx); err != nil {
		return err
	}
	c.Wait()
	return nil
}

// Start runs Check, creates missing groups and subscribes to channels. If it
// returns nil, the subscriptions run in the background until ctx ends.
func (c *Consumer) Start(ctx context.Context) error {
	stopped := make(chan struct{})
	c.mu.Lock()
	select {
	case <-c.stopped:
		c.stopped = stopped
		c.mu.Unlock()
	default:
		c.mu.Unlock()
		return errcode.ConfigInvalid.Errorf("consumer: it is already running")
	}
	runners, err := c.open(ctx)
	if err != nil {
		close(stopped)
		return err
	}
	var running sync.WaitGroup
	for _, r := range runners {
		r.state.running.Store(true)
		running.Go(func() { r.run(ctx) })
	}
	go func() {
		running.Wait()
		close(stopped)
	}()
	return nil
}

// Wait blocks until the context given to Start has ended, every handler has
// returned, and unfinished messages are back in Redis, with no attempt charged.
func (c *Consumer) Wait() {
	c.mu.Lock()
	stopped := c.stopped
	c.mu.Unlock()
	<-stopped
}

func (c *Consumer) open(ctx context.Context) ([]*runner, error) {
	if err := c.Check(ctx); err != nil {
		return nil, err
	}
	var runners []*runner
	for _, s := range c.subscriptions() {
		r := newRunner(s)
		if err := r.transport.open(ctx); err != nil {
			for _, opened := range runners {
				opened.transport.close()
			}
			return nil, s.withName(errcode.Unavailable.Default(err))
		}
		runners = append(runners, r)
	}
	return runners, nil
}

// withName puts the subscription's name in front of err.
func (s *Subscription) withName(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("consumer %s: %w%s", s.source, err, redisurl.TLSRemedy(err))
}
