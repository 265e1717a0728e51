package consumer

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
)

const (
	// maxChannelBytes bounds a channel's unread messages, and again its delayed
	// retries. Past it the backlog is left to Redis, which cuts off a subscriber
	// that falls too far behind.
	maxChannelBytes = 16 << 20
	// maxRetryCharge is the most that one retry counts for, so that a large
	// message cannot stop the channel by itself.
	maxRetryCharge = maxChannelBytes / 16
	// messageOverhead is about what holding even an empty message costs.
	messageOverhead = 384
)

var errTooManyRetries = errors.New("retries have filled the 16 MiB kept for them, so reading has stopped; lower the cap or the backoff, or use a stream")

// channel is the transport for Pub/Sub. Redis holds nothing for it, so unread
// messages and delayed retries wait in memory. Only a relay's retries are stored.
type channel struct {
	*runner
	names  []string
	pubsub *redis.PubSub
	room   work.Signal
	// retriesFirst matters in a relay or with no cap, when retries do not queue with new messages.
	retriesFirst alternator
	// stored is nil unless this is a relay.
	stored *storedRetries

	mu           sync.Mutex
	unread       []*delivery
	unreadBytes  int
	delayed      schedule
	delayedBytes int
}

func newChannel(r *runner) *channel {
	c := &channel{runner: r, names: []string{r.source.key}, room: work.NewSignal()}
	r.readers = []string{r.name}
	if r.relay {
		c.stored = newStoredRetries(r)
	} else if r.queue != nil {
		audience := replayAudience(r.source, r.sinkName)
		c.names, r.readers = append(c.names, audience), append(r.readers, audience)
	}
	return c
}

// open returns once Redis has confirmed the subscription.
func (c *channel) open(ctx context.Context) error {
	pubsub := c.consumer.client.Subscribe(ctx, c.names...)
	c.pubsub = pubsub
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()
	if _, err := pubsub.ReceiveTimeout(ctx, blockFor); err != nil {
		_ = pubsub.Close()
		return fmt.Errorf("subscribe: %w", err)
	}
	return nil
}

func (c *channel) close() {
	_ = c.pubsub.Close()
	unfinished := c.state.buffered.Swap(0) + c.state.delayed.Swap(0) + c.state.inHand.Load()
	c.countLost(unfinished, "a channel cannot take back what is unfinished at shutdown")
}

func (c *channel) watch(ctx context.Context) {
	const activity = "listen (what is published meanwhile is missed)"
	for {
		err := c.listen(ctx, c.pubsub)
		_ = c.pubsub.Close()
		for failures := 1; err != nil; failures++ {
			if ctx.Err() != nil {
				return
			}
			c.report(activity, err)
			work.Sleep(ctx, faultBackoff(failures))
			err = c.open(ctx)
		}
		c.report(activity, nil)
	}
}

// listen buffers messages until the connection fails or ctx ends.
func (c *channel) listen(ctx context.Context, pubsub *redis.PubSub) error {
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()
	for pinged := false; ; {
		received, err := pubsub.ReceiveTimeout(ctx, blockFor)
		if pinged = !pinged && errors.Is(err, os.ErrDeadlineExceeded); pinged {
			err = pubsub.Ping(ctx)
		}
		if err != nil {
			return err
		}
		if m, ok := received.(*redis.Message); ok && m.Channel == c.source.key {
			for full := c.buffer(m.Payload); full; full = c.isFull() {
				if !c.room.Sleep(ctx, blockFor) {
					return ctx.Err()
				}
			}
		}
	}
}

func (c *channel) buffer(value string) (full bool) {
	d := newDelivery(c.source, "", openValue(value), 1)
	if d.id == "" {
		d.id = sink.NewID()
	}
	if c.relay && d.added.IsZero() {
		d.added = time.Now()
	}
	d.size += messageOverhead
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread = append(c.unread, d)
	c.unreadBytes += d.size
	c.state.buffered.Add(1)
	c.arrived.Send()
	return c.unreadBytes >= maxChannelBytes
}

func (c *channel) isFull() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unreadBytes >= maxChannelBytes
}

