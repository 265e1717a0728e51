package operator

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/charlievieth/strcase"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

// batches yields batches of receipts, newest first. One batch may fill a page, so
// it asks for few at first. An error ends them.
func (o *Operator) batches(ctx context.Context, req outbox.HistoryRequest) iter.Seq2[*outbox.Receipts, error] {
	return func(yield func(*outbox.Receipts, error) bool) {
		for req.Limit = 2; ; {
			batches, more, err := o.engine.ReadHistory(ctx, req)
			if err != nil {
				yield(nil, err)
				return
			}
			size := 0
			for i := range batches {
				if req.Before, size = batches[i].ID, size+len(batches[i].Data); !yield(&batches[i], nil) {
					return
				}
			}
			if !more || len(batches) == 0 {
				return
			}
			if size < pageBytes/4 {
				req.Limit = min(4*req.Limit, outbox.MaxBatch)
			}
		}
	}
}

// History returns a page of receipts.
func (o *Operator) History(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	if err := cmp.Or(scope(opts.Sinks).check(), checkReceiptFilter(&opts.Filter)); err != nil {
		return outbox.ReceiptPage{}, err
	}
	page, err := o.receipts(ctx, opts)
	if err == nil && len(page.Receipts) == 0 && len(opts.Sinks) == 1 {
		err = o.checkKnown(ctx, opts.Sinks...)
	}
	return page, err
}

func checkReceiptFilter(f *dlq.Filter) error {
	switch err := f.Normalize(); {
	case err != nil:
		return err
	case f.Reason != "" || f.Recipient != "" || f.Cause != "":
		return errcode.InvalidArgument.Errorf("a receipt has no reason, recipient or cause; filter by tenant, message id, time, state, error or search")
	case f.State != "" && f.State != dlq.StateDelivered && f.State != dlq.StateCancelled:
		return errcode.InvalidArgument.Errorf("no receipt is %s; the states in the history are delivered and cancelled", f.State)
	}
	return nil
}

// receipts takes a valid filter. Its cursor is the id of a batch, and the place in
// it of the next receipt, in the form of an item's id.
func (o *Operator) receipts(ctx context.Context, opts outbox.ReceiptOptions) (outbox.ReceiptPage, error) {
	limit, err := pageSize(opts.Limit)
	if err != nil {
		return outbox.ReceiptPage{}, err
	}
	f, sinks := &opts.Filter, scope(opts.Sinks)
	req := outbox.HistoryRequest{Sink: sinks.only()}
	if f.MessageID != "" {
		req.Contains, f.MessageID = history.IDKey(f.MessageID), record.Cut(f.MessageID, history.MaxIDBytes)
	} else if f.Tenant != "" {
		req.Contains = history.TenantKey(f.Tenant)
	}
	var from dlq.ID
	if opts.Cursor != "" {
		if from, err = dlq.ParseID(opts.Cursor); err != nil || !isBatchID(from.MS) {
			return outbox.ReceiptPage{}, errCursor(opts.Cursor)
		}
		req.Before = from.MS + 1
	}
	_ = o.engine.FlushReceipts(ctx) // a store that takes no writes can still be read
	stats, err := o.engine.Stat(ctx)
	if err != nil {
		return outbox.ReceiptPage{}, err
	}
	page := outbox.ReceiptPage{Receipts: []outbox.Receipt{}, HistorySince: stats.HistorySince.Time()}
	for batch, err := range o.batches(ctx, req) {
		if err != nil {
			return outbox.ReceiptPage{}, err
		}
		if !sinks.has(batch.Sink) || batch.At < outbox.TimeOf(f.Since) {
			continue
		}
		for i, r := range slices.Backward(history.Decode(batch)) {
			if batch.ID == from.MS && int64(i) > from.N || !matches(f, &r) {
				continue
			}
			if len(page.Receipts) == limit {
				page.NextCursor = dlq.ID{MS: batch.ID, N: int64(i)}.String()
				return page, nil
			}
			if r.History == nil {
				r.History = []retrier.Attempt{}
			}
			page.Receipts = append(page.Receipts, r)
		}
	}
	return page, nil
}

func isBatchID(n int64) bool { return n > 0 && n+1 > 0 }

func stateOf(r *outbox.Receipt) dlq.State {
	if r.Cancelled {
		return dlq.StateCancelled
	}
	return dlq.StateDelivered
}

func matches(f *dlq.Filter, r *outbox.Receipt) bool {
	failedWith := func(a retrier.Attempt) bool { return strcase.Contains(a.Error, f.Error) }
	in := func(field string) bool { return strcase.Contains(field, f.Search) }
	said := func(a retrier.Attempt) bool { return in(a.Error) || in(a.Answer) }
	return (f.MessageID == "" || r.MessageID == f.MessageID) &&
		(f.Tenant == "" || r.Tenant == f.Tenant) &&
		(f.State == "" || stateOf(r) == f.State) &&
		(f.Since.IsZero() || !r.At.Before(f.Since)) &&
		(f.Until.IsZero() || r.At.Before(f.Until)) &&
		(f.Error == "" || slices.ContainsFunc(r.History, failedWith)) &&
		(f.Search == "" || in(r.MessageID) || in(r.Tenant) || slices.ContainsFunc(r.History, said))
}
