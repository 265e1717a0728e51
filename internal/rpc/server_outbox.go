package rpc

import (
	"context"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/outbox"
	pb "github.com/parsec/parsec/proto/parsec/v1"
)

func (s *server) Find(ctx context.Context, r *connect.Request[pb.FindRequest]) (*connect.Response[pb.FindResponse], error) {
	return replyAs[pb.FindResponse](s.s.Find(ctx, r.Msg.MessageId, r.Msg.Sinks))
}

func (s *server) History(ctx context.Context, r *connect.Request[pb.HistoryRequest]) (*connect.Response[pb.HistoryResponse], error) {
	f, err := filterFromWire(r.Msg.Filter)
	if err != nil {
		return nil, Error(err)
	}
	return replyAs[pb.HistoryResponse](s.s.History(ctx, outbox.ReceiptOptions{Sinks: r.Msg.Sinks, Filter: f, Limit: int(r.Msg.Limit), Cursor: r.Msg.Cursor}))
}

func (s *server) Deliveries(ctx context.Context, r *connect.Request[pb.DeliveriesRequest]) (*connect.Response[pb.DeliveriesResponse], error) {
	d, err := s.s.Deliveries(ctx, r.Msg.Sinks)
	if err != nil {
		return nil, Error(err)
	}
	return replyAs[pb.DeliveriesResponse](d, nil)
}

func (s *server) Tenants(ctx context.Context, r *connect.Request[pb.TenantsRequest]) (*connect.Response[pb.TenantsResponse], error) {
	if err := refuseEmpty(r.Msg); err != nil {
		return nil, Error(err)
	}
	opts := outbox.TenantOptions{Tenant: r.Msg.GetTenant(), Limit: int(r.Msg.Limit), Cursor: r.Msg.Cursor}
	return replyAs[pb.TenantsResponse](s.s.Tenants(ctx, r.Msg.Sink, opts))
}

func (s *server) Cancel(ctx context.Context, r *connect.Request[pb.IdsRequest]) (*connect.Response[pb.CancelResponse], error) {
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	c, err := s.s.Cancel(ctx, r.Msg.Ids, r.Msg.Sinks)
	return reply(&pb.CancelResponse{Cancelled: c.Cancelled, NotFound: append([]string{}, c.NotFound...)}, err)
}

func (s *server) SendNow(ctx context.Context, r *connect.Request[pb.IdsRequest]) (*connect.Response[pb.SendNowResponse], error) {
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	n, err := s.s.SendNow(ctx, r.Msg.Ids, r.Msg.Sinks)
	return reply(&pb.SendNowResponse{SentNow: n.SentNow, Skipped: n.Skipped, NotFound: append([]string{}, n.NotFound...)}, err)
}

func (s *server) CancelAll(ctx context.Context, r *connect.Request[pb.BulkRequest]) (*connect.Response[pb.Summary], error) {
	return replyAs[pb.Summary](s.bulk(ctx, r, s.s.CancelAll, nil))
}

func (s *server) SendNowAll(ctx context.Context, r *connect.Request[pb.BulkRequest]) (*connect.Response[pb.Summary], error) {
	return replyAs[pb.Summary](s.bulk(ctx, r, s.s.SendNowAll, nil))
}

func (s *server) CancelAllStream(ctx context.Context, r *connect.Request[pb.BulkRequest], out *connect.ServerStream[pb.BulkProgress]) error {
	return s.bulkStream(ctx, r, s.s.CancelAll, out)
}

func (s *server) SendNowAllStream(ctx context.Context, r *connect.Request[pb.BulkRequest], out *connect.ServerStream[pb.BulkProgress]) error {
	return s.bulkStream(ctx, r, s.s.SendNowAll, out)
}

func (s *server) Pause(ctx context.Context, r *connect.Request[pb.PauseRequest]) (*connect.Response[pb.PauseResponse], error) {
	return s.setPaused(ctx, r, s.s.Pause)
}

func (s *server) Resume(ctx context.Context, r *connect.Request[pb.PauseRequest]) (*connect.Response[pb.PauseResponse], error) {
	return s.setPaused(ctx, r, s.s.Resume)
}

func (s *server) setPaused(ctx context.Context, r *connect.Request[pb.PauseRequest],
	set func(ctx context.Context, sinkName, tenant string) (outbox.Paused, error),
) (*connect.Response[pb.PauseResponse], error) {
	if err := refuseEmpty(r.Msg); err != nil {
		return nil, Error(err)
	}
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	return replyAs[pb.PauseResponse](set(ctx, r.Msg.Sink, r.Msg.GetTenant()))
}

func (s *server) Erase(ctx context.Context, r *connect.Request[pb.EraseRequest]) (*connect.Response[pb.EraseResponse], error) {
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	return replyAs[pb.EraseResponse](s.s.Erase(ctx, outbox.EraseOptions{Tenant: r.Msg.Tenant, Sinks: r.Msg.Sinks, DryRun: r.Msg.DryRun}))
}
