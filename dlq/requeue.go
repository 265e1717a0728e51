package dlq

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/parsec/parsec/internal/errcode"
)

var errNoOutbox = errcode.Unavailable.Errorf(
	"this queue has no outbox to move items to; replay without async, or use the queue of a Parsec that has one")

// ReplayAsync moves an item to the outbox, which sends it from then on, and
// removes its lineage once it is stored there. The Outcome is Queued. A patch,
// unless it is nil, is applied as by EditAndReplay. It needs Options.Requeue.
func (q *Queue) ReplayAsync(ctx context.Context, id string, patch *Patch) (Replayed, error) {
	return q.replayOne(ctx, id, patch, true)
}

// requeue stores the items of tasks in the outbox, and then removes the lineages
// of those that it took, which are the first. The others stay leased.
func (q *Queue) requeue(ctx context.Context, h *holder, tasks []*replay) (moved int, err error) {
	if err := ctx.Err(); err != nil || len(tasks) == 0 {
		return 0, err
	}
	// A write that its caller abandoned could leave the messages in both places.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(q.detached, cancel)()

	items := make([]Item, len(tasks))
	for i, t := range tasks {
		items[i] = t.item
	}
	moved, err = q.opts.Requeue(ctx, items)
	if moved < 0 || moved > len(items) || moved < len(items) && err == nil {
		return 0, errcode.Unavailable.Errorf("Requeue reported %d of %d items as stored (error: %v), so all stay in the DLQ", moved, len(items), err)
	}
	endings := make([]ending, moved)
	for i := range endings {
		endings[i] = ending{lease: tasks[i].lease, remove: true}
	}
	if err := h.end(endings...); err != nil {
		return moved, fmt.Errorf("%d messages are in the outbox but still listed in the DLQ: %w", moved, err)
	}
	if err != nil {
		return moved, errcode.Unavailable.Default(fmt.Errorf("moving items to the outbox: %w", err))
	}
	return moved, nil
}

// requeueAll is a bulk replay with Async. The outbox keeps the order of a batch,
// so several lineages of one key can move together.
func (run *bulkRun) requeueAll(ctx context.Context) error {
	// behind has the lineages whose predecessor has not been moved, or put in a batch.
	next, behind := maps.Clone(run.order.next), maps.Clone(run.order.waiting)
	var batch []*replay
	var size int
	flush := func() error {
		moved, err := run.q.requeue(ctx, run.holder, batch)
		batch, size = nil, 0
		run.update(func(s *Summary) {
			s.Queued += int64(moved)
			s.Done += int64(moved)
		})
		return err
	}
	return run.inKeyOrder(ctx, run.batches(ctx, MaxBatch), MaxBatch, true, func(records []Record) error {
		leases, err := run.lease(records)
		if err != nil {
			return err
		}
		var heldBack []ending
		var flushErr error
		err = run.newestEntries(ctx, leases, func(task *replay) bool {
			root := task.lease.Root()
			if _, ok := behind[root]; ok {
				heldBack = append(heldBack, ending{lease: task.lease})
				return true
			}
			delete(behind, next[root])
			if batch, size = append(batch, task), size+len(task.item.Body); size >= batchBytes {
				flushErr = flush()
			}
			return flushErr == nil
		})
		if err = cmp.Or(flushErr, err); err != nil {
			return err
		}
		run.skip(int64(len(heldBack)))
		return cmp.Or(flush(), run.holder.end(heldBack...))
	})
}
