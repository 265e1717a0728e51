package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/work"
)

// quickBatch is how fast a batch must be handled for the next to be larger.
const quickBatch = 100 * time.Millisecond

// fetcher is the state of a runner's read loop.
type fetcher struct {
	*runner
	size int
	// readFailed is set when a read failed, and so may have taken messages unseen.
	readFailed bool
	// swept is the last look for abandoned messages, and isolationFailed the last
	// time that another subscription's handler kept one from running alone.
	swept, isolationFailed time.Time
}

// fetch reads messages into the inbox until ctx ends.
func (r *runner) fetch(ctx context.Context) {
	f := fetcher{runner: r, size: r.batch}
	if r.batch == 0 {
		f.size = f.smallestRead()
	}
	for failures := 0; ctx.Err() == nil; {
		idle, err := f.step(ctx)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, errReplyLost):
			f.readFailed = true
		case err != nil:
			f.readFailed = true
			failures++
			r.report("read", err)
			work.Sleep(ctx, faultBackoff(failures))
		default:
			failures = 0
			r.report("read", nil)
			if idle > 0 {
				r.arrived.Sleep(ctx, idle)
			}
		}
	}
}

// step makes one read, and returns how long to wait for a signal before the next.
func (f *fetcher) step(ctx context.Context) (idle time.Duration, err error) {
	if f.readFailed {
		if err := f.transport.release(ctx, f.held(), nil); err != nil {
			return 0, err
		}
		f.readFailed = false
	}
	if time.Since(f.swept) >= f.heartbeatEvery() {
		if err := f.recoverAll(ctx); err != nil {
			return 0, err
		}
		f.swept = time.Now()
	}
	if !f.await(ctx, func() bool { return f.hasRoom(f.size) }) {
		return 0, nil
	}
	h, err := f.transport.take(ctx, f.size)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	f.dispatch(h.deliveries)
	// Behind a handler that has proved quick, the next read overlaps this batch.
	if f.batch == 0 && len(h.deliveries) == defaultBatch {
		f.await(ctx, func() bool { return f.queued.Load() <= defaultBatch })
	} else {
		f.await(ctx, func() bool { return f.queued.Load() == 0 })
	}
	f.resize(len(h.deliveries), time.Since(began))
	switch {
	case h.more:
		return 0, nil
	case h.due >= 0:
		return min(h.due-time.Since(began), f.heartbeatEvery()), nil
	}
	return f.heartbeatEvery(), nil
}

func (f *fetcher) smallestRead() int { return min(f.concurrency, defaultBatch) }

// resize fits the next read to how quickly the last one was taken up.
func (f *fetcher) resize(read int, took time.Duration) {
	switch {
	case f.batch > 0:
	case took > 2*quickBatch:
		f.size = max(int(time.Duration(read)*quickBatch/took), f.smallestRead())
	case took < quickBatch/2 && read == f.size:
		f.size = min(2*f.size, defaultBatch)
	}
}

func (f *fetcher) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		select {
		case <-f.progress:
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}

func (f *fetcher) dispatch(ds []*delivery) {
	f.hold(ds...)
	for _, d := range ds {
		var crashed bool
		d.alone, crashed = attempt.CrashRule{AloneAfter: 1, GiveUpAfter: 2}.Judge(d.deaths)
		switch {
		case d.reader != "" && !slices.Contains(f.readers, d.reader):
			f.acks <- d
		case crashed:
			f.route(d, f.judge(d, errCrashed))
		default:
			f.queued.Add(1)
			f.busy.Add(1)
			f.inbox <- d
		}
	}
}

// recoverAll runs the messages that dead workers left, one at a time.
func (f *fetcher) recoverAll(ctx context.Context) error {
	h, err := f.transport.abandoned(ctx, false)
	for err == nil && h.more && !f.afterOutage() {
		// With its own handlers done and its hold renewed, a worker cannot
		// recover a message that it has in hand.
		if !f.await(ctx, func() bool { return f.busy.Load() == 0 && f.hasRoom(1) }) || !f.renew(ctx) || f.afterOutage() {
			break
		}
		h, err = f.recoverOne(ctx)
	}
	return err
}

func (f *fetcher) recoverOne(ctx context.Context) (readResult, error) {
	if time.Since(f.isolationFailed) > 10*f.minIdle {
		resume, ok := f.consumer.isolation.exclude(ctx, f.minIdle)
		defer resume()
		if !ok {
			f.isolationFailed = time.Now()
		}
	}
	h, err := f.transport.abandoned(ctx, true)
	for _, d := range h.deliveries {
		d.settled = work.NewSignal()
		f.dispatch(h.deliveries)
		f.await(ctx, func() bool { return f.busy.Load() == 0 })
		// Until it is settled, any crash would be blamed on it.
		d.settled.Sleep(ctx, f.heartbeatEvery())
	}
	return h, err
}
