package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/tracing"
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
	// Outcome is Delivered, DeadLettered if the replay failed, or Queued from ReplayAsync.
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

// maxReplayWaits bounds the waits between the attempts of one replay, together.
const maxReplayWaits = 2 * time.Minute

// Replay sends an item through its sink's Retrier again. If it is delivered,
// its whole lineage is removed. If not, the item stays and a new one records
// the failure; that is an Outcome, not an error. A replay that would wait
// between attempts for more than two minutes in all has failed.
func (q *Queue) Replay(ctx context.Context, id string) (Replayed, error) {
	return q.replayOne(ctx, id, nil, false)
}

// EditAndReplay is Replay of a corrected message. It is sent under a new
// message id, so that the receiver does not take it for a repeat.
func (q *Queue) EditAndReplay(ctx context.Context, id string, patch Patch) (Replayed, error) {
	return q.replayOne(ctx, id, &patch, false)
}

func (q *Queue) replayOne(ctx context.Context, id string, patch *Patch, async bool) (result Replayed, err error) {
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
	r, err := q.replayRoute(entry.Sink, async)
	if err != nil {
		return result, err
	}
	task := &replay{item: entry.item(), edited: patch != nil}
	if task.item.Damaged {
		return result, errcode.InvalidArgument.Errorf("item %s is damaged and cannot be replayed; export or discard it", id)
	}
	if patch != nil {
		if task.item.Message, err = patch.apply(task.item.Message, q.router(entry.Sink) != nil); err != nil {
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
	if async {
		moved, err := q.requeue(ctx, h, []*replay{task})
		if moved > 0 {
			result = Replayed{ID: id, Outcome: Queued, MessageID: task.item.Message.ID}
		}
		return result, err
	}
	q.send(ctx, r, task)
	if task.attempts == 0 && errors.Is(task.failure, attempt.ErrPaused) {
		return result, errcode.Unavailable.Default(attempt.ErrPaused)
	}
	err = q.storeResults(h, []*replay{task})
	return task.result(id), err
}

// replayRoute checks that a sink's items can be replayed. Unless they go to the
// outbox, it returns their Retrier.
func (q *Queue) replayRoute(sinkName string, async bool) (*retrier.Retrier, error) {
	switch {
	case !async:
		return q.replayer(sinkName)
	case q.opts.Requeue == nil:
		return nil, errNoOutbox
	}
	return nil, nil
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
	auto   bool // a failure counts as a round
	probe  bool // leaves no entry, and is no round, if the receiver is merely still down

	attempts int
	failure  *retrier.Error // nil if delivered
	newID    ID
}

func (q *Queue) send(ctx context.Context, r *retrier.Retrier, task *replay) {
	ctx, span := tracing.Start(ctx, q.tracer, "parsec.replay", task.item.Sink, task.item.Message.ID, task.item.Traceparent)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("parsec.item.id", task.item.ID))
	}
	trail := record.Trail{Accepted: task.accepted(), Attempts: task.item.Attempts, History: slices.Clone(task.item.History)}
	ctx = attempt.WithWaitLimit(record.WithTrail(ctx, &trail), maxReplayWaits)
	task.attempts, task.failure = r.Deliver(ctx, task.item.Message)
	if task.failure == nil {
		span.End()
		return
	}
	history := task.failure.History
	// The attempts that the sink added to the trail have durations and statuses too.
	if gained := trail.Attempts - task.item.Attempts; gained >= retrier.MaxHistory && len(history) > 0 && len(task.item.History) > 0 {
		history = append(history[:1], trail.History[1:]...) // the trail has kept an older first attempt
	} else if gained > 0 {
		history = trail.History[max(len(trail.History)-gained, 0):]
	}
	task.item.setFailure(Failure{Reason: task.failure.Reason, Attempts: task.attempts, Error: task.failure.Cause().Error(), History: history})
	tracing.End(span, task.failure.Reason)
}

// accepted returns when the message was accepted or, if that is not known, when it first failed.
func (t *replay) accepted() time.Time {
	if !t.item.AcceptedAt.IsZero() {
		return t.item.AcceptedAt
	}
	first := t.item.At
	if h := t.item.History; len(h) > 0 && !h[0].At.IsZero() {
		first = h[0].At
	}
	if parked := time.UnixMilli(t.lease.Root().MS).UTC(); t.item.ReplayOf != "" && parked.Before(first) {
		return parked
	}
	return first
}

// inconclusive reports whether the replay was interrupted, or never reached the sink.
func (t *replay) inconclusive() bool {
	return t.failure != nil && (t.attempts == 0 || t.failure.Reason == retrier.Interrupted)
}

// refusedByAll reports whether a guard is turning away all the sink's messages.
func (t *replay) refusedByAll() bool {
	refusal, ok := errors.AsType[*attempt.Refusal](t.failure.Stop)
	return ok && !refusal.Partial
}

func (t *replay) needsEntry() bool {
	return t.failure != nil && (t.edited || !t.inconclusive() && (!t.probe || !isTransient(t.failure.Reason)))
}

// isTransient reports whether a failure for this reason may end by itself.
func isTransient(reason Reason) bool {
	return reason == retrier.Exhausted || reason == retrier.CircuitOpen || reason == retrier.Interrupted
}

func (t *replay) result(id string) Replayed {
	result := Replayed{ID: id, Outcome: Delivered, Attempts: t.attempts, MessageID: t.item.Message.ID}
	if t.failure != nil {
		result.Outcome, result.NewID, result.Reason, result.LastError = DeadLettered, t.newID.text(), t.item.Reason, t.item.LastError
	}
	return result
}

// storeResults writes the results of replays: an entry for each failure first, and
// then the removal of what was delivered.
func (q *Queue) storeResults(h *holder, tasks []*replay) error {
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
			if t.auto && t.needsEntry() {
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
			record := t.item.record(t.lease.Root(), 0)
			req.Records, size = append(req.Records, record), size+len(record.Data)
		}
		ids, err := q.add(q.detached, req)
		if err != nil {
			return err
		}
		for i, id := range ids {
			if t := failed[i]; !id.IsZero() {
				t.newID, t.item.ID, t.item.ReplayOf = id, id.String(), t.lease.Root().String()
				q.callOnPark(&t.item)
			}
		}
		failed = failed[len(ids):]
	}
	return nil
}
