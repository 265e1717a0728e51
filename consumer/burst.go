package consumer

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// burstFor is how long plain reads go on before the script looks for retries again.
	burstFor = 50 * time.Millisecond
	// burstRest is how long the script does all the reading after a plain read fails.
	burstRest = 5 * time.Second
	// minBurstRead is the smallest read for which a second connection pays.
	minBurstRead = 32
	// A burst follows only a read of at most smallRead bytes, and a reply in it
	// is cut off at maxBurstReply.
	smallRead, maxBurstReply = 1 << 20, 8 << 20
)

// burst reads a backlog of small entries with plain XREADGROUP, which costs
// Redis less than half of what the script does. That command has no limit in
// bytes, so it runs on a connection that breaks off a reply which is too long.
// The entries are then given back, as after any lost reply, and the script
// reads them in bounded steps.
type burst struct {
	conn *redis.Client
	// allowance is how much more the connection may read.
	allowance        atomic.Int64
	until, restUntil time.Time
}

func (b *burst) active() bool { return time.Now().Before(b.until) }

// follow starts or ends a burst, going by a read that the script has made.
func (b *burst) follow(h haul) {
	b.until = time.Time{}
	if now := time.Now(); h.more && len(h.deliveries) >= minBurstRead && isSmall(h) && now.After(b.restUntil) {
		b.until = now.Add(burstFor)
		if h.due >= 0 {
			b.until = now.Add(min(burstFor, h.due))
		}
	}
}

func isSmall(h haul) bool { return sizeOf(h.deliveries) <= smallRead }

// take reads up to n new entries. Any failure is errReplyLost: if something is
// really wrong, the script's next read will say what.
func (b *burst) take(ctx context.Context, s *stream, n int) (haul, error) {
	entries, err := b.read(ctx, s, n)
	if err != nil {
		b.close()
		b.until, b.restUntil = time.Time{}, time.Now().Add(burstRest)
		return haul{}, errReplyLost
	}
	// Only the script can say where to watch from, so there is always more to do.
	h := haul{deliveries: make([]*delivery, len(entries)), more: true}
	for i, entry := range entries {
		idAndFields := as[[]any](entry)
		h.deliveries[i] = s.decode(as[string](idAndFields[0]), toFields(as[[]any](idAndFields[1])), 1)
	}
	if len(entries) < n || !isSmall(h) {
		b.until = time.Time{}
	}
	return h, nil
}

func (b *burst) read(ctx context.Context, s *stream, n int) (entries []any, err error) {
	if b.conn == nil {
		master, err := masterOf(ctx, s.client, s.source.key)
		if err != nil {
			return nil, err
		}
		options := privateOptions(master.Options())
		dial := options.Dialer
		options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return meteredConn{conn, &b.allowance}, nil
		}
		b.conn = redis.NewClient(options)
	}
	b.allowance.Store(maxBurstReply)
	streams, err := b.conn.Do(ctx, "xreadgroup", "group", s.source.group, "parsec:"+s.name, "count", n, "streams", s.source.key, ">").Slice()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return as[[]any](as[[]any](streams[0])[1]), nil
}

func (b *burst) close() {
	if b.conn != nil {
		_ = b.conn.Close()
		b.conn = nil
	}
}

type meteredConn struct {
	net.Conn
	allowance *atomic.Int64
}

func (c meteredConn) Read(p []byte) (int, error) {
	if c.allowance.Load() <= 0 {
		return 0, io.ErrUnexpectedEOF
	}
	n, err := c.Conn.Read(p)
	c.allowance.Add(int64(-n))
	return n, err
}
