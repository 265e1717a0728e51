package admin

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
)

const (
	// callBytes is what any call counts for, so that the bytes bound their number too.
	callBytes = 32 << 10
	// replyCopies is how many times a reply is in memory: as read, and as encoded.
	replyCopies = 2
	// maxScans bounds the calls that are searching a queue, each a few pages at a time.
	maxScans = 4
	// turnTimeout is how long a call waits for memory in which to read items.
	turnTimeout = 30 * time.Second
)

// memory bounds what a server's calls hold. Replies have a limit of their own,
// so that an operator can still look while senders wait on sinks that are down.
type memory struct {
	requests *pool
	replies  *queueLimit
	scans    *queueLimit
	// largestReply is what a read counts for until its size is known.
	largestReply int64
}

func newMemory(size int64, maxBodyBytes int) *memory {
	// A page of a list can be as large as a default body, however small bodies are.
	largest := replyCopies * int64(max(maxBodyBytes, dlq.DefaultMaxBodyBytes))
	return &memory{
		requests:     newPool(size, "%d bytes of requests in flight (MaxBytesInFlight)"),
		replies:      newQueueLimit(max(size, largest), "%d bytes of replies in flight (MaxBytesInFlight)"),
		scans:        newQueueLimit(maxScans, "%d searches at a time"),
		largestReply: largest,
	}
}

// queueLimit is a limit at which calls wait their turn.
type queueLimit struct {
	*semaphore.Weighted
	size int64
	what string // words the limit, with a verb for size
}

func newQueueLimit(size int64, what string) *queueLimit {
	return &queueLimit{semaphore.NewWeighted(size), size, what}
}

func (q *queueLimit) wait(ctx context.Context, n int64) error {
	turn, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	if q.Acquire(turn, n) != nil {
		return cmp.Or(ctx.Err(), overloaded(q.what, q.size))
	}
	return nil
}

// usage is the memory that one HTTP request holds until it has been answered.
type usage struct {
	*memory

	mu             sync.Mutex
	owner          owner
	request, reply int64
}

type usageKey struct{}

// track starts to count a request's memory, which release gives back.
func (m *memory) track(ctx context.Context) (_ context.Context, release func()) {
	u := &usage{memory: m}
	return context.WithValue(ctx, usageKey{}, u), func() {
		u.refund(u.request)
		u.setReply(0)
	}
}

func usageOf(ctx context.Context) *usage { return ctx.Value(usageKey{}).(*usage) }

// charge counts n more bytes of the request.
func (u *usage) charge(n int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	err := u.requests.take(u.owner, n)
	if err == nil {
		u.request += n
	}
	return err
}

func (u *usage) refund(n int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.requests.give(u.owner, n)
	u.request -= n
}

// assign moves the request's bytes to an owner's share. Its sink is not known
// until it has been read.
func (u *usage) assign(to owner) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	n := max(u.request, callBytes)
	err := u.requests.exchange(u.owner, u.request, to, n)
	if err == nil {
		u.owner, u.request = to, n
	}
	return err
}

// setReply takes over n bytes of the limit on replies, and gives back those of
// the read before: a console page makes many, and keeps one.
func (u *usage) setReply(n int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.replies.Release(u.reply)
	u.reply = n
}

// awaitItem holds room among the requests for an item that is being replayed.
// Unlike a sender, the caller has no copy of it in memory, and so can wait.
func (m *memory) awaitItem(ctx context.Context, o owner, size int64) (release func(), err error) {
	turn, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	size = min(size, m.requests.size.Load()/2) // or a small limit would never admit it
	for {
		if err = m.requests.take(o, size); err == nil {
			return func() { m.requests.give(o, size) }, nil
		}
		if !work.Sleep(turn, 20*time.Millisecond) {
			return nil, cmp.Or(ctx.Err(), err)
		}
	}
}

// beginRead keeps calls that wait for their turn from using up the limit on requests.
func beginRead(ctx context.Context) (*usage, error) {
	u := usageOf(ctx)
	u.setReply(0)
	return u, u.assign(owner{group: "read"})
}

// read runs a short read of items when there is room for the largest reply,
// and then keeps only as much as its own needs.
func read[T any](ctx context.Context, size func(*T) int64, do func() (T, error)) (none T, _ error) {
	u, err := beginRead(ctx)
	if err == nil {
		err = u.replies.wait(ctx, u.largestReply)
	}
	if err != nil {
		return none, err
	}
	result, err := do()
	n := min(replyCopies*size(&result), u.largestReply)
	u.replies.Release(u.largestReply - n)
	u.setReply(n)
	return result, err
}

// scan is read for a search of a whole queue, which is too slow to keep short reads waiting.
func scan[T any](ctx context.Context, size func(*T) int64, do func() (T, error)) (none T, _ error) {
	u, err := beginRead(ctx)
	if err == nil {
		err = u.scans.wait(ctx, 1)
	}
	if err != nil {
		return none, err
	}
	defer u.scans.Release(1)
	result, err := do()
	if n := min(replyCopies*size(&result), u.largestReply); n > 0 {
		if err := u.replies.wait(ctx, n); err != nil {
			return none, err
		}
		u.setReply(n)
	}
	return result, err
}

// small is the size of a reply that callBytes covers.
func small[T any](*T) int64 { return 0 }

func itemBytes(items ...dlq.Item) int64 {
	n := 0
	for i := range items {
		it := &items[i]
		n += len(it.Body) + len(it.Raw) + len(it.Subject) + len(it.Message.ID) + len(it.LastError)
		for _, pairs := range [...]map[string]string{it.Recipient, it.Headers} {
			for key, value := range pairs {
				n += len(key) + len(value)
			}
		}
		for _, attempt := range it.History {
			n += len(attempt.Error)
		}
	}
	return int64(n)
}
