package smtpsink

import (
	"context"
	"slices"
	"sync"
	"time"
)

// idleTime is short because mail servers allow each client few connections.
const idleTime = 30 * time.Second

// pool holds idle connections, and bounds all of them: only the holder of a slot
// may use or close one, and it dials only when none is idle. The newest is taken
// first, so those that a burst opened grow old and are closed.
type pool struct {
	slots chan struct{}

	mu       sync.Mutex
	idle     []*idleConnection
	closed   bool
	quitting sync.WaitGroup
}

type idleConnection struct {
	conn   *connection
	expiry *time.Timer
}

// acquire waits for a slot, and returns an idle connection, or nil if the caller
// may dial. Unless it fails, the caller must call release.
func (p *pool) acquire(ctx context.Context) (*connection, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil, nil
	}
	return p.remove(len(p.idle) - 1), nil
}

func (p *pool) release() { <-p.slots }

// put keeps c for another mail. The caller still holds its slot.
func (p *pool) put(c *connection) {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		c.quit()
		return
	}
	defer p.mu.Unlock()
	entry := &idleConnection{conn: c}
	entry.expiry = time.AfterFunc(idleTime, func() { p.expire(entry) })
	p.idle = append(p.idle, entry)
}

func (p *pool) expire(entry *idleConnection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.idle, entry)
	if i < 0 {
		return
	}
	select {
	case p.slots <- struct{}{}:
		c := p.remove(i)
		p.quitting.Go(func() {
			defer p.release()
			c.quit()
		})
	default:
		entry.expiry.Reset(idleTime) // a sender is about to take it
	}
}

// discardIdle closes the idle connections, after one like them has failed.
func (p *pool) discardIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		p.remove(0).close()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	for len(p.idle) > 0 {
		p.quitting.Go(p.remove(0).quit)
	}
	p.mu.Unlock()
	p.quitting.Wait()
}

// remove needs p.mu.
func (p *pool) remove(i int) *connection {
	entry := p.idle[i]
	entry.expiry.Stop()
	p.idle = slices.Delete(p.idle, i, i+1)
	return entry.conn
}
