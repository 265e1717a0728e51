package parsec

import (
	"context"

	"github.com/parsec/parsec/outbox"
)

// Find says where the messages with an id are or were: in the outbox, the DLQ and
// the history of every sink, or of those given. To find nothing is no error.
func (p *Parsec) Find(ctx context.Context, messageID string, sinks ...string) (outbox.Found, error) {
	return p.operator.Find(ctx, messageID, sinks)
}

// History returns a page of the receipts of delivered and cancelled messages.
func (p *Parsec) History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	return p.operator.History(ctx, opts)
}

// Deliveries counts the last 24 hours' receipts of every sink, or of those given.
// It remembers its counts, so a later call reads only the receipts that are new.
func (p *Parsec) Deliveries(ctx context.Context, sinks ...string) (outbox.Deliveries, error) {
	return p.operator.Deliveries(ctx, sinks)
}

// Tenants returns a page of the tenants that have messages waiting, or are down,
// throttled or paused, worst first.
func (p *Parsec) Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error) {
	return p.operator.Tenants(ctx, sinkName, opts)
}

// Pause stops every process from sending to a tenant or, if that is empty, to the
// whole sink, until Resume. It outlasts restarts. Meanwhile Enqueue accepts,
// PublishOrSink parks at once, and replays are refused.
func (p *Parsec) Pause(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return p.operator.SetPaused(ctx, sinkName, tenant, true)
}

// Resume ends a Pause with the same arguments. The age of waiting messages then runs from now.
func (p *Parsec) Resume(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return p.operator.SetPaused(ctx, sinkName, tenant, false)
}

// Erase removes a tenant's waiting messages, then its dead letters, and then its
// receipts. An enqueued message that is being sent is neither retried nor parked,
// and leaves no receipt. After an error, the counts say how far it got.
func (p *Parsec) Erase(ctx context.Context, opts outbox.EraseOptions) (outbox.Erased, error) {
	if err := p.mover.Finish(ctx); err != nil {
		return outbox.Erased{}, err
	}
	return p.operator.Erase(ctx, opts)
}
