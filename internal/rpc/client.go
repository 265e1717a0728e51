package rpc

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	pb "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
	"github.com/parsec/parsec/sink"
)

// Client is a service.Service on a server.
type Client struct {
	client        parsecv1connect.ParsecServiceClient
	backups       parsecv1connect.BackupServiceClient
	transport     *http.Transport
	authorization string
}

func request[T any](r *Client, in *T) *connect.Request[T] {
	req := connect.NewRequest(in)
	req.Header().Set("Authorization", r.authorization)
	return req
}

// readWithin bounds a read that scans nothing, so that a stalled server cannot hang its caller.
const readWithin = time.Minute

// read makes a unary call that changes nothing.
func read[In, Out any, P message[Out]](ctx context.Context, r *Client, scans bool,
	method func(context.Context, *connect.Request[In]) (*connect.Response[Out], error), in *In,
) (P, error) {
	if !scans {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, readWithin)
		defer cancel()
	}
	return received[Out, P](method(ctx, request(r, in)))
}

// Status implements service.Service.
func (r *Client) Status(ctx context.Context) (service.Status, error) {
	s, err := convert[service.Status](read(ctx, r, false, r.client.Status, &pb.StatusRequest{}))
	// Protobuf does not tell empty from nil, and JSON does.
	s.Sinks, s.Warnings = append([]parsec.SinkStatus{}, s.Sinks...), append([]string{}, s.Warnings...)
	s.Reporters = service.CompleteReports(s.Reporters)
	return s, err
}

// Limits implements service.Service.
func (r *Client) Limits(ctx context.Context) (service.Limits, error) {
	w, err := read(ctx, r, false, r.client.Limits, &pb.LimitsRequest{})
	return service.Limits{MaxBodyBytes: int(w.MaxBodyBytes), MaxLineBytes: int(w.MaxLineBytes)}, err
}

// Publish implements service.Service.
func (r *Client) Publish(ctx context.Context, to service.Target, m sink.Message) (service.Published, error) {
	method := r.client.Publish
	if to.Async {
		method = r.client.Enqueue
	}
	in := messageToWire(m)
	in.Sink, in.SendAt = to.Sink, sendTimeToWire(to.SendTime(0))
	w, err := change(ctx, r, method, in)
	return publishedFromWire(w), err
}

// requestBytes is the size past which a batch is split. It keeps a request
// within a server's smallest limit, and within maxValues.
const requestBytes = 4 * maxValues

// PublishBatch implements service.Service.
func (r *Client) PublishBatch(ctx context.Context, to service.Target, messages []sink.Message) ([]service.Published, error) {
	if err := service.CheckBatch(len(messages)); err != nil {
		return nil, err
	}
	results := make([]service.Published, 0, len(messages))
	var failure error // of an earlier part, which no enqueued message may overtake
	for _, part := range splitBatch(to, messages) {
		w, err := &pb.PublishBatchResponse{}, cmp.Or(failure, service.ErrNotSent)
		if ctx.Err() == nil && failure == nil {
			w, err = change(ctx, r, r.client.PublishBatch, &pb.PublishBatchRequest{Sink: to.Sink, Async: to.Async, Messages: part})
		}
		if err == nil && len(w.Results) != len(part) {
			err = errcode.Unavailable.Errorf("the server gave %d results for %d messages", len(w.Results), len(part))
		}
		oversized := len(part) == 1 && errors.Is(err, errcode.InvalidArgument)
		if err != nil && len(results) == 0 && !oversized && ctx.Err() == nil {
			return nil, err
		}
		if to.Async && !oversized {
			failure = err
		}
		for i := range part {
			if err != nil {
				results = append(results, service.Published{Err: err})
			} else {
				results = append(results, publishedFromWire(w.Results[i]))
			}
		}
	}
	return results, nil
}

// splitBatch returns at least one part. A large message has one to itself.
func splitBatch(to service.Target, messages []sink.Message) (parts [][]*pb.PublishRequest) {
	var part []*pb.PublishRequest
	total := 0
	for i, m := range messages {
		w := messageToWire(m)
		w.SendAt = sendTimeToWire(to.SendTime(i))
		size := proto.Size(w)
		if len(part) > 0 && total+size > requestBytes {
			parts, part, total = append(parts, part), nil, 0
		}
		part, total = append(part, w), total+size
	}
	return append(parts, part)
}

