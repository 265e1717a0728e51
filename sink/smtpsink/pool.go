package smtpsink

import (
	"slices"
	"sync"
	"time"
)

const (
	maxIdle = 256
	// idleTime is short because mail servers allow each client few connections.
	idleTime = 30 * time.Second
)

// pool holds idle connections. The newest is taken first, so those that a burst
// opened grow old and are closed.
type pool struct {
	mu       sync.Mutex
	idle     []*idler
	closed   bool
	quitting sync.WaitGroup
}

type idler struct {
	conn   *connection
	expiry *time.Timer
}

// take returns an idle connection, or nil.
func (p *pool) take() *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	return p.remove(len(p.idle) - 1)
}

func (p *pool) put(c *connection) {
	p.mu.Lock()
	if p.closed || len(p.idle) >= maxIdle {
		p.mu.Unlock()
		c.quit()
		return
	}
	defer p.mu.Unlock()
	entry := &idler{conn: c}
	entry.expiry = time.AfterFunc(idleTime, func() { p.expire(entry) })
	p.idle = append(p.idle, entry)
}

func (p *pool) expire(entry *idler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.idle, entry); i >= 0 {
		p.quitting.Go(p.remove(i).quit)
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
