package operator

import (
	"context"
	"iter"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/outbox"
)

// pageBytes bounds the data in one read of the outbox, unless one row is larger.
const pageBytes = 4 << 20

// messages yields the rows of req's range that are not holds, with their Data.
func (o *Operator) messages(ctx context.Context, req outbox.ScanRequest) iter.Seq2[*outbox.Row, error] {
	req.MaxBytes = pageBytes
	return func(yield func(*outbox.Row, error) bool) {
		for rows, err := range o.engine.Pages(ctx, req) {
			if err != nil {
				yield(nil, err)
			}
			for i := range rows {
				if rows[i].Rank != outbox.Hold && !yield(&rows[i], nil) {
					return
				}
			}
		}
	}
}

// idOf returns a row's item id. Only its Seq orders it.
func idOf(row *outbox.Row) dlq.ID { return dlq.ID{MS: int64(row.Accepted) / 1000, N: row.Seq} }

// describer says what state rows are in, as of when it was made. It is not safe for concurrent use.
type describer struct {
	o       *Operator
	now     outbox.Time
	sending map[int64]bool
	states  map[string]*delivery.SinkState
	// holds has, for each sink with a held row so far, the dead letter that holds each key.
	holds map[string]map[orderKey]string
}

type orderKey struct{ tenant, key string }

func (o *Operator) newDescriber() *describer {
	return &describer{
		o: o, now: o.engine.Now(), sending: o.engine.Sending(),
		states: map[string]*delivery.SinkState{}, holds: map[string]map[orderKey]string{},
	}
}

func (d *describer) sink(name string) *delivery.SinkState {
	if d.states[name] == nil {
		d.states[name] = new(d.o.engine.State(name))
	}
	return d.states[name]
}

func (d *describer) state(row *outbox.Row, p *delivery.Progress) dlq.State {
	switch sink := d.sink(row.Sink); {
	case d.sending[row.Seq]:
		return dlq.StateSending
	case row.Held:
		return dlq.StateHeld
	case sink.Paused || sink.PausedTenants[row.Tenant]:
		return dlq.StatePaused
	case row.Due > d.now && len(p.History) == 0 && p.Attempts == 0 && p.Reason == "":
		return dlq.StateScheduled
	}
	return dlq.StateWaiting
}

// readHolds must come before the item of a row that may be held.
func (d *describer) readHolds(ctx context.Context, row *outbox.Row) error {
	if !row.Held || d.holds[row.Sink] != nil {
		return nil
	}
	holds := map[orderKey]string{}
	for rows, err := range d.o.engine.Pages(ctx, outbox.ScanRequest{Sink: row.Sink, Holds: true, Reverse: true}) {
		if err != nil {
			return err
		}
		for i := range rows {
			holds[orderKey{rows[i].Tenant, rows[i].OrderKey}] = d.o.engine.HeldBy(ctx, &rows[i])
		}
	}
	d.holds[row.Sink] = holds
	return nil
}

// item returns a row as an item, credentials and all.
func (d *describer) item(row *outbox.Row, p *delivery.Progress) dlq.Item {
	item := delivery.ItemOf(row, p)
	switch item.ID, item.State = idOf(row).String(), d.state(row, p); item.State {
	case dlq.StateSending:
	case dlq.StateHeld:
		item.HeldBy = d.holds[row.Sink][orderKey{row.Tenant, row.OrderKey}]
	default:
		item.NextAttemptAt = max(row.Accepted, row.Due, nextTry(d.sink(row.Sink).Trouble(row.Tenant))).Time()
	}
	return item
}

// nextTry returns when a receiver in trouble is next tried, or zero.
func nextTry(t delivery.Trouble) outbox.Time {
	if t.Down {
		return max(t.Until, t.NextProbe)
	}
	return t.Until
}

// items yields the messages of req's range, with their credentials masked.
func (o *Operator) items(ctx context.Context, req outbox.ScanRequest) iter.Seq2[dlq.Item, error] {
	return func(yield func(dlq.Item, error) bool) {
		d := o.newDescriber()
		for row, err := range o.messages(ctx, req) {
			if err == nil {
				err = d.readHolds(ctx, row)
			}
			if err != nil {
				yield(dlq.Item{}, err)
				return
			}
			item := d.item(row, new(delivery.ProgressOf(row)))
			if item.Mask(); !yield(item, nil) {
				return
			}
		}
	}
}

