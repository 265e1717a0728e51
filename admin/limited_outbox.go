package admin

import (
	"context"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

// entryBytes is about the most that a match, receipt or tenant takes without its errors and answers.
const entryBytes = 1 << 10

func attemptBytes(history []retrier.Attempt) (n int64) {
	for _, attempt := range history {
		n += int64(len(attempt.Error) + len(attempt.Answer))
	}
	return n
}

func (l *limited) Find(ctx context.Context, messageID string, sinks []string) (outbox.Found, error) {
	size := func(found *outbox.Found) (n int64) {
		for i := range found.Matches {
			m := &found.Matches[i]
			n += entryBytes + int64(len(m.Subject)+len(m.LastError)) + attemptBytes(m.History)
		}
		return n
	}
	return scan(ctx, size, func() (outbox.Found, error) { return l.Service.Find(ctx, messageID, sinks) })
}

func (l *limited) ShowWaiting(ctx context.Context, id string) (service.Shown, error) {
	size := func(s *service.Shown) int64 { return itemBytes(s.Item) }
	return read(ctx, size, func() (service.Shown, error) { return l.Service.ShowWaiting(ctx, id) })
}

func (l *limited) History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	run := scan[outbox.ReceiptPage]
	if opts.Filter.IsZero() {
		run = read[outbox.ReceiptPage]
	}
	size := func(page *outbox.ReceiptPage) (n int64) {
		for i := range page.Receipts {
			n += entryBytes + attemptBytes(page.Receipts[i].History)
		}
		return n
	}
	return run(ctx, size, func() (outbox.ReceiptPage, error) { return l.Service.History(ctx, opts) })
}

func (l *limited) Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error) {
	size := func(page *outbox.TenantPage) int64 {
		return int64(len(page.Tenants)) * (entryBytes + dlq.MaxErrorBytes)
	}
	return read(ctx, size, func() (outbox.TenantPage, error) { return l.Service.Tenants(ctx, sinkName, opts) })
}

func (l *limited) Cancel(ctx context.Context, ids, sinks []string) (outbox.Cancelled, error) {
	return read(ctx, small, func() (outbox.Cancelled, error) { return l.Service.Cancel(ctx, ids, sinks) })
}

func (l *limited) SendNow(ctx context.Context, ids, sinks []string) (outbox.SentNow, error) {
	return read(ctx, small, func() (outbox.SentNow, error) { return l.Service.SendNow(ctx, ids, sinks) })
}

func (l *limited) CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return asRun(ctx, l.runs, owner{}, func(ctx context.Context) (dlq.Summary, error) { return l.Service.CancelAll(ctx, b) })
}

func (l *limited) SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return asRun(ctx, l.runs, owner{}, func(ctx context.Context) (dlq.Summary, error) { return l.Service.SendNowAll(ctx, b) })
}

func (l *limited) Erase(ctx context.Context, opts outbox.EraseOptions) (outbox.Erased, error) {
	return asRun(ctx, l.runs, owner{}, func(ctx context.Context) (outbox.Erased, error) { return l.Service.Erase(ctx, opts) })
}
