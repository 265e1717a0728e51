package admin

import (
	"context"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

func (s scoped) Find(ctx context.Context, messageID string, sinks []string) (outbox.Found, error) {
	return amongSinks(ctx, sinks, func(sinks []string) (outbox.Found, error) { return s.next.Find(ctx, messageID, sinks) })
}

func (s scoped) ShowWaiting(ctx context.Context, id string) (service.Shown, error) {
	return ownItem(ctx, id, s.next.ShowWaiting)
}

func (s scoped) History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	return amongSinks(ctx, opts.Sinks, func(sinks []string) (outbox.ReceiptPage, error) {
		opts.Sinks = sinks
		return s.next.History(ctx, opts)
	})
}

func (s scoped) Deliveries(ctx context.Context, sinks []string) (outbox.Deliveries, error) {
	return amongSinks(ctx, sinks, func(sinks []string) (outbox.Deliveries, error) { return s.next.Deliveries(ctx, sinks) })
}

func (s scoped) Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error) {
	return inSink(ctx, sinkName, func() (outbox.TenantPage, error) { return s.next.Tenants(ctx, sinkName, opts) })
}

func (s scoped) Cancel(ctx context.Context, ids, sinks []string) (outbox.Cancelled, error) {
	return amongSinks(ctx, sinks, func(sinks []string) (outbox.Cancelled, error) { return s.next.Cancel(ctx, ids, sinks) })
}

func (s scoped) SendNow(ctx context.Context, ids, sinks []string) (outbox.SentNow, error) {
	return amongSinks(ctx, sinks, func(sinks []string) (outbox.SentNow, error) { return s.next.SendNow(ctx, ids, sinks) })
}

func (s scoped) CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return inSink(ctx, b.Sink, func() (dlq.Summary, error) { return s.next.CancelAll(ctx, b) })
}

func (s scoped) SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return inSink(ctx, b.Sink, func() (dlq.Summary, error) { return s.next.SendNowAll(ctx, b) })
}

func (s scoped) Pause(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return inSink(ctx, sinkName, func() (outbox.Paused, error) { return s.next.Pause(ctx, sinkName, tenant) })
}

func (s scoped) Resume(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return inSink(ctx, sinkName, func() (outbox.Paused, error) { return s.next.Resume(ctx, sinkName, tenant) })
}

func (s scoped) Erase(ctx context.Context, opts outbox.EraseOptions) (outbox.Erased, error) {
	return amongSinks(ctx, opts.Sinks, func(sinks []string) (outbox.Erased, error) {
		opts.Sinks = sinks
		return s.next.Erase(ctx, opts)
	})
}