// Get returns one waiting message.
func (o *Operator) Get(ctx context.Context, id string) (dlq.Item, error) {
	parsed, err := dlq.ParseID(id)
	if err != nil {
		return dlq.Item{}, err
	}
	if err := o.catchUp(ctx); err != nil {
		return dlq.Item{}, err
	}
	if isSeq(parsed.N) {
		for item, err := range o.items(ctx, outbox.ScanRequest{Seqs: []int64{parsed.N}}) {
			if err != nil || item.ID == parsed.String() {
				return item, err
			}
		}
	}
	return dlq.Item{}, errcode.NotFound.Errorf("no waiting message has the id %s; it may have been delivered, parked or cancelled", parsed)
}

// maxSeq is above every row's Seq.
const maxSeq = 1 << 53

func isSeq(n int64) bool { return n > 0 && n < maxSeq }

// source is the outbox as a dlq.Source.
type source struct{ *Operator }

func (s source) Sinks(ctx context.Context, name string) (names []string, _ error) {
	if name != "" {
		return []string{name}, s.checkKnown(ctx, name)
	}
	stats, err := s.stat(ctx)
	for _, sink := range stats.Sinks {
		names = append(names, sink.Name)
	}
	return names, err
}

func (s source) Count(ctx context.Context, sinkName string) (int64, error) {
	stats, err := s.stat(ctx)
	for _, sink := range stats.Sinks {
		if sink.Name == sinkName {
			return sink.Count, err
		}
	}
	return 0, err
}

func (s source) stat(ctx context.Context) (outbox.Stats, error) {
	if err := s.engine.MoveArrivals(ctx); err != nil {
		return outbox.Stats{}, err
	}
	return s.engine.Stat(ctx)
}

func (s source) Scan(ctx context.Context, in dlq.ScanRequest, f dlq.Filter) iter.Seq2[dlq.Scanned, error] {
	req := outbox.ScanRequest{Sink: in.Sink, After: min(in.After.N, maxSeq), Before: min(in.Before.N, maxSeq), Reverse: in.Reverse, Limit: in.Limit}
	if f.MessageID != "" {
		req.IDHashes = []int64{delivery.IDHash(f.MessageID)}
	} else if f.Tenant != "" {
		req.Tenant = &f.Tenant
	}
	return func(yield func(dlq.Scanned, error) bool) {
		if err := s.scan(ctx, req, f, func(r dlq.Scanned) bool { return yield(r, nil) }); err != nil {
			yield(dlq.Scanned{}, err)
		}
	}
}

func (s source) scan(ctx context.Context, req outbox.ScanRequest, f dlq.Filter, yield func(dlq.Scanned) bool) (err error) {
	if f.State == dlq.StateDeadLettered || f.State == dlq.StateDelivered || f.State == dlq.StateCancelled {
		return errcode.InvalidArgument.Errorf("no message in the outbox is %s; its states are scheduled, waiting, sending, held and paused", f.State)
	}
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	var row *outbox.Row
	var p delivery.Progress
	d := s.newDescriber()
	scanned := dlq.Scanned{Record: &dlq.Record{}, Decode: func() dlq.Item { return d.item(row, &p) }}
	for row, err = range s.messages(ctx, req) {
		if err != nil {
			return err
		}
		if p = delivery.ProgressOf(row); f.Tenant != "" && row.Tenant != f.Tenant || f.State != "" && d.state(row, &p) != f.State {
			continue
		}
		if err := d.readHolds(ctx, row); err != nil {
			return err
		}
		*scanned.Record = dlq.Record{
			ID: idOf(row), Sink: row.Sink, At: row.Accepted.Time(), Attempts: p.Attempts, Reason: p.Reason, Error: p.LastError, Data: row.Data,
		}
		if !yield(scanned) {
			break
		}
	}
	return nil
}
