package admin

import (
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
)

// owner says whose share of a pool a call uses. The zero owner has no share,
// and is bound only by the pool's size.
type owner struct {
	// group is a kind of call, with its sink if it has one.
	group string
	// tenant divides the group's share further.
	tenant string
}

// levels returns the shares that o uses, the widest first.
func (o owner) levels() (levels []owner) {
	if o.group != "" {
		levels = append(levels, owner{group: o.group})
	}
	if o.tenant != "" {
		levels = append(levels, o)
	}
	return levels
}

// shareFactor is how many times as much an owner may hold as it leaves free.
// One sink that hangs stops at three quarters of a pool, two at three sevenths
// each, and so on: some room is always left, and no setting says how much.
const shareFactor = 3

// pool is a limit on calls or bytes that no one owner can use up.
type pool struct {
	size atomic.Int64 // a reload may change it
	what string       // words the limit, with a verb for size

	mu   sync.Mutex
	used int64
	held map[owner]int64
}

func newPool(size int64, what string) *pool {
	p := &pool{what: what, held: map[owner]int64{}}
	p.size.Store(size)
	return p
}

// take gives n to o, or refuses at once.
func (p *pool) take(o owner, n int64) error { return p.exchange(owner{}, 0, o, n) }

// give undoes take.
func (p *pool) give(o owner, n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.add(o, -n)
}

// exchange gives back what one owner has and takes n for another, or does neither.
func (p *pool) exchange(from owner, had int64, to owner, n int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.add(from, -had)
	if !p.fits(to, n) {
		p.add(from, had)
		return overloaded(p.what+", or this call's sink or tenant has its share of that", p.size.Load())
	}
	p.add(to, n)
	return nil
}

func (p *pool) fits(o owner, n int64) bool {
	room := p.size.Load() - p.used
	for _, level := range o.levels() {
		held := p.held[level]
		share := (shareFactor*room - held) / (shareFactor + 1)
		if held == 0 { // an owner's first call may be as large as the room
			share = max(share, min(n, room))
		}
		room = share
	}
	return n <= room
}

func (p *pool) add(o owner, n int64) {
	p.used += n
	for _, level := range o.levels() {
		if p.held[level] += n; p.held[level] == 0 {
			delete(p.held, level)
		}
	}
}

// refusal reads as a plain error in the console, and holds the one that RPC sends.
type refusal struct {
	error
	sent *connect.Error
}

func (r refusal) Unwrap() []error { return []error{r.error, r.sent} }

func overloaded(what string, size int64) error {
	err := errcode.Unavailable.Errorf("the server is at its limit of "+what+"; nothing was done, so try again soon", size)
	sent := rpc.ErrorAs(connect.CodeResourceExhausted, err)
	sent.Meta().Set("Retry-After", "1")
	return refusal{err, sent}
}
