package delivery

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// storePause is the longest wait before a failed call of a store is made again.
const storePause = time.Second

// readAnewEvery is how often a sender looks at every lane, in case news of a
// change was lost with the process that made it.
const readAnewEvery = 30 * time.Minute

// sender delivers this process's share of one sink's messages. Senders share
// nothing that a slow sink could hold.
//
// Only its own goroutine reads rows and stores results, and it does one thing at
// a time. So a read never returns a row whose result this process has stored.
type sender struct {
	e      *Engine
	name   string
	logger *slog.Logger
	// complaints keeps a fault that every message meets from flooding the log.
	complaints *rate.Limiter
	wake       work.Signal
	jobs       sync.WaitGroup
	// stopped is set once nothing is in hand, and nothing will be.
	stopped atomic.Bool
	// slices is a copy of the share's, for readers that do not take the lock.
	slices atomic.Uint64
	// newestPut is the Seq of this process's last row. The sender has had notice of all rows up to noticedUpTo.
	newestPut, noticedUpTo atomic.Int64
	// settling is room for the changes of a call, and belongs to the sender's goroutine.
	settling []outbox.Change
	// writingLeases belongs to the engine's leases.
	writingLeases bool

	mu    sync.Mutex
	route *Route
	// ctx is nil before the sender runs, and ends the sends in flight.
	ctx     context.Context
	share   share
	tenants map[string]*tenant
	// whole is the receiver of a sink with one address.
	whole receiver
	pace  pace // for the share of the sink's rate
	// paused covers an operator's pause of the sink, and a suspension of the outbox.
	paused bool

	// turns has the tenants that can send, reads those that need rows, and starved
	// those that wait for room in the process.
	turns, reads, starved fifo[*tenant]
	feedAt                outbox.Time // when the starved get another look
	alarms                alarms
	timer                 *time.Timer
	timerAt               outbox.Time
	// newest is the tenant that last had a new message.
	newest *tenant

	inHand map[int64]*job
	// newestHeld is the highest Seq that has been in hand. A row above it has not been sent.
	newestHeld int64
	keysSent   map[tenantKey]bool
	// buffered counts the jobs that are ready, sending those that take up a window,
	// and unheeded those that could still undo someone's change.
	buffered, sending, unheeded int
	results                     []*job
	// gatherUntil is when the results are next to be stored.
	gatherUntil time.Time
	// abandoned is set once no more results will be stored.
	abandoned bool

	search       laneSearch
	rescheduling rescheduling
	// setBackFrom is the latest time that the store's clock has been set back from.
	setBackFrom outbox.Time
	expiries    fifo[*expiry]
	// expiring and expiringBytes count the jobs that an expiry has in hand.
	expiring      int
	expiringBytes int64
	// changes counts the times that others may have changed the sink's rows.
	changes int
	rereads fifo[reread]
	parker  parker
}

type tenantKey struct {
	tenant *tenant
	key    string
}

func newSender(e *Engine, route *Route) *sender {
	s := &sender{
		e: e, name: route.Name(), route: route, logger: e.Logger.With("sink", route.Name()), wake: work.NewSignal(),
		complaints: rate.NewLimiter(rate.Every(10*time.Second), 1), timerAt: never,
		tenants: map[string]*tenant{}, inHand: map[int64]*job{}, keysSent: map[tenantKey]bool{},
	}
	s.share.passedOver = map[int64]outbox.Row{}
	s.timer = time.AfterFunc(time.Hour, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timerAt = never
		s.dispatch(s.e.Now())
	})
	s.timer.Stop()
	return s
}

// setRoute applies new rules to the sends that have yet to begin.
func (s *sender) setRoute(route *Route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, now := s.route, s.e.Now()
	s.route = route
	// What is known of receivers is forgotten if it would now mean something else.
	reset := func(r *receiver) {
		if old.Guard.traits.OneAddress != route.Guard.traits.OneAddress || r.down() && route.DownAfter == 0 {
			r.trouble, r.slow, r.probing = nil, nil, false
		}
	}
	reset(&s.whole)
	if route.Guard.limits.Rate == 0 {
		s.pace = pace{}
	}
	for _, t := range s.tenants {
		reset(&t.receiver)
		if old.Guard.limits.Concurrency != route.Guard.limits.Concurrency {
			t.window = s.firstWindow()
		}
		if old.TenantRate != route.TenantRate {
			t.pace = pace{}
		}
		s.review(t, now)
	}
	s.dispatch(now)
}

func (s *sender) run(ctx context.Context) {
	s.mu.Lock()
	s.ctx = ctx
	s.dispatch(s.e.Now())
	s.mu.Unlock()
	// A step that fails waits by itself, since the others may be what makes room.
	steps := []step{{do: s.storeResults}, {do: s.readRows}, {do: s.searchLanes}, {do: s.expireRows}, {do: s.rescheduleRows}}
	readAnewAt := time.Now().Add(readAnewEvery)
	timer := time.NewTimer(readAnewEvery)
	defer timer.Stop()
	for ctx.Err() == nil {
		// Sends that have just begun often end at once. Yielding lets them share a write.
		runtime.Gosched()
		if !time.Now().Before(readAnewAt) {
			readAnewAt = time.Now().Add(readAnewEvery)
			s.readAnew()
		}
		worked, wakeAt := false, readAnewAt
		for i := range steps {
			worked = s.take(ctx, &steps[i]) || worked
			if at := steps[i].retryAt; !at.IsZero() && at.Before(wakeAt) {
				wakeAt = at
			}
		}
		if !worked {
			if at := s.gathering(); !at.IsZero() && at.Before(wakeAt) && steps[0].retryAt.IsZero() {
				wakeAt = at
			}
			timer.Reset(time.Until(wakeAt))
			select {
			case <-s.wake:
			case <-timer.C:
			case <-ctx.Done():
			}
		}
	}
	s.stop()
}

// step is one kind of call that a sender makes of the store.
type step struct {
	// do reports whether there was anything to do.
	do func(context.Context) (bool, error)
	// retryAt is zero unless the last call failed.
	retryAt time.Time
	pause   time.Duration
}

func (s *sender) take(ctx context.Context, st *step) (worked bool) {
	if !st.retryAt.IsZero() && time.Now().Before(st.retryAt) {
		return false
	}
	worked, err := st.do(ctx)
	if err == nil {
		st.retryAt, st.pause = time.Time{}, 0
		return worked
	}
	s.complain(ctx, err)
	st.pause = min(2*st.pause+5*time.Millisecond, storePause)
	st.retryAt = time.Now().Add(st.pause)
	return false
}

// stop stores what became of the sends in flight, which have been cancelled.
func (s *sender) stop() {
	for failures := 0; s.e.detached.Err() == nil && failures < 3; {
		if _, err := s.storeResults(s.e.detached); err != nil {
			failures++
			continue
		}
		s.mu.Lock()
		for _, t := range s.tenants {
			s.dropReady(t)
		}
		left := len(s.inHand)
		s.mu.Unlock()
		if left == 0 {
			s.stopped.Store(true)
			break
		}
		select {
		case <-s.wake:
		case <-s.e.detached.Done():
		}
	}
	s.abandonResults()
	s.jobs.Wait()
	s.timer.Stop()
}

func (s *sender) complain(ctx context.Context, err error) {
	if ctx.Err() == nil && s.complaints.Allow() {
		s.logger.Error("cannot use the outbox; its messages wait", "error", err)
	}
}
