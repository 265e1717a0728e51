package rpc

import (
	"context"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
	pb "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/retrier"
)

// Protobuf does not tell an empty list from none, and JSON does. So the methods
// here make each list that the library never leaves nil.

// Find implements service.Service.
func (r *Client) Find(ctx context.Context, messageID string, sinks []string) (outbox.Found, error) {
	found, err := convert[outbox.Found](read(ctx, r, true, r.client.Find, &pb.FindRequest{MessageId: messageID, Sinks: sinks}))
	if err != nil {
		return outbox.Found{}, err
	}
	found.Matches = append([]outbox.Match{}, found.Matches...)
	for i, m := range found.Matches {
		found.Matches[i].History = append([]retrier.Attempt{}, m.History...)
	}
	return found, nil
}

// ShowWaiting implements service.Service.
func (r *Client) ShowWaiting(ctx context.Context, id string) (service.Shown, error) {
	return r.show(ctx, &pb.DlqShowRequest{Id: id, Outbox: true})
}

// History implements service.Service.
func (r *Client) History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	in := &pb.HistoryRequest{Sinks: opts.Sinks, Filter: filterToWire(opts.Filter), Limit: int64(opts.Limit), Cursor: opts.Cursor}
	page, err := convert[outbox.ReceiptPage](read(ctx, r, true, r.client.History, in))
	if err != nil {
		return outbox.ReceiptPage{}, err
	}
	page.Receipts = append([]outbox.Receipt{}, page.Receipts...)
	for i, receipt := range page.Receipts {
		page.Receipts[i].History = append([]retrier.Attempt{}, receipt.History...)
	}
	return page, nil
}

// Deliveries implements service.Service.
func (r *Client) Deliveries(ctx context.Context, sinks []string) (outbox.Deliveries, error) {
	d, err := convert[outbox.Deliveries](read(ctx, r, true, r.client.Deliveries, &pb.DeliveriesRequest{Sinks: sinks}))
	if err == nil && d.Sinks == nil {
		d.Sinks = map[string]outbox.DeliveryDay{}
	}
	return d, err
}

// Tenants implements service.Service.
func (r *Client) Tenants(ctx context.Context, sinkName string, opts outbox.TenantOptions) (outbox.TenantPage, error) {
	in := &pb.TenantsRequest{Sink: sinkName, Tenant: optional(opts.Tenant), Limit: int64(opts.Limit), Cursor: opts.Cursor}
	page, err := convert[outbox.TenantPage](read(ctx, r, false, r.client.Tenants, in))
	if err == nil {
		page.Tenants = append([]outbox.Tenant{}, page.Tenants...)
	}
	return page, err
}

// Cancel implements service.Service.
func (r *Client) Cancel(ctx context.Context, ids, sinks []string) (outbox.Cancelled, error) {
	return convert[outbox.Cancelled](change(ctx, r, r.client.Cancel, &pb.IdsRequest{Ids: ids, Sinks: sinks}))
}

// SendNow implements service.Service.
func (r *Client) SendNow(ctx context.Context, ids, sinks []string) (outbox.SentNow, error) {
	return convert[outbox.SentNow](change(ctx, r, r.client.SendNow, &pb.IdsRequest{Ids: ids, Sinks: sinks}))
}

// CancelAll implements service.Service.
func (r *Client) CancelAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return r.bulk(ctx, b, r.client.CancelAllStream)
}

// SendNowAll implements service.Service.
func (r *Client) SendNowAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return r.bulk(ctx, b, r.client.SendNowAllStream)
}

// Pause implements service.Service.
func (r *Client) Pause(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return convert[outbox.Paused](change(ctx, r, r.client.Pause, &pb.PauseRequest{Sink: sinkName, Tenant: optional(tenant)}))
}

// Resume implements service.Service.
func (r *Client) Resume(ctx context.Context, sinkName, tenant string) (outbox.Paused, error) {
	return convert[outbox.Paused](change(ctx, r, r.client.Resume, &pb.PauseRequest{Sink: sinkName, Tenant: optional(tenant)}))
}

// Erase implements service.Service.
func (r *Client) Erase(ctx context.Context, opts outbox.EraseOptions) (outbox.Erased, error) {
	return convert[outbox.Erased](change(ctx, r, r.client.Erase, &pb.EraseRequest{Tenant: opts.Tenant, Sinks: opts.Sinks, DryRun: opts.DryRun}))
}
