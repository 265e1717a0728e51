package parsec

import (
	"context"
	"io"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/operator"
	"github.com/parsec/parsec/internal/upgrade"
	"github.com/parsec/parsec/outbox"
)

// Outbox is the messages that were enqueued and still wait. Its items have a
// State, and their At is when they were accepted. It is safe for concurrent use.
type Outbox struct {
	operator *operator.Operator
	mover    *upgrade.Mover
}

// List is as dlq.Queue.List. A filter by tenant or message id reads no other messages.
func (o *Outbox) List(ctx context.Context, sinkName string, opts dlq.ListOptions) (dlq.Page, error) {
	return o.operator.Waiting.List(ctx, sinkName, opts)
}

// Count is as dlq.Queue.Count.
func (o *Outbox) Count(ctx context.Context, sinkName string, f dlq.Filter) (int64, error) {
	return o.operator.Waiting.Count(ctx, sinkName, f)
}

// Causes is as dlq.Queue.Causes. Messages that have not failed share a cause with no example.
func (o *Outbox) Causes(ctx context.Context, sinkName string, f dlq.Filter) (dlq.Causes, error) {
	return o.operator.Waiting.Causes(ctx, sinkName, f)
}

// Export is as dlq.Queue.Export.
func (o *Outbox) Export(ctx context.Context, w io.Writer, sinkName string, f dlq.Filter) (int64, error) {
	return o.operator.Waiting.Export(ctx, w, sinkName, f)
}

// Get returns one whole item, with credentials masked.
func (o *Outbox) Get(ctx context.Context, id string) (dlq.Item, error) {
	return o.operator.Get(ctx, id)
}

// Cancel removes waiting messages, and leaves a receipt for each. Once it has
// returned, no process sends or parks them, but for a send that had already begun.
//
// It takes up to 1,000 ids. Each is an item's, or else a message id, which stands
// for every message that has it. If sinks are given, it looks in no others. If
// nothing waits for any of the ids, the error is ErrDLQNotFound.
func (o *Outbox) Cancel(ctx context.Context, ids []string, sinks ...string) (outbox.Cancelled, error) {
	if err := o.mover.Finish(ctx); err != nil {
		return outbox.Cancelled{}, err
	}
	return o.operator.Cancel(ctx, ids, sinks)
}

// CancelAll cancels the messages that b selects. The Summary's count is Cancelled.
func (o *Outbox) CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	if err := o.mover.Finish(ctx); err != nil {
		return dlq.Summary{}, err
	}
	return o.operator.CancelAll(ctx, b)
}

// SendNow ends the wait of messages for their send time or their next attempt. It
// takes ids as Cancel does, and does not wait for the sends. It skips a message
// that is behind another of its order key. One whose tenant is paused, down or
// throttled is sent when that ends.
func (o *Outbox) SendNow(ctx context.Context, ids []string, sinks ...string) (outbox.SentNow, error) {
	return o.operator.SendNow(ctx, ids, sinks)
}

// SendNowAll is SendNow for the messages that b selects. The Summary's count is SentNow.
func (o *Outbox) SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return o.operator.SendNowAll(ctx, b)
}
