package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
)

// Outcome is what became of a message.
type Outcome string

// The outcomes.
const (
	Delivered    Outcome = "delivered"
	DeadLettered Outcome = "dead_lettered"
	Queued       Outcome = "queued"
	Duplicate    Outcome = "duplicate" // not stored, because its sink has lately accepted the same tenant and id
)

// Replayed is the result of replaying one item.
type Replayed struct {
	ID string `json:"id"`
	// Outcome is Delivered or, if the replay failed, DeadLettered.
	Outcome   Outcome `json:"outcome"`
	Attempts  int     `json:"attempts"`
	MessageID string  `json:"message_id"`
	// NewID is the item that records a failure. There is none if the sink was
	// never tried, or if the replay was interrupted; an edit is always recorded.
	NewID     string `json:"new_id,omitempty"`
	Reason    Reason `json:"reason,omitempty"`
	LastError string `json:"last_error,omitempty"`
}

// keptReplays is how many entries a lineage keeps besides its first.
const keptReplays = 10

// Replay sends an item through its sink's Retrier again. If it is delivered,
// its whole lineage is removed. If not, the item stays and a new one records
// the failure; that is an Outcome, not an error.
func (q *Queue) Replay(ctx context.Context, id string) (Replayed, error) {
	return q.replayOne(ctx, id, nil)
}

// EditAndReplay is Replay of a corrected message. It is sent under a new
// message id, so that the receiver does not take it for a repeat.
func (q *Queue) EditAndReplay(ctx context.Context, id string, patch Patch) (Replayed, error) {
	return q.replayOne(ctx, id, &patch)
}

func (q *Queue) replayOne(ctx context.Context, id string, patch *Patch) (result Replayed, err error) {
	event := AuditEvent{Action: "replay", IDs: []string{record.Cut(id, 64)}}
	if patch != nil {
		event.Action, event.Edited = "edit", patch.fields()
	}
	defer func() {
		event.Outcome, event.NewID = string(result.Outcome), result.NewID
		q.audit(ctx, event, err)
	}()
	ctx, end, ok := q.work.Begin(ctx)
	if !ok {
		return result, errClosed
	}
	defer end()

	entry, err := q.entry(ctx, id)
	if err != nil {
		return result, err
	}
	event.Sink = entry.Sink
	r, err := q.replayer(entry.Sink)
	if err != nil {
		return result, err
	}
	task := &replay{item: entry.item(), edited: patch != nil}
	if task.item.Damaged {
		return result, errcode.InvalidArgument.Errorf("item %s is damaged and cannot be replayed; export or discard it", id)
	}
	if patch != nil {
		if task.item.Message, err = patch.apply(task.item.Message); err != nil {
			return result, err
		}
		if err := q.Check(task.item.Message); err != nil {
			return result, err
		}
	}
	h := q.newHolder(entry.Sink)
	defer h.close()
	if task.lease, err = h.takeOne(entry.ID); err != nil {
		return result, err
	}
	q.send(ctx, r, task)
	err = q.conclude(h, []*replay{task})
	return task.result(id), err
}

// replayer returns the Retrier that replays a sink's items.
func (q *Queue) replayer(sinkName string) (*retrier.Retrier, error) {
	if r := q.registered(sinkName); r != nil {
		return r, nil
	}
	return nil, errcode.NoSink.Errorf("sink %q is not configured here, so its items cannot be replayed (%s)", sinkName, choices(q.Sinks()))
}

// replay is one sending of a leased lineage.
type replay struct {
	lease  *lease
	item   Item
	edited bool
	auto   bool // counts as a round
	probe  bool // leaves no entry if the sink is merely still down

	attempts int
	failure  *retrier.Error // nil if delivered
	newID    ID
}

func (q *Queue) send(ctx context.Context, r *retrier.Retrier, task *replay) {
	ctx, end := q.startSpan(ctx, "parsec.replay", &task.item)
	task.attempts, task.failure = r.Deliver(ctx, task.item.Message)
	if task.failure == nil {
		end("")
		return
	}
	task.item.setFailure(Failure{Reason: task.failure.Reason, Attempts: task.attempts, Error: task.failure.Cause().Error(), History: task.failure.History})
	end(task.failure.Reason)
}

// inconclusive reports whether the replay failed without the sink having its say.
func (t *replay) inconclusive() bool {
	return t.failure != nil && (t.attempts == 0 || t.failure.Reason == retrier.Interrupted)
}

// refusedByAll reports whether a guard is turning away all the sink's messages.
func (t *replay) refusedByAll() bool {
	refusal, ok := errors.AsType[*attempt.Refusal](t.failure.Stop)
	return ok && !refusal.Partial
}

func (t *replay) needsEntry() bool {
	return t.failure != nil && (t.edited || !t.inconclusive() && (!t.probe || !isPassing(t.failure.Reason)))
}

// isPassing reports whether a failure for this reason may pass by itself.
func isPassing(reason Reason) bool {
	return reason == retrier.Exhausted || reason == retrier.CircuitOpen
}

func (t *replay) result(id string) Replayed {
	result := Replayed{ID: id, Outcome: Delivered, Attempts: t.attempts, MessageID: t.item.Message.ID}
	if t.failure != nil {
		result.Outcome, result.NewID, result.Reason, result.LastError = DeadLettered, t.newID.text(), t.item.Reason, t.item.LastError
	}
	return result
}

// conclude writes the results of replays: an entry for each failure first, and
// then the removal of what was delivered.
func (q *Queue) conclude(h *holder, tasks []*replay) error {
	recordErr := q.recordFailures(h, tasks)
	totals := &q.state(h.sink).totals
	endings := make([]ending, len(tasks))
	for i, t := range tasks {
		e := &endings[i]
		e.lease, e.remove = t.lease, t.failure == nil
		switch {
		case e.remove:
			totals.delivered.Add(1)
		case !t.inconclusive():
			totals.failed.Add(1)
			if t.auto {
				n := decodeNote(t.lease.Note)
				n.rounds++
				e.note = n.encode()
			}
		}
		if !t.newID.IsZero() {
			replays := slices.DeleteFunc(slices.Clone(t.lease.Members), func(id ID) bool { return id == t.lease.Root() })
			e.drop = replays[:max(len(replays)+1-keptReplays, 0)]
		}
	}
	if err := h.end(endings...); err != nil {
		return fmt.Errorf("the replay ran, but its result was not stored, so what was delivered is still listed: %w", err)
	}
	if recordErr != nil {
		return fmt.Errorf("the replay failed and the item stays, but the failure was not stored: %w", recordErr)
	}
	return nil
}

func (q *Queue) recordFailures(h *holder, tasks []*replay) error {
	failed := slices.DeleteFunc(slices.Clone(tasks), func(t *replay) bool { return !t.needsEntry() })
	for len(failed) > 0 {
		req, size := AddRequest{Sink: h.sink, Holder: h.token}, 0
		for _, t := range failed {
			if size >= batchBytes || len(req.Records) == MaxBatch {
				break
			}
			t.item.At = stamp()
			record := t.item.record(t.lease.Root())
			req.Records, size = append(req.Records, record), size+len(record.Data)
		}
		ids, err := q.add(q.detached, req)
		if err != nil {
			return err
		}
		for i, id := range ids {
			if t := failed[i]; !id.IsZero() {
				t.newID, t.item.ID, t.item.ReplayOf = id, id.String(), t.lease.Root().String()
				q.announce(&t.item)
			}
		}
		failed = failed[len(ids):]
	}
	return nil
}
