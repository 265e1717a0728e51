package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
)

const (
	// defaultSlots is how many of a sink's enqueued messages are sent at once.
	defaultSlots = 64
	// slotBytes is how much body one slot stands for. A larger message takes
	// more slots, which bounds a lane's memory.
	slotBytes = 1 << 20
	// storePause is the wait before a failed call of a store is made again.
	storePause = time.Second
)

// lane delivers one sink's messages from the outbox. Lanes share nothing that
// a slow sink could hold.
type lane struct {
	*Dispatcher
	gate   *Gate
	logger *slog.Logger
	wake   signal
	// complaint keeps a fault that every message meets from flooding the log.
	complaint *rate.Limiter
	// A message keeps its slot until its result is stored, so a crash repeats
	// no more messages than there are slots.
	slots     *semaphore.Weighted
	slotCount int64
	// unconfirmed counts the jobs that the DLQ may or may not have taken.
	unconfirmed atomic.Int64

	mu  sync.Mutex
	due []time.Time // when messages that this lane deferred come back, sorted
	// While the DLQ refuses spent messages: since when, and when to offer it the next.
	refusedSince, offerAt time.Time
}

func newLane(d *Dispatcher, gate *Gate) *lane {
	slots := int64(cmp.Or(gate.limits.Concurrency, defaultSlots))
	return &lane{
		Dispatcher: d, gate: gate, logger: d.logger.With("sink", gate.Name()), wake: newSignal(),
		slots: semaphore.NewWeighted(slots), slotCount: slots, complaint: rate.NewLimiter(rate.Every(10*time.Second), 1),
	}
}

func (l *lane) run(ctx context.Context) {
	worker := l.outbox.Worker(l.gate.Name())
	defer worker.Close()
	var sends sync.WaitGroup
	defer sends.Wait()

	for l.await(ctx) {
		for ctx.Err() == nil && l.gate.closedFor() == 0 {
			jobs, err := worker.Take(max(2*int(l.slotCount), 16))
			if err != nil && ctx.Err() == nil {
				l.logger.Error("cannot take messages from the outbox", "error", err)
				work.Sleep(ctx, storePause)
			}
			if len(jobs) == 0 {
				break
			}
			for i, job := range jobs {
				jobs[i] = nil
				if !l.start(ctx, job, &sends) {
					return
				}
			}
		}
	}
}

// start sends a job once there is room. A job that two workers in a row died
// holding may be what killed them, so it has the lane to itself. One death is
// not enough: any crash would make the lane crawl through all that it held.
func (l *lane) start(ctx context.Context, job *dlq.Job, sends *sync.WaitGroup) bool {
	accused := job.Deaths > 0
	alone := accused || job.Abandoned > 1
	slots := min(1+int64(len(job.Item.Body)/slotBytes), l.slotCount)
	if alone {
		slots = l.slotCount
	}
	if accused && !l.accused.TryLock() {
		l.complain(job, l.putOff(job, time.Second))
		return true
	}
	admitted := l.slots.Acquire(ctx, slots) == nil
	send := func() {
		if accused {
			defer l.accused.Unlock()
		}
		if admitted {
			defer l.slots.Release(slots)
			l.complain(job, l.deliver(ctx, job, alone))
		}
	}
	sends.Go(func() {
		// A silent DLQ must not keep other messages from their slots.
		if send(); job.Unconfirmed() {
			l.complain(job, l.confirm(ctx, job))
		}
	})
	return admitted
}

func (l *lane) complain(job *dlq.Job, err error) {
	if err != nil && l.complaint.Allow() {
		l.logger.Error("cannot store a message's result; it stays in the outbox", "id", job.Item.ID, "error", err)
	}
}

// await sleeps until there may be something to send, and reports false at the end.
func (l *lane) await(ctx context.Context) bool {
	var alarm <-chan time.Time
	if wait := l.gate.closedFor(); wait > 0 {
		alarm = time.After(wait)
	} else if next, ok := l.nextDue(); ok {
		alarm = time.After(time.Until(next))
	}
	select {
	case <-ctx.Done():
		return false
	case <-l.wake:
	case <-l.gate.endpoints.reopened:
	case <-alarm:
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	passed, _ := slices.BinarySearchFunc(l.due, time.Now().Add(1), time.Time.Compare)
	l.due = l.due[passed:]
	return true
}

func (l *lane) nextDue() (time.Time, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.due) == 0 {
		return time.Time{}, false
	}
	return l.due[0], true
}

// putOff returns a job to the outbox, and sets an alarm for when it is due.
func (l *lane) putOff(job *dlq.Job, delay time.Duration) error {
	if err := job.Defer(delay); err != nil {
		return err
	}
	// An alarm that comes a little later serves too, so there are never many.
	due, slack := time.Now().Add(delay+time.Millisecond), 2*time.Millisecond+delay/32
	l.mu.Lock()
	defer l.mu.Unlock()
	stale, _ := slices.BinarySearchFunc(l.due, time.Now().Add(-time.Second), time.Time.Compare)
	l.due = l.due[stale:]
	i, _ := slices.BinarySearchFunc(l.due, due, time.Time.Compare)
	if i == len(l.due) || l.due[i].Sub(due) > slack {
		l.due = slices.Insert(l.due, i, due.Add(slack))
	}
	if i == 0 {
		l.wake.send()
	}
	return nil
}
