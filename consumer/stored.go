package consumer

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// storedRetries keeps in Redis what a channel's relay will deliver again. In
// memory, the messages of one receiver that is down would soon stop the channel
// for all. Relays of the same channel and sink share them, also after a restart.
type storedRetries struct {
	*runner
	keys                  []string
	addScript, takeScript *redis.Script

	mu sync.Mutex
	// due is when Redis is next worth asking.
	due time.Time
}

func newStoredRetries(r *runner) *storedRetries {
	return &storedRetries{
		runner: r, keys: []string{r.storedRetriesKey()},
		addScript: loadScript("channel_retry", "schedule"), takeScript: loadScript("channel_take", "schedule"),
	}
}

func (s *Subscription) storedRetriesKey() string { return s.source.own(delayedKey + ":" + s.sinkName) }

func (s *storedRetries) add(ctx context.Context, ds []*delivery) error {
	args, soonest := make([]any, 0, 3*len(ds)), time.Minute
	for _, d := range ds {
		if d.ref == "" {
			d.ref = rand.Text() // keeps equal messages apart, and a repeated write from adding another
		}
		args, soonest = append(args, d.ref, d.delay.Milliseconds(), d.copyFor("")[0]), min(soonest, d.delay)
	}
	client := allowing(ctx, s.consumer.client, s.keys[0], timeToWrite(sizeOf(ds)))
	err := s.addScript.Run(ctx, client, s.keys, args...).Err()
	s.lookAfter(soonest)
	return err
}

// take removes up to n messages that are due. A fault is reported to health
// and not returned, so that new messages still flow.
func (s *storedRetries) take(ctx context.Context, n int) (ds []*delivery) {
	if s.untilDue() > 0 {
		return nil
	}
	s.mu.Lock()
	s.due = time.Now().Add(s.minIdle) // by then another relay may have left some
	s.mu.Unlock()
	// What is read is gone from Redis, so a shutdown must not hide the reply.
	reply, err := s.takeScript.Run(context.WithoutCancel(ctx), s.consumer.client, s.keys, n).Slice()
	s.report("read retries", err)
	if err != nil {
		s.lookAfter(s.heartbeatEvery())
		return nil
	}
	if ms := as[int64](reply[0]); ms >= 0 {
		s.lookAfter(time.Duration(ms) * time.Millisecond)
	}
	for ref, value := range toFields(reply[1:]).all() {
		ds = append(ds, newDelivery(s.source, ref, openValue(value), 1))
	}
	return ds
}

// giveBack stores again, uncharged, those of ds that came from Redis.
func (s *storedRetries) giveBack(ctx context.Context, ds []*delivery) error {
	ds = slices.DeleteFunc(ds, func(d *delivery) bool { return d.ref == "" })
	if len(ds) == 0 {
		return nil
	}
	for _, d := range ds {
		d.putOff = true
	}
	if err := s.add(ctx, ds); err != nil {
		return err
	}
	s.forget(ds...)
	return nil
}

// lookAfter has Redis asked again within d.
func (s *storedRetries) lookAfter(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := time.Now().Add(d); at.Before(s.due) {
		s.due = at
	}
}

func (s *storedRetries) untilDue() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(time.Until(s.due), 0)
}
