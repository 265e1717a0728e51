package operator

import (
	"cmp"
	"context"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/outbox"
)

// erasure is one call of Erase.
type erasure struct {
	*Operator
	outbox.EraseOptions
	counts outbox.Erased
}

// Erase removes all that is stored of a tenant, in the order in which a message moves.
func (o *Operator) Erase(ctx context.Context, opts outbox.EraseOptions) (_ outbox.Erased, err error) {
	if opts.Tenant == "" {
		return outbox.Erased{}, errcode.InvalidArgument.Errorf("the tenant is empty; name the one to erase")
	}
	sinks := scope(opts.Sinks)
	if err := cmp.Or(tenant.Check("tenant", opts.Tenant), sinks.check()); err != nil {
		return outbox.Erased{}, err
	}
	hasOutbox, err := o.hasOutbox(ctx)
	if err == nil && len(sinks) == 1 {
		err = o.checkKnown(ctx, sinks...)
	}
	if err != nil {
		return outbox.Erased{}, err
	}
	e := &erasure{Operator: o, EraseOptions: opts}
	steps := []func(context.Context) error{e.fromDLQ}
	if hasOutbox {
		steps = []func(context.Context) error{e.fromOutbox, e.fromDLQ, e.fromOutboxAgain, e.fromHistory}
	}
	if !opts.DryRun {
		event := dlq.AuditEvent{Action: "erase", Sink: sinks.only(), Tenant: opts.Tenant, Outcome: "started"}
		o.parked.Audit(ctx, event, nil)
		defer func() {
			event.Outcome, event.Counts = "", map[string]int64{"outbox": e.counts.Outbox, "dlq": e.counts.DLQ, "history": e.counts.History}
			o.parked.Audit(ctx, event, err)
		}()
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return e.counts, err
		}
	}
	return e.counts, nil
}

func (e *erasure) fromOutbox(ctx context.Context) error {
	if !e.DryRun {
		if err := e.engine.Erasing(ctx, e.Sinks, e.Tenant); err != nil {
			return err
		}
	}
	stats, err := e.engine.Stat(ctx)
	for _, s := range stats.Sinks {
		if err == nil && scope(e.Sinks).has(s.Name) {
			err = e.fromSink(ctx, s.Name)
		}
	}
	if e.DryRun {
		return err
	}
	return cmp.Or(err, e.engine.Heeded(context.WithoutCancel(ctx)))
}

// fromOutboxAgain removes what an async replay has moved out of the DLQ meanwhile.
func (e *erasure) fromOutboxAgain(ctx context.Context) error {
	if e.DryRun {
		return nil
	}
	return e.fromOutbox(ctx)
}

// fromSink takes the newest messages first and the holds last, so that none comes
// to the front of its key and is sent meanwhile.
func (e *erasure) fromSink(ctx context.Context, sinkName string) error {
	for _, req := range [...]outbox.ScanRequest{{Sink: sinkName, Tenant: &e.Tenant, Reverse: true}, {Sink: sinkName, Holds: true}} {
		for rows, err := range e.engine.Pages(ctx, req) {
			if err != nil {
				return err
			}
			removed, err := e.remove(ctx, sinkName, rows)
			if !req.Holds {
				e.counts.Outbox += removed
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *erasure) remove(ctx context.Context, sinkName string, rows []outbox.Row) (int64, error) {
	req := outbox.SettleRequest{Sink: sinkName}
	for i := range rows {
		if rows[i].Tenant == e.Tenant {
			req.Changes = append(req.Changes, changeOf(&rows[i], outbox.Remove))
		}
	}
	if e.DryRun {
		return int64(len(req.Changes)), nil
	}
	results, err := e.engine.Change(context.WithoutCancel(ctx), req, true)
	return countFound(results), err
}

func (e *erasure) fromDLQ(ctx context.Context) error {
	names, err := e.parkedSinks(ctx, e.Sinks)
	for i := 0; i < len(names) && err == nil; i++ {
		var n int64
		if e.DryRun {
			n, err = e.parked.Count(ctx, names[i], dlq.Filter{Tenant: e.Tenant})
		} else {
			n, err = e.parked.RemoveTenant(ctx, names[i], e.Tenant)
		}
		e.counts.DLQ += n
	}
	return err
}

// rewrite is batches of one sink that are to be stored without the tenant's receipts.
type rewrite struct {
	batches []outbox.Rewrite
	bytes   int
	dropped int64
}

// fromHistory repeats its pass until one drops nothing, since the store ignores the
// rewrite of a batch that another erase has changed meanwhile. Later passes leave out
// newer batches, or they would never end while the tenant's messages are being delivered.
func (e *erasure) fromHistory(ctx context.Context) error {
	_ = e.engine.FlushReceipts(ctx) // those that cannot be written are dropped
	dropped, newest, err := e.historyPass(ctx, 0)
	e.counts.History = dropped
	for err == nil && dropped > 0 && !e.DryRun {
		dropped, _, err = e.historyPass(ctx, newest+1)
	}
	return err
}

// historyPass drops the tenant's receipts from the batches before an id, or from all
// if that is zero. It returns their number, and the id of the newest batch that it read.
func (e *erasure) historyPass(ctx context.Context, before int64) (dropped, newest int64, _ error) {
	sinks, pending := scope(e.Sinks), map[string]*rewrite{}
	store := func(sinkName string) error {
		r := pending[sinkName]
		delete(pending, sinkName)
		if !e.DryRun {
			if _, err := e.engine.Settle(ctx, outbox.SettleRequest{Sink: sinkName, Rewrite: r.batches}); err != nil {
				return err
			}
		}
		dropped += r.dropped
		return nil
	}
	for batch, err := range e.batches(ctx, outbox.HistoryRequest{Sink: sinks.only(), Contains: history.TenantKey(e.Tenant), Before: before}) {
		if err != nil {
			return dropped, newest, err
		}
		if newest = max(newest, batch.ID); !sinks.has(batch.Sink) {
			continue
		}
		r := cmp.Or(pending[batch.Sink], &rewrite{})
		pending[batch.Sink] = r
		if r.add(batch, e.Tenant); len(r.batches) == outbox.MaxBatch || r.bytes > pageBytes {
			if err := store(batch.Sink); err != nil {
				return dropped, newest, err
			}
		}
	}
	for name := range pending {
		if err := store(name); err != nil {
			return dropped, newest, err
		}
	}
	return dropped, newest, nil
}

// add takes the tenant's receipts out of a batch. A damaged one is left with none at all.
func (r *rewrite) add(batch *outbox.Receipts, tenantName string) {
	all := history.Decode(batch)
	r.dropped += int64(len(all))
	var others history.Batch
	for _, receipt := range slices.DeleteFunc(all, func(r outbox.Receipt) bool { return r.Tenant == tenantName }) {
		others.Add(&receipt)
		r.dropped--
	}
	kept := outbox.Rewrite{ID: batch.ID, Was: batch.Keys}
	if encoded := others.Receipts(); encoded != nil {
		kept.Keys, kept.Data = encoded.Keys, encoded.Data
	}
	r.batches, r.bytes = append(r.batches, kept), r.bytes+len(kept.Was)+others.Bytes()
}
