package service

import (
	"context"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// Outbox is what an operator can ask about waiting and delivered messages. The
// methods of parsec.Parsec and parsec.Outbox give the rules. A list of sinks
// keeps a call to those, and an empty one means every sink.
type Outbox interface {
	Find(ctx context.Context, messageID string, sinks []string) (outbox.Found, error)
	// ShowWaiting is Show for the outbox alone.
	ShowWaiting(ctx context.Context, id string) (Shown, error)
	History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error)
	Deliveries(ctx context.Context, sinks []string) (outbox.Deliveries, error)
	Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error)

	Cancel(ctx context.Context, ids, sinks []string) (outbox.Cancelled, error)
	SendNow(ctx context.Context, ids, sinks []string) (outbox.SentNow, error)
	// CancelAll counts in Summary.Cancelled, and SendNowAll in Summary.SentNow. A
	// Summary's JSON leaves these out when they are zero, so a command must add its own.
	CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error)
	SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error)
	// Pause and Resume cover the whole sink if tenant is empty.
	Pause(ctx context.Context, sinkName, tenant string) (outbox.Paused, error)
	Resume(ctx context.Context, sinkName, tenant string) (outbox.Paused, error)
	Erase(ctx context.Context, opts outbox.EraseOptions) (outbox.Erased, error)
}

func (l *local) outbox() (*parsec.Outbox, error) {
	if o := l.p.Outbox(); o != nil {
		return o, nil
	}
	return nil, errcode.ConfigInvalid.Errorf("there is no outbox: with Options.DLQ, also set Outbox or OutboxURL")
}

func (l *local) Find(ctx context.Context, messageID string, sinks []string) (outbox.Found, error) {
	return l.p.Find(ctx, messageID, sinks...)
}

func (l *local) ShowWaiting(ctx context.Context, id string) (Shown, error) {
	o, err := l.outbox()
	if err != nil {
		return Shown{}, err
	}
	item, err := o.Get(ctx, id)
	if err != nil {
		return Shown{}, err
	}
	return Shown{Item: item, Lineage: []dlq.Item{}}, nil
}

func (l *local) History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	return l.p.History(ctx, opts)
}

func (l *local) Deliveries(ctx context.Context, sinks []string) (outbox.Deliveries, error) {
	return l.p.Deliveries(ctx, sinks...)
}

func (l *local) Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error) {
	return l.p.Tenants(ctx, sinkName, opts)
}

func (l *local) Cancel(ctx context.Context, ids, sinks []string) (outbox.Cancelled, error) {
	o, err := l.outbox()
	if err != nil {
		return outbox.Cancelled{}, err
	}
	return o.Cancel(ctx, ids, sinks...)
}

func (l *local) SendNow(ctx context.Context, ids, sinks []string) (outbox.SentNow, error) {
	o, err := l.outbox()
	if err != nil {
		return outbox.SentNow{}, err
	}
	return o.SendNow(ctx, ids, sinks...)
}

func (l *local) CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	o, err := l.outbox()
	if err != nil {
		return dlq.Summary{}, err
	}
	return o.CancelAll(ctx, b)
}

func (l *local) SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	o, err := l.outbox()
	if err != nil {
		return dlq.Summary{}, err
	}
	return o.SendNowAll(ctx, b)
}

func (l *local) Pause(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return l.p.Pause(ctx, sinkName, tenant)
}

func (l *local) Resume(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return l.p.Resume(ctx, sinkName, tenant)
}

func (l *local) Erase(ctx context.Context, opts outbox.EraseOptions) (outbox.Erased, error) {
	return l.p.Erase(ctx, opts)
}
