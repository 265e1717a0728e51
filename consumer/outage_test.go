package consumer_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/internal/testserver"
	"github.com/parsec/parsec/sink"
)

// link fails every command while it is down, and counts the others.
type link struct {
	passHook
	down     atomic.Bool
	answered atomic.Int64
}

func (l *link) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if l.down.Load() {
			return io.EOF
		}
		defer l.answered.Add(1)
		return next(ctx, cmd)
	}
}

// During an outage nobody can send a heartbeat, so after it every worker looks dead.
func TestOutageIsNotDeath(t *testing.T) {
	t.Parallel()
	const idle = 2 * time.Second
	url := testserver.Redis(t).URL
	each(t, "", connect(t, url), durableShapes, func(s *scene) {
		finish := make(chan struct{})
		join := func() (*link, *consumer.Consumer) {
			l, client := &link{}, connect(s, url)
			client.AddHook(l)
			c := consumer.New(client, s.options...)
			s.sub = s.subscribe(c, s.source(s.key), s.seen.answering(func(ctx context.Context, _ sink.Message) error {
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return nil
			})).MinIdle(idle)
			start(s, c)
			return l, c
		}
		holder, _ := join()
		s.publish(named("a")...)
		s.seen.await(s, 1)
		rival, c := join()
		eventually(s, "the rival has looked", func() bool { return rival.answered.Load() > 5 })

		holder.down.Store(true)
		rival.down.Store(true)
		eventually(s, "the rival has noticed", func() bool { return c.Health() != nil })
		time.Sleep(idle) // the length of the outage
		rival.down.Store(false)
		eventually(s, "the rival is back first", func() bool { return c.Health() == nil || s.seen.count() > 1 })
		holder.down.Store(false)
		close(finish)
		s.settled(0)
		equal(s, "deliveries", s.seen.count(), 1)
	})
}