func (c *channel) take(ctx context.Context, n int) (readResult, error) {
	var h readResult
	var due []*delivery
	switch {
	case c.stored != nil:
		if c.retriesFirst.next() {
			h.deliveries = c.stored.take(ctx, n)
		}
	case c.maxAttempts > 0 || c.retriesFirst.next():
		due = c.popDue(n)
	}
	if c.maxAttempts == 0 {
		// With no cap there is no count to carry, so other subscribers are spared endless copies.
		for _, d := range due {
			again := &delivery{Delivery: d.Delivery, envelope: d.envelope, size: d.size, firstFailed: d.firstFailed}
			again.Attempt++
			h.deliveries = append(h.deliveries, again)
		}
	} else if len(due) > 0 {
		for _, d := range due {
			d.letter = d.copyFor(c.name)
		}
		if err := c.writeLetters(ctx, c.source, due); err != nil {
			c.schedule(due, func(*delivery) time.Duration { return 0 })
			return h, err
		}
	}

	accepting := c.accepting()
	c.mu.Lock()
	defer c.mu.Unlock()
	for bytes := 0; accepting && len(c.unread) > 0 && len(h.deliveries) < n && bytes < maxBytesInHand/2; {
		d := c.unread[0]
		c.unread[0], c.unread = nil, c.unread[1:]
		h.deliveries, bytes = append(h.deliveries, d), bytes+d.size
		c.unreadBytes -= d.size
	}
	c.state.buffered.Store(int64(len(c.unread)))
	c.room.Send()
	h.more, h.due = accepting && len(c.unread) > 0, -1
	if c.stored != nil {
		h.due = c.stored.untilDue()
	} else if len(c.delayed) > 0 {
		h.due = max(c.delayed[0].due-time.Since(c.began), 0)
	}
	return h, nil
}

// accepting reports, to health too, whether there is room for more retries.
func (c *channel) accepting() bool {
	var err error
	c.mu.Lock()
	if c.delayedBytes >= maxChannelBytes {
		err = errTooManyRetries
	}
	c.mu.Unlock()
	c.report("take new messages", err)
	return err == nil
}

func (c *channel) popDue(n int) (due []*delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for now := time.Since(c.began); len(due) < n && len(c.delayed) > 0 && c.delayed[0].due <= now; {
		d := c.delayed[0].delivery
		heap.Pop(&c.delayed)
		due = append(due, d)
		c.delayedBytes -= min(d.size, maxRetryCharge)
	}
	c.state.delayed.Store(int64(len(c.delayed)))
	return due
}

func (c *channel) schedule(ds []*delivery, delay func(*delivery) time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Since(c.began)
	for _, d := range ds {
		heap.Push(&c.delayed, delayedDelivery{d, max(now+delay(d), delay(d))}) // the sum may overflow
		c.delayedBytes += min(d.size, maxRetryCharge)
	}
	c.state.delayed.Store(int64(len(c.delayed)))
}

func (c *channel) retry(ctx context.Context, ds []*delivery) error {
	if c.stored != nil {
		return c.stored.add(ctx, ds)
	}
	c.schedule(ds, func(d *delivery) time.Duration { return d.delay })
	return nil
}

func (c *channel) move(ctx context.Context, to Source, ds []*delivery) error {
	return c.writeLetters(ctx, to, ds)
}

func (c *channel) abandoned(context.Context, bool) (readResult, error) { return readResult{}, nil }
func (c *channel) renew(context.Context, []*delivery) error            { return nil }
func (c *channel) ack(context.Context, []*delivery) error              { return nil }

func (c *channel) release(ctx context.Context, _, unfinished []*delivery) error {
	if c.stored == nil {
		return nil
	}
	return c.stored.giveBack(ctx, unfinished)
}

// schedule is a heap of retries, the soonest first.
type schedule []delayedDelivery

type delayedDelivery struct {
	delivery *delivery
	due      time.Duration // since the run began
}

func (s *schedule) Len() int           { return len(*s) }
func (s *schedule) Less(i, j int) bool { return (*s)[i].due < (*s)[j].due }
func (s *schedule) Swap(i, j int)      { (*s)[i], (*s)[j] = (*s)[j], (*s)[i] }

func (s *schedule) Push(x any) {
	a, _ := x.(delayedDelivery)
	*s = append(*s, a)
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	a := (*s)[last]
	(*s)[last], *s = delayedDelivery{}, (*s)[:last]
	return a
}
