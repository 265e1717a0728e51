package consumer

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/parsec/parsec/internal/work"
)

const (
	// maxBytesInHand stops reading; one read can take a worker past it.
	maxBytesInHand = 16 << 20
	// shutdownLimit bounds settling at shutdown, and then again releasing.
	shutdownLimit = 4 * time.Second
)

// runner is one run of a subscription. Messages pass from fetch through the
// inbox to the workers, and from them to one of three queues, so that a write
// which keeps failing does not hold up the other kinds.
type runner struct {
	*Subscription
	name      string
	log       *slog.Logger
	transport transport
	// readers are the addresses of the copies that this run handles.
	readers []string
	// writer writes the dead letters.
	writer writer
	// deadLetterLog limits the lines logged for dead letters, and unlogged counts those left out.
	deadLetterLog *rate.Limiter
	unlogged      int
	spacer        spacer

	inbox                chan *delivery
	acks, retries, spent chan *delivery
	workers              sync.WaitGroup
	// queued counts messages in the inbox; busy adds those with a worker.
	queued, busy atomic.Int64
	// arrived is sent when a read may find something, and progress when fetch may have room.
	arrived, progress work.Signal

	began time.Time
	// renewed is when, since began, the last successful heartbeat was sent.
	renewed atomic.Int64
	// answered is when Redis last answered, and returned when it did so after a silence.
	answered, returned atomic.Int64

	mu    sync.Mutex
	hand  map[*delivery]struct{}
	bytes int
}

func newRunner(s *Subscription) *runner {
	r := &runner{
		Subscription: s, name: rand.Text(), log: s.consumer.log.With("subscription", s.source.String()),
		arrived: work.NewSignal(), progress: work.NewSignal(), began: time.Now(), hand: map[*delivery]struct{}{},
		deadLetterLog: rate.NewLimiter(1, 20),
	}
	r.writer.name = rand.Text()
	// Each can hold every message in hand, so no send on them blocks.
	for _, queue := range []*chan *delivery{&r.inbox, &r.acks, &r.retries, &r.spent} {
		*queue = make(chan *delivery, r.window())
	}
	switch s.source.form {
	case streamForm:
		r.transport = newStream(r)
	case listForm:
		r.transport = newList(r)
	case channelForm:
		r.transport = newChannel(r)
	}
	return r
}

func (r *runner) largestRead() int {
	if r.batch > 0 {
		return r.batch
	}
	return defaultBatch
}

// window is the most messages in hand: a batch that is being read, one that is
// being handled and one that is being settled. With less, Redis would wait between them.
func (r *runner) window() int { return 3*r.largestRead() + r.concurrency }

// heartbeatEvery is the time between heartbeats, and between looks for abandoned messages.
func (r *runner) heartbeatEvery() time.Duration { return min(r.minIdle/4, time.Second) }

func (r *runner) report(activity string, err error) { r.state.report(r.log, activity, err) }

func (r *runner) run(ctx context.Context) {
	defer r.state.reset()
	// Heartbeats and settling go on until the last handler has returned.
	settling, stopSettling := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSettling()
	closing := work.NewSignal()
	var support, writing, acking sync.WaitGroup
	support.Go(func() { r.transport.watch(ctx) })
	support.Go(func() { r.heartbeat(settling) })
	acking.Go(func() { r.drain(settling, closing, r.acks, "acknowledge", r.acknowledge) })
	writing.Go(func() { r.drain(settling, closing, r.retries, "write a retry", r.writeRetries) })
	writing.Go(func() { r.drain(settling, closing, r.spent, "write a dead letter", r.writeDeadLetters) })
	if r.router != nil {
		r.workers.Go(func() { r.sortInbox(ctx) })
	} else {
		for range r.concurrency {
			r.workers.Go(func() { r.handleInbox(ctx) })
		}
	}

	r.fetch(ctx)

	close(r.inbox)
	r.workers.Wait()
	defer time.AfterFunc(shutdownLimit, stopSettling).Stop()
	close(closing)
	close(r.retries)
	close(r.spent)
	writing.Wait()
	close(r.acks)
	acking.Wait()
	stopSettling()
	support.Wait()

	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownLimit)
	defer cancel()
	if err := r.transport.release(releasing, nil, r.held()); err != nil {
		r.log.Warn("could not give back unfinished messages; another worker will recover them", "error", err, "after", r.minIdle)
	}
	r.transport.close()
}

// hold takes messages into this worker's hands.
func (r *runner) hold(ds ...*delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range ds {
		r.hand[d] = struct{}{}
		r.bytes += d.size
	}
	r.state.inHand.Store(int64(len(r.hand)))
}

// forget lets go of messages that are settled, or are another worker's now.
func (r *runner) forget(ds ...*delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range ds {
		delete(r.hand, d)
		r.bytes -= d.size
		if d.settled != nil {
			close(d.settled)
		}
	}
	r.state.inHand.Store(int64(len(r.hand)))
	r.progress.Send()
}

func (r *runner) held() []*delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.hand))
}

func (r *runner) hasRoom(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.hand)+n <= r.window() && r.bytes < maxBytesInHand
}

func (r *runner) heartbeat(ctx context.Context) {
	for work.Sleep(ctx, r.heartbeatEvery()) {
		r.renew(ctx)
	}
}

// renew keeps the messages in hand from being recovered, and reports whether it could.
func (r *runner) renew(ctx context.Context) bool {
	sent := time.Since(r.began)
	var err error
	if held := r.held(); len(held) > 0 {
		err = r.transport.renew(ctx, held)
	}
	if ctx.Err() != nil {
		return false
	}
	r.report("renew the messages in hand", err)
	if err == nil {
		r.renewed.Store(int64(sent))
	}
	return err == nil
}

// confirmHold returns once the taken flags can be trusted. After an outage or a
// pause of the process, other workers may have recovered what is in hand.
func (r *runner) confirmHold(ctx context.Context) bool {
	for failures := 1; time.Since(r.began)-time.Duration(r.renewed.Load()) >= r.minIdle && !r.renew(ctx); failures++ {
		if !work.Sleep(ctx, faultBackoff(failures)) {
			break
		}
	}
	return ctx.Err() == nil
}

// noteAnswer records that Redis has answered a read or a heartbeat.
func (r *runner) noteAnswer() {
	now := int64(time.Since(r.began))
	if time.Duration(now-r.answered.Load()) >= r.minIdle/2 {
		r.returned.Store(now)
	}
	r.answered.Store(now)
}

// afterOutage reports whether Redis came back less than MinIdle ago. Until then
// a worker that looks dead may only be waiting to reconnect.
func (r *runner) afterOutage() bool {
	returned := time.Duration(r.returned.Load())
	return returned > 0 && time.Since(r.began)-returned < r.minIdle
}

// countLost records messages that nothing can deliver any more.
func (r *runner) countLost(n int64, why string) {
	if n > 0 {
		r.state.lost.Add(n)
		r.log.Warn("messages were lost", "count", n, "why", why)
	}
}
