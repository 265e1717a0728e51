package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
)

// A bulk replay stops after this many failures with no delivery between them.
// Terminal ones say less about the sink, so it takes more of them.
const (
	downAfterTransient = 10
	downAfterAny       = 100
)

// replayBytes bounds the messages that a bulk replay has in hand.
const replayBytes = 32 << 20

var errSinkDown = errors.New("the sink is still down")

// ReplayAll replays the lineages that b selects, oldest first, each once and by
// its newest entry. It stops early after ten failures in a row, or a hundred if
// they are terminal. If ctx ends, the Summary says so, and the error is nil.
//
// Items with the same tenant and order key go one at a time. One that stays in the
// queue, for whatever reason, makes the run skip the later ones of its key.
func (q *Queue) ReplayAll(ctx context.Context, b Bulk) (Summary, error) {
	r, err := q.replayRoute(b.Sink, b.Async)
	if err != nil && !b.DryRun {
		return Summary{}, cmp.Or(b.validate(), err)
	}
	return q.bulk(ctx, "replay", b, func(ctx context.Context, run *bulkRun) error {
		if b.Async {
			return run.requeueAll(ctx)
		}
		return run.replay(ctx, r, run.batches, run.newestEntries)
	})
}

// newestEntries turns leases into replays of each lineage's newest entry, and
// gives up the others.
func (run *bulkRun) newestEntries(ctx context.Context, leases []*lease, yield func(*replay) bool) error {
	var skipped []ending
	for _, l := range leases {
		// An entry newer than the run is someone else's replay, made meanwhile.
		if decodeNote(l.Note).discarded || l.newest().Compare(run.scan.Before) >= 0 {
			skipped = append(skipped, ending{lease: l})
			continue
		}
		record := &l.Record
		if l.newest() != l.ID {
			entries, err := run.q.get(ctx, l.newest())
			if err != nil {
				return err
			}
			if len(entries) > 0 {
				record = &entries[0].Record
			}
		}
		if task := (&replay{lease: l, item: record.item()}); task.item.Damaged {
			skipped = append(skipped, ending{lease: l})
		} else if !yield(task) {
			break
		}
	}
	run.skip(int64(len(skipped)))
	return run.holder.end(skipped...)
}

// chooser yields the replays to make of a batch of leases, and ends the rest.
type chooser func(context.Context, []*lease, func(*replay) bool) error

// replay is a pipeline: one goroutine leases, Concurrency goroutines send, and
// one stores the results, as many at a time as are ready.
func (run *bulkRun) replay(ctx context.Context, r *retrier.Retrier, source func(ctx context.Context, size int) recordBatches, choose chooser) error {
	sending, stopSending := context.WithCancelCause(ctx)
	defer stopSending(nil)
	// Stopping early starts no more sends, but lets those in flight finish.
	starting, stopStarting := context.WithCancelCause(sending)
	defer stopStarting(nil)

	size, limiter := MaxBatch/2, rate.NewLimiter(rate.Inf, 1)
	if run.Rate != Unlimited {
		// Lease about a second's worth, so that other operators are not kept out.
		size, limiter = int(min(max(run.Rate, 1), float64(size))), rate.NewLimiter(rate.Limit(run.Rate), 1+int(min(run.Rate/100, MaxBatch)))
	}
	tasks, results := make(chan *replay, size), make(chan *replay, size)
	memory := semaphore.NewWeighted(replayBytes)
	weight := func(t *replay) int64 { return int64(min(len(t.lease.Data)+len(t.item.Body), replayBytes)) }
	leave := func(t *replay) {
		memory.Release(weight(t))
		run.order.addSending(-1)
	}
	var streak failureStreak

	var senders, collector sync.WaitGroup
	for range run.Concurrency {
		senders.Go(func() {
			for task := range tasks {
				if starting.Err() != nil || run.Rate != Unlimited && !work.Sleep(starting, limiter.Reserve().Delay()) || !run.holder.holds(task.lease) {
					leave(task)
					continue // closing the holder releases it
				}
				run.q.send(sending, r, task)
				if streak.down(task) && !run.KeepGoing {
					stopStarting(errSinkDown)
				}
				results <- task
			}
		})
	}
	var storeErr error
	collector.Go(func() {
		storeErr = run.collect(results, stopSending, leave)
	})

	start := func(task *replay) bool {
		if memory.Acquire(starting, weight(task)) != nil {
			return false
		}
		run.order.addSending(1)
		tasks <- task
		return true
	}
	err := run.inKeyOrder(starting, source(starting, size), size, false, func(records []Record) error {
		leases, err := run.lease(records)
		if err != nil {
			return err
		}
		return choose(starting, leases, start)
	})
	close(tasks)
	senders.Wait()
	close(results)
	collector.Wait()

	if storeErr == nil && errors.Is(context.Cause(starting), errSinkDown) {
		if err != nil || run.summary.Done < run.summary.Matched {
			run.summary.Stopped = StopSinkDown
		}
		return nil
	}
	return cmp.Or(storeErr, err)
}

// collect stores results until there are no more. If the store fails, it calls
// stop, and tries only once more, at the end, so as not to wait on every batch.
func (run *bulkRun) collect(results <-chan *replay, stop func(error), done func(*replay)) (err error) {
	var delivered []ending
	for first := range results {
		ready := []*replay{first}
		for len(results) > 0 && len(ready) < MaxBatch {
			ready = append(ready, <-results)
		}
		if err == nil {
			if err = run.q.storeResults(run.holder, ready); err != nil {
				stop(err)
			}
		}
		run.tally(ready...)
		for _, task := range ready {
			if err != nil && task.failure == nil {
				delivered = append(delivered, ending{lease: task.lease, remove: true})
			} else if task.failure == nil {
				run.order.done(task.lease.Root())
			}
			done(task)
		}
	}
	if removeErr := run.holder.end(delivered...); removeErr != nil {
		return fmt.Errorf("%d messages were delivered but are still listed: %w", len(delivered), removeErr)
	}
	return err
}

func (run *bulkRun) tally(tasks ...*replay) {
	run.update(func(s *Summary) {
		for _, t := range tasks {
			switch {
			case t.failure == nil:
				if s.Delivered++; run.onDelivery != nil {
					run.onDelivery(t.lease.Root())
				}
			case t.failure.Reason == retrier.Interrupted:
				continue
			case t.attempts == 0:
				s.Skipped, s.LastError = s.Skipped+1, t.item.LastError
			default:
				s.Failed, s.LastError = s.Failed+1, t.item.LastError
			}
			s.Done++
		}
	})
}

// failureStreak counts the failures since the last delivery.
type failureStreak struct {
	mu             sync.Mutex
	transient, all int
}

// down counts a replay, and reports whether the sink is plainly down.
func (s *failureStreak) down(t *replay) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case t.failure == nil:
		s.transient, s.all = 0, 0
	case t.refusedByAll():
		return true
	case t.inconclusive():
	case isTransient(t.failure.Reason):
		s.transient++
		s.all++
	default:
		s.all++
	}
	return s.transient >= downAfterTransient || s.all >= downAfterAny
}
