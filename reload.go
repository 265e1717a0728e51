package parsec

import (
	"context"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/sink"
)

// Reload replaces the sinks and their settings with those of opts: Sinks,
// SinkRetry, PerSinkRetry, OutboxRetry and PerSink. It reads no other field.
// After an error nothing has changed.
//
// No call is refused meanwhile. A send, a PublishOrSink or a replay that has
// begun ends with the sink that it began with, so Reload closes no sink. The
// messages of a sink that is left out stay in the store, and Status says so.
func (p *Parsec) Reload(opts Options) error {
	opts = Options{
		DLQ: p.stores.dlq, Sinks: opts.Sinks, PerSink: opts.PerSink,
		SinkRetry: opts.SinkRetry, PerSinkRetry: opts.PerSinkRetry, OutboxRetry: opts.OutboxRetry,
	}
	if err := opts.validate(); err != nil {
		return err
	}
	if !p.publishing.Enter() {
		return delivery.ErrClosed
	}
	defer p.publishing.Leave()
	p.reloading.Lock()
	defer p.reloading.Unlock()
	table, err := opts.routeTable(p.engine)
	if err != nil {
		return err
	}
	if err := p.dlq.SetSinks(table.retriers); err != nil {
		return err
	}
	p.engine.SetRoutes(table.rules)
	p.routes.Store(table)
	return nil
}

// routeTable has the route of every sink. It is replaced whole, and never changed.
type routeTable struct {
	byName map[string]*route
	// The same routes, as the engine and the DLQ take them.
	rules    []*delivery.Route
	retriers []sink.Sink
}

func (o *Options) routeTable(engine *delivery.Engine) (*routeTable, error) {
	table := &routeTable{byName: map[string]*route{}}
	for _, s := range o.Sinks {
		r, err := o.route(engine, s)
		if err != nil {
			return nil, err
		}
		table.byName[s.Name()] = r
		table.rules, table.retriers = append(table.rules, r.Route), append(table.retriers, r.retrier)
	}
	return table, nil
}

// currentSink is whichever sink has a name at the time of each call.
type currentSink struct {
	p    *Parsec
	name string
}

func (s currentSink) Name() string { return s.name }

func (s currentSink) Send(ctx context.Context, m sink.Message) error {
	r, err := s.p.route(s.name)
	if err != nil { // a relay then keeps the message, and counts no delivery
		return &attempt.Refusal{Reason: attempt.CircuitOpen, Wait: time.Second, Err: err}
	}
	return r.Guard.Patient().Send(ctx, m)
}

func (s currentSink) Traits() sink.Traits {
	if r := s.p.routes.Load().byName[s.name]; r != nil {
		return r.Guard.Traits()
	}
	return sink.Traits{}
}

func (s currentSink) Routes() bool {
	r := s.p.routes.Load().byName[s.name]
	return r != nil && r.Guard.Routes()
}

func (s currentSink) Endpoint(ctx context.Context, m sink.Message) string {
	if r := s.p.routes.Load().byName[s.name]; r != nil {
		return r.Guard.Endpoint(ctx, m)
	}
	return ""
}
