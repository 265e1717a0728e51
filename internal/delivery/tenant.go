package delivery

import (
	"cmp"
	"math"
	"math/bits"
	"time"

	"github.com/parsec/parsec/outbox"
)

const (
	startingWindow = 4
	maxWindow      = 64
	// slowAfter is how long a tenant's sends may go unanswered before it counts as slow.
	slowAfter = 2 * time.Second
	// idleAfter is how long a tenant with nothing waiting is remembered.
	idleAfter = 10 * time.Second
)

// tenant is what a sender knows of one tenant. It is small, since every tenant
// with a message waiting has one.
type tenant struct {
	name   string
	queues [2 * outbox.Parts]queue
	// ready has been read and waits for its turn. Active has left ready, and its result is not yet stored.
	ready  fifo[*job]
	active []*job
	// receiver is unused on a sink with one address.
	receiver receiver
	pace     pace // for tenant_rate
	// bytes counts ready and active, and sending those of active that take up the window.
	bytes           int64
	sending, window int32
	// careful is how many more sends are recorded before they begin, because the last holder crashed.
	careful int32

	// progressed is when a send last ended, or began with none in flight.
	progressed outbox.Time
	alarm      outbox.Time // zero if it has none
	alarmIndex int32
	firstSlice uint8
	// failed is set if its last send did, and sick while it is slow or keeps failing.
	failed, sick, paused bool
	// It is in each of the sender's lists at most once.
	inTurns, inReads, inStarved bool
	// starved is set until the process may have room for it again.
	starved bool
	// reading is set during a read, and outdated if that read may return rows that have since changed.
	reading, outdated bool
	// keyBusy is set if a row was passed over because its key was being sent.
	keyBusy bool
}

// queue is how far a sender has read in one of a lane's two queues.
type queue struct {
	// Every row up to after is in hand or gone.
	after outbox.Position
	// No later row is due before next, which is never if there is none.
	next outbox.Time
}

// unread stands in for a queue's position during a read, so that any rewinding shows.
func unread() outbox.Position { return outbox.Position{Due: never, Seq: math.MaxInt64} }

func queueIndex(part uint8, timed bool) int {
	if timed {
		return int(2*part + 1)
	}
	return int(2 * part)
}

func partOf(index int) uint8 { return uint8(index / 2) }
func isTimed(index int) bool { return index%2 == 1 }

// rewind has the next read include a position.
func (q *queue) rewind(to outbox.Position) {
	if to.Seq = max(to.Seq-1, 0); to.Compare(q.after) < 0 {
		q.after = to
	}
	q.next = min(q.next, to.Due)
}

// tenant returns the state of a tenant, making it if need be. The caller must review it.
func (s *sender) tenant(name string, now outbox.Time) *tenant {
	t := s.tenants[name]
	if t != nil {
		return t
	}
	t = &tenant{name: name, firstSlice: firstSlice(name), window: s.firstWindow(), progressed: now}
	for i := range t.queues {
		t.queues[i].next = never
	}
	_, pause := s.e.shared.pausesOf(s.name, name)
	t.paused = pause.Paused
	t.receiver.trouble, t.receiver.version = s.storedTrouble(name)
	s.tenants[name] = t
	return t
}

// nextDue returns when the tenant's next unread row is due.
func (t *tenant) nextDue() outbox.Time {
	next := never
	for i := range t.queues {
		next = min(next, t.queues[i].next)
	}
	return next
}

func (t *tenant) hasUntried() bool {
	for part := range uint8(outbox.Parts) {
		if t.queues[queueIndex(part, false)].next != never {
			return true
		}
	}
	return false
}

// expect notes that a lane has a row at a position, unless the lane is another process's.
func (s *sender) expect(t *tenant, part uint8, at outbox.Position) {
	if s.owns(t, part) {
		t.queues[queueIndex(part, at.Due != 0)].rewind(at)
	}
}

// expectAll has both queues of a lane read from their start.
func (s *sender) expectAll(t *tenant, part uint8) {
	s.expect(t, part, outbox.Position{})
	s.expect(t, part, outbox.Position{Due: 1})
}

// readAgain forgets what has been read of a tenant, since the store has changed beneath it.
func (s *sender) readAgain(t *tenant, now outbox.Time) {
	s.dropReady(t)
	t.outdated = t.reading
	for part := range uint8(outbox.Parts) {
		s.expectAll(t, part)
	}
	s.review(t, now)
}

// dropReady gives up the rows that wait for their turn. They will be read again.
func (s *sender) dropReady(t *tenant) {
	for t.ready.len() > 0 {
		j := t.ready.pop()
		s.buffered--
		s.letGo(j)
		s.expect(t, j.Part, j.Position())
	}
	t.ready = fifo[*job]{}
}

// firstWindow is how many sends a tenant starts with.
func (s *sender) firstWindow() int32 {
	return int32(cmp.Or(s.route.Guard.limits.Concurrency, startingWindow))
}

// windowLimit is the most sends that a tenant may have in flight from this process.
func (s *sender) windowLimit(t *tenant) int32 {
	if limit := s.route.Guard.limits.Concurrency; limit > 0 {
		return int32(limit)
	}
	return int32(maxWindow * max(bits.OnesCount8(s.share.Slices.parts(t.firstSlice)), 1) / outbox.Parts)
}

// setSick moves what a tenant holds to the other half of the process's bounds.
func (s *sender) setSick(t *tenant, sick bool) {
	if t.sick == sick {
		return
	}
	s.e.sends.add(-int64(t.sending), t.sick)
	s.e.memory.add(-t.bytes, t.sick)
	t.sick = sick
	s.e.sends.add(int64(t.sending), t.sick)
	s.e.memory.add(t.bytes, t.sick)
}
