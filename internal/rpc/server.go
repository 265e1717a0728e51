package rpc

import (
	"context"
	"time"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	pb "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
	"github.com/parsec/parsec/sink"
)

// Serve returns the RPC methods of s. Checking tokens and limits is the caller's job.
func Serve(s service.Service) parsecv1connect.ParsecServiceHandler { return &server{s: s} }

type server struct {
	s     service.Service
	calls calls
}

// replyAs answers with the message that has the same JSON as result.
func replyAs[T any, P message[T], From any](result From, err error) (*connect.Response[T], error) {
	w, err := convert[T](result, err)
	return reply(P(&w), err)
}

func (s *server) Status(ctx context.Context, _ *connect.Request[pb.StatusRequest]) (*connect.Response[pb.StatusResponse], error) {
	return replyAs[pb.StatusResponse](s.s.Status(ctx))
}

func (s *server) Limits(ctx context.Context, _ *connect.Request[pb.LimitsRequest]) (*connect.Response[pb.LimitsResponse], error) {
	l, err := s.s.Limits(ctx)
	return reply(&pb.LimitsResponse{MaxBodyBytes: int64(l.MaxBodyBytes), MaxLineBytes: int64(l.MaxLineBytes)}, err)
}

func (s *server) Publish(ctx context.Context, r *connect.Request[pb.PublishRequest]) (*connect.Response[pb.Published], error) {
	return s.publish(ctx, r, service.Target{Sink: r.Msg.Sink})
}

func (s *server) Enqueue(ctx context.Context, r *connect.Request[pb.PublishRequest]) (*connect.Response[pb.Published], error) {
	return s.publish(ctx, r, service.Target{Sink: r.Msg.Sink, Async: true})
}

func (s *server) publish(ctx context.Context, r *connect.Request[pb.PublishRequest], to service.Target) (*connect.Response[pb.Published], error) {
	m, sendAt, err := requestFromWire(r.Msg)
	if err != nil {
		return nil, Error(err)
	}
	to.SendAt = []time.Time{sendAt}
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	result, err := s.s.Publish(ctx, to, m)
	return reply(publishedToWire(result), err)
}

func (s *server) PublishBatch(ctx context.Context, r *connect.Request[pb.PublishBatchRequest]) (*connect.Response[pb.PublishBatchResponse], error) {
	messages := make([]sink.Message, len(r.Msg.Messages))
	to := service.Target{Sink: r.Msg.Sink, Async: r.Msg.Async, SendAt: make([]time.Time, len(messages))}
	for i, w := range r.Msg.Messages {
		var err error
		if messages[i], to.SendAt[i], err = requestFromWire(w); err != nil {
			return nil, Error(errcode.InvalidArgument.Errorf("message %d: %w", i+1, err))
		}
		if w.Sink != "" && w.Sink != r.Msg.Sink {
			return nil, Error(errcode.InvalidArgument.Errorf("message %d is for sink %.140q, and the batch for %.140q", i+1, w.Sink, r.Msg.Sink))
		}
	}
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	results, err := s.s.PublishBatch(ctx, to, messages)
	w := &pb.PublishBatchResponse{Results: make([]*pb.Published, len(results))}
	for i, result := range results {
		w.Results[i] = publishedToWire(result)
	}
	return reply(w, err)
}

func (s *server) DlqList(ctx context.Context, r *connect.Request[pb.DlqListRequest]) (*connect.Response[pb.DlqListResponse], error) {
	f, err := filterFromWire(r.Msg.Filter)
	if err != nil {
		return nil, Error(err)
	}
	page, err := s.s.List(ctx, service.Selection{Sink: r.Msg.Sink, Filter: f, Outbox: r.Msg.Outbox}, int(r.Msg.Limit), r.Msg.Cursor)
	if err != nil {
		return nil, Error(err)
	}
	return connect.NewResponse(&pb.DlqListResponse{Sink: r.Msg.Sink, Items: itemsToWire(page.Items), NextCursor: page.NextCursor}), nil
}

func (s *server) DlqCount(ctx context.Context, r *connect.Request[pb.Selection]) (*connect.Response[pb.DlqCountResponse], error) {
	from, err := SelectionFromWire(r.Msg)
	if err != nil {
		return nil, Error(err)
	}
	count, err := s.s.Count(ctx, from)
	if err != nil {
		return nil, Error(err)
	}
	return connect.NewResponse(&pb.DlqCountResponse{Sink: from.Sink, Count: count}), nil
}

