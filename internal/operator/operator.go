// Package operator does what an operator asks about waiting and delivered
// messages: it finds, lists, cancels, pauses and erases them. The root package's
// methods give the rules.
package operator

import (
	"cmp"
	"context"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/outbox"
)

// Operator works on one process's engine and DLQ. It is safe for concurrent use.
type Operator struct {
	// Waiting has the outbox's messages as items.
	Waiting *dlq.View

	engine     *delivery.Engine
	parked     *dlq.Queue
	deliveries *deliveryCounts
}

// New returns an Operator. It starts no work of its own.
func New(engine *delivery.Engine, parked *dlq.Queue) *Operator {
	o := &Operator{engine: engine, parked: parked, deliveries: newDeliveryCounts()}
	o.Waiting = parked.View(source{o})
	return o
}

// catchUp brings in the committed messages, and the state that processes share.
func (o *Operator) catchUp(ctx context.Context) error {
	if err := o.engine.MoveArrivals(ctx); err != nil {
		return err
	}
	return o.engine.Refresh(ctx)
}

// hasOutbox is catchUp for an operation that also works with a DLQ alone.
func (o *Operator) hasOutbox(ctx context.Context) (bool, error) {
	if o.engine.Outbox == nil {
		return false, nil
	}
	err := o.catchUp(ctx)
	if errcode.Of(err) == errcode.ConfigInvalid {
		return false, nil // it has yet to be set up
	}
	return err == nil, err
}

// checkKnown refuses a sink of which neither this process nor the stores know
// anything, so that a mistyped name is not taken for an empty sink.
func (o *Operator) checkKnown(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := sinkname.Check(name); err != nil {
			return err
		}
		if o.engine.Route(name) != nil {
			continue
		}
		known, err := o.outboxKnows(ctx, name)
		if err == nil && !known {
			_, err = o.parked.Count(ctx, name, dlq.Filter{}) // which refuses a sink that the DLQ does not know
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *Operator) outboxKnows(ctx context.Context, name string) (bool, error) {
	if has, err := o.hasOutbox(ctx); !has {
		return false, err
	}
	if state := o.engine.State(name); state.Served || state.Paused || len(state.PausedTenants) > 0 {
		return true, nil
	}
	stats, err := o.engine.Stat(ctx)
	if err != nil || slices.ContainsFunc(stats.Sinks, func(s outbox.SinkStats) bool { return s.Name == name }) {
		return true, err
	}
	batches, _, err := o.engine.ReadHistory(ctx, outbox.HistoryRequest{Sink: name, Limit: 1})
	return len(batches) > 0, err
}

// scope is the sinks that an operation covers. An empty one covers all.
type scope []string

func (s scope) has(name string) bool { return len(s) == 0 || slices.Contains(s, name) }

// only returns the sink of a scope that has just one, or else "".
func (s scope) only() string {
	if len(s) == 1 {
		return s[0]
	}
	return ""
}

func (s scope) check() (err error) {
	for _, name := range s {
		err = cmp.Or(err, sinkname.Check(name))
	}
	return err
}

// parkedSinks returns the scope's sinks that have dead letters.
func (o *Operator) parkedSinks(ctx context.Context, sinks scope) (names []string, _ error) {
	stats, err := o.parked.Stats(ctx)
	for _, s := range stats.Sinks {
		if s.Count > 0 && sinks.has(s.Name) {
			names = append(names, s.Name)
		}
	}
	return names, err
}

func pageSize(limit int) (int, error) {
	if limit < 0 || limit > dlq.MaxPageSize {
		return 0, errcode.InvalidArgument.Errorf("the limit is %d; it must be from 1 to %d", limit, dlq.MaxPageSize)
	}
	return cmp.Or(limit, dlq.DefaultPageSize), nil
}

func errCursor(cursor string) error {
	return errcode.InvalidArgument.Errorf("%.64q is not a cursor; use the next_cursor of the page before", cursor)
}
