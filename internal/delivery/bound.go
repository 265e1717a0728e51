package delivery

import "sync/atomic"

const (
	maxSends       = 8192
	maxBytesInHand = 256 << 20
)

// bound shares out something that the process has only so much of. Tenants that
// are slow or failing draw on one half, and the others on the other half.
type bound struct {
	limit         int64
	healthy, sick atomic.Int64
}

func (b *bound) half(sick bool) *atomic.Int64 {
	if sick {
		return &b.sick
	}
	return &b.healthy
}

func (b *bound) add(n int64, sick bool) { b.half(sick).Add(n) }

// room returns how much more a tenant may take, given what it holds. It may
// hold a quarter of what is free, so however many tenants hang at once, the next
// still finds some. One that holds nothing may start even if its half is spent,
// unless it is sick, or thousands have begun to hang at once.
func (b *bound) room(held int64, sick bool) int64 {
	used := b.healthy.Load() + b.sick.Load()
	// A tenant that turns sick moves what it holds into the sick half, which can then
	// overflow. So the last quarter of the limit is kept for tenants that hold nothing.
	free := min(b.limit/2-b.half(sick).Load(), b.limit*3/4-used)
	room := free/4 - held
	switch {
	case held == 0 && (free > 0 || !sick && used < b.limit*3/2):
		return max(room, 1)
	}
	return max(room, 0)
}