// List implements service.Service.
func (r *Client) List(ctx context.Context, from service.Selection, limit int, cursor string) (dlq.Page, error) {
	in := &pb.DlqListRequest{Sink: from.Sink, Filter: filterToWire(from.Filter), Outbox: from.Outbox, Limit: int64(limit), Cursor: cursor}
	w, err := read(ctx, r, !from.Filter.IsZero(), r.client.DlqList, in)
	if err != nil {
		return dlq.Page{}, err
	}
	items, err := itemsFromWire(w.Items)
	return dlq.Page{Items: items, NextCursor: w.NextCursor}, err
}

// Count implements service.Service.
func (r *Client) Count(ctx context.Context, from service.Selection) (int64, error) {
	w, err := read(ctx, r, !from.Filter.IsZero(), r.client.DlqCount, selectionToWire(from))
	return w.Count, err
}

// Causes implements service.Service.
func (r *Client) Causes(ctx context.Context, from service.Selection) (dlq.Causes, error) {
	c, err := convert[dlq.Causes](read(ctx, r, true, r.client.DlqCauses, selectionToWire(from)))
	c.Causes = append([]dlq.Cause{}, c.Causes...)
	return c, err
}

// Show implements service.Service.
func (r *Client) Show(ctx context.Context, id string) (service.Shown, error) {
	return r.show(ctx, &pb.DlqShowRequest{Id: id})
}

func (r *Client) show(ctx context.Context, in *pb.DlqShowRequest) (service.Shown, error) {
	w, err := read(ctx, r, false, r.client.DlqShow, in)
	if err != nil {
		return service.Shown{}, err
	}
	item, err := itemFromWire(w.Item)
	lineage, lineageErr := itemsFromWire(w.Lineage)
	return service.Shown{Item: item, Lineage: lineage}, cmp.Or(err, lineageErr)
}

// Replay implements service.Service.
func (r *Client) Replay(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return convert[dlq.Replayed](change(ctx, r, r.client.DlqReplay, &pb.DlqReplayRequest{Id: id, Edit: editToWire(edit)}))
}

// ReplayAsync implements service.Service.
func (r *Client) ReplayAsync(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return convert[dlq.Replayed](change(ctx, r, r.client.DlqReplay, &pb.DlqReplayRequest{Id: id, Edit: editToWire(edit), Async: true}))
}

// Discard implements service.Service.
func (r *Client) Discard(ctx context.Context, id string, lineage bool) (dlq.Discarded, error) {
	return convert[dlq.Discarded](change(ctx, r, r.client.DlqDiscard, &pb.DlqDiscardRequest{Id: id, Lineage: lineage}))
}

// ReplayAll implements service.Service.
func (r *Client) ReplayAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return r.bulk(ctx, b, r.client.DlqReplayAllStream)
}

// DiscardAll implements service.Service.
func (r *Client) DiscardAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return r.bulk(ctx, b, r.client.DlqDiscardAllStream)
}

// bulk returns the latest summary that it got, even beside an error.
func (r *Client) bulk(ctx context.Context, b dlq.Bulk,
	method func(context.Context, *connect.Request[pb.BulkRequest]) (*connect.ServerStreamForClient[pb.BulkProgress], error),
) (summary dlq.Summary, _ error) {
	c, err := r.begin(ctx)
	if err != nil {
		return dlq.Summary{Stopped: dlq.StopInterrupted}, nil // as the library does
	}
	defer c.end()
	req := connect.NewRequest(bulkToWire(b))
	c.sign(req.Header())
	stream, err := method(c.ctx, req)
	if err != nil {
		return summary, c.explain(callerError(err))
	}
	defer stream.Close()
	for stream.Receive() {
		if summary, err = convert[dlq.Summary](stream.Msg().Summary, nil); err != nil {
			return summary, err
		}
		if b.Progress != nil && !stream.Msg().Final {
			b.Progress(summary)
		}
	}
	return summary, c.explain(callerError(stream.Err()))
}
