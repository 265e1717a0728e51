package service

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Width is how many calls a batch counts for, at most. Unless it is enqueued,
// that many of its messages are in flight at once.
func (t Target) Width() int {
	if t.Async {
		return 256
	}
	return 64
}

func (t Target) check() error {
	if !t.Async && slices.ContainsFunc(t.SendAt, func(at time.Time) bool { return !at.IsZero() }) {
		return errcode.InvalidArgument.Errorf("only the outbox waits for a send time; enqueue a message that has one")
	}
	return nil
}

// CheckBatch refuses a batch of more than MaxBatch messages.
func CheckBatch(size int) error {
	if size > MaxBatch {
		return errcode.InvalidArgument.Errorf("the batch has %d messages, over the limit of %d", size, MaxBatch)
	}
	return nil
}

// ErrNotSent is the result for a message of a batch that was interrupted before its turn.
var ErrNotSent = errcode.Unavailable.Errorf("interrupted before the message was sent")

func (l *local) Publish(ctx context.Context, to Target, m sink.Message) (Published, error) {
	if err := to.check(); err != nil {
		return Published{}, err
	}
	if to.Async {
		r, err := l.p.Enqueue(ctx, to.Sink, m, parsec.At(to.SendTime(0)))
		return Published{Outcome: r.Outcome, MessageID: r.MessageID}, err
	}
	r, err := l.p.PublishOrSink(ctx, to.Sink, m)
	result := Published{Outcome: r.Outcome, Attempts: r.Attempts, MessageID: r.MessageID, ID: r.ItemID, Reason: r.Reason}
	if failure, ok := errors.AsType[*retrier.Error](r.Err); ok {
		text := secret.Scrub(failure.Cause().Error(), secret.InMessage(m.Recipient, m.Headers))
		result.LastError = strings.ToValidUTF8(text[:min(len(text), dlq.MaxErrorBytes)], "\uFFFD")
	}
	return result, err
}

func (l *local) PublishBatch(ctx context.Context, to Target, messages []sink.Message) ([]Published, error) {
	if err := CheckBatch(len(messages)); err != nil {
		return nil, err
	}
	if err := to.check(); err != nil {
		return nil, err
	}
	if _, err := l.p.Sink(to.Sink); err != nil {
		return nil, err
	}
	results := slices.Repeat([]Published{{Err: ErrNotSent}}, len(messages))
	if ctx.Err() != nil || len(messages) == 0 {
		return results, nil
	}
	if to.Async {
		// A write that was abandoned could not say which messages it stored. The store's timeout bounds it.
		stored, err := l.p.EnqueueEach(context.WithoutCancel(ctx), to.Sink, messages, func(i int) []parsec.EnqueueOption {
			return []parsec.EnqueueOption{parsec.At(to.SendTime(i))}
		})
		if len(stored) == 0 {
			return nil, err
		}
		for i, r := range stored {
			results[i] = Published{Outcome: r.Outcome, MessageID: r.MessageID, Err: r.Err}
		}
		return results, nil
	}
	var sends errgroup.Group
	sends.SetLimit(to.Width())
	for i, m := range messages {
		sends.Go(func() error {
			if ctx.Err() == nil {
				result, err := l.Publish(ctx, Target{Sink: to.Sink}, m)
				results[i], results[i].Err = result, err
			}
			return nil
		})
	}
	return results, sends.Wait()
}