func (s *server) DlqCauses(ctx context.Context, r *connect.Request[pb.Selection]) (*connect.Response[pb.DlqCausesResponse], error) {
	from, err := SelectionFromWire(r.Msg)
	if err != nil {
		return nil, Error(err)
	}
	return replyAs[pb.DlqCausesResponse](s.s.Causes(ctx, from))
}

func (s *server) DlqShow(ctx context.Context, r *connect.Request[pb.DlqShowRequest]) (*connect.Response[pb.DlqShowResponse], error) {
	show := s.s.Show
	if r.Msg.Outbox {
		show = s.s.ShowWaiting
	}
	shown, err := show(ctx, r.Msg.Id)
	if err != nil {
		return nil, Error(err)
	}
	return connect.NewResponse(&pb.DlqShowResponse{Item: itemToWire(&shown.Item), Lineage: itemsToWire(shown.Lineage)}), nil
}

func (s *server) DlqReplay(ctx context.Context, r *connect.Request[pb.DlqReplayRequest]) (*connect.Response[pb.DlqReplayResponse], error) {
	edit, err := editFromWire(r.Msg.Edit)
	if err != nil {
		return nil, Error(err)
	}
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	if r.Msg.Async {
		return replyAs[pb.DlqReplayResponse](s.s.ReplayAsync(ctx, r.Msg.Id, edit))
	}
	return replyAs[pb.DlqReplayResponse](s.s.Replay(ctx, r.Msg.Id, edit))
}

func (s *server) DlqDiscard(ctx context.Context, r *connect.Request[pb.DlqDiscardRequest]) (*connect.Response[pb.DlqDiscardResponse], error) {
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	d, err := s.s.Discard(ctx, r.Msg.Id, r.Msg.Lineage)
	return reply(&pb.DlqDiscardResponse{Id: d.ID, Discarded: int32(d.Discarded), Remaining: append([]string{}, d.Remaining...)}, err)
}

func (s *server) DlqReplayAll(ctx context.Context, r *connect.Request[pb.BulkRequest]) (*connect.Response[pb.Summary], error) {
	return replyAs[pb.Summary](s.bulk(ctx, r, s.s.ReplayAll, nil))
}

func (s *server) DlqDiscardAll(ctx context.Context, r *connect.Request[pb.BulkRequest]) (*connect.Response[pb.Summary], error) {
	return replyAs[pb.Summary](s.bulk(ctx, r, s.s.DiscardAll, nil))
}

func (s *server) DlqReplayAllStream(ctx context.Context, r *connect.Request[pb.BulkRequest], out *connect.ServerStream[pb.BulkProgress]) error {
	return s.bulkStream(ctx, r, s.s.ReplayAll, out)
}

func (s *server) DlqDiscardAllStream(ctx context.Context, r *connect.Request[pb.BulkRequest], out *connect.ServerStream[pb.BulkProgress]) error {
	return s.bulkStream(ctx, r, s.s.DiscardAll, out)
}

type bulkAction func(context.Context, dlq.Bulk) (dlq.Summary, error)

func (s *server) bulk(ctx context.Context, r *connect.Request[pb.BulkRequest], act bulkAction, progress func(dlq.Summary)) (dlq.Summary, error) {
	b, err := bulkFromWire(r.Msg)
	if err != nil {
		return dlq.Summary{}, err
	}
	ctx, done := s.calls.track(ctx, r.Header())
	defer done()
	b.Progress = progress
	return act(ctx, b)
}

func (s *server) bulkStream(ctx context.Context, r *connect.Request[pb.BulkRequest], act bulkAction, out *connect.ServerStream[pb.BulkProgress]) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	send := func(summary dlq.Summary, final bool) {
		w, err := convert[*pb.Summary](summary, nil)
		if err != nil || out.Send(&pb.BulkProgress{Summary: w, Final: final}) != nil {
			stop()
		}
	}
	summary, err := s.bulk(ctx, r, act, func(summary dlq.Summary) { send(summary, false) })
	send(summary, true)
	if err != nil {
		return Error(err)
	}
	return nil
}

func (s *server) Interrupt(_ context.Context, r *connect.Request[pb.InterruptRequest]) (*connect.Response[pb.InterruptResponse], error) {
	return connect.NewResponse(&pb.InterruptResponse{Found: s.calls.interrupt(r.Msg.CallId)}), nil
}
