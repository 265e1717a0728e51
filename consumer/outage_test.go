package consumer_test

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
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

// slowConn takes a given time over each 16 KiB. Short commands and replies are not held up.
type slowConn struct {
	net.Conn
	read, write time.Duration
}

const slowChunk = 16 << 10

func (c slowConn) Read(p []byte) (int, error) {
	if c.read > 0 {
		p = p[:min(len(p), slowChunk)]
	}
	n, err := c.Conn.Read(p)
	time.Sleep(c.read * time.Duration(n/slowChunk))
	return n, err
}

func (c slowConn) Write(p []byte) (int, error) {
	time.Sleep(c.write * time.Duration(len(p)/slowChunk))
	return c.Conn.Write(p)
}

func TestMessageThatOutlastsTheTimeout(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	pace := func(size int) time.Duration { return timeout * 3 / 2 / time.Duration(size/slowChunk) }
	const readSize, writeSize = 512 << 10, 9 << 20
	url := testserver.OwnRedis(t).URL
	for name, slow := range map[string]struct {
		size        int
		read, write time.Duration
	}{
		"read":  {size: readSize, read: pace(readSize)},
		"write": {size: writeSize, write: pace(writeSize)},
	} {
		each(t, name, connect(t, url), []shape{copying, list}, func(s *scene) {
			options := must(redis.ParseURL(url))
			options.ReadTimeout = timeout
			options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				return slowConn{conn, slow.read, slow.write}, err
			}
			client := redis.NewClient(options)
			s.Cleanup(func() { _ = client.Close() })
			s.consumer = consumer.New(client, s.options...)
			s.handle(always(errDeclined)).DeadLetter(s.dead)
			// With so short a timeout, start-up can fail while Redis is busy with the other cases.
			eventually(s, "it starts", func() bool { return s.consumer.Start(s.Context()) == nil })
			s.Cleanup(s.consumer.Wait)
			s.publish(sink.Message{Body: make([]byte, slow.size)}, named("behind it")[0])
			equal(s, "dead-lettered", s.settled(2).DeadLettered, 2)
			equal(s, "deliveries", s.seen.count(), 2)
		})
	}
}
