// Package parsec makes sure that a message which could not be delivered is not
// lost. It retries with backoff, parks what still fails in a dead-letter queue,
// and lets an operator inspect, replay or discard it.
//
// Once PublishOrSink or Enqueue has returned nil, the message is delivered or
// can be found. Delivery is at least once, always under the same message id.
package parsec

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/operator"
	"github.com/parsec/parsec/internal/upgrade"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Parsec sends messages to sinks and keeps what fails. It is safe for concurrent use.
type Parsec struct {
	stores     *stores
	dlq        *dlq.Queue
	operator   *operator.Operator
	routes     atomic.Pointer[routeTable]
	reloading  sync.Mutex
	engine     *delivery.Engine
	mover      *upgrade.Mover // nil if the store cannot have a format 1 outbox
	publishing *work.Set
	logger     *slog.Logger
	tracer     trace.Tracer
	close      func() error
	fills      sync.Mutex // held by a restore or migration
}

// route is the way to one sink. A direct send passes its Retrier, and then its Guard.
type route struct {
	retrier *retrier.Retrier
	*delivery.Route
}

// New opens the stores and starts delivering from the outbox. The context covers
// the opening only.
func New(ctx context.Context, opts Options) (*Parsec, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	p := &Parsec{publishing: work.NewSet(), logger: opts.Logger, tracer: opts.TracerProvider.Tracer("parsec")}
	p.close = sync.OnceValue(p.shutDown)

	var err error
	if p.stores, err = openStores(ctx, &opts); err != nil {
		return nil, err
	}
	if err := p.wire(ctx, &opts); err != nil {
		return nil, errors.Join(err, p.stores.close())
	}
	return p, nil
}

func (p *Parsec) wire(ctx context.Context, opts *Options) (err error) {
	p.engine = delivery.New(delivery.Config{
		Outbox: p.stores.outbox, DLQStore: p.stores.dlq, OneDLQ: p.stores.together, NoWorkers: opts.NoWorkers,
		LeaseTTL: opts.LeaseTTL, StoreTimeout: opts.StoreTimeout, MaxBodyBytes: cmp.Or(opts.MaxBodyBytes, dlq.DefaultMaxBodyBytes),
		History: (*delivery.History)(opts.History), OnDeliver: opts.OnDeliver, Logger: opts.Logger, Tracer: p.tracer,
	})
	queueOpts := dlq.Options{
		MaxBodyBytes: opts.MaxBodyBytes, LeaseTTL: opts.LeaseTTL, StoreTimeout: opts.StoreTimeout,
		Audit: opts.Audit, Logger: opts.Logger, TracerProvider: opts.TracerProvider,
	}
	table, err := opts.routeTable(p.engine)
	if err != nil {
		return err
	}
	p.routes.Store(table)
	queueOpts.Sinks = table.retriers
	queueOpts.OnPark, queueOpts.OnRemove = opts.OnPark, p.engine.LineagesRemoved
	if p.stores.outbox != nil {
		queueOpts.Requeue = p.engine.Requeue
	}
	store := p.stores.dlq
	if p.stores.together {
		store = p.engine.GivingWay(store)
	}
	if p.dlq, err = dlq.New(store, queueOpts); err != nil {
		return err
	}
	p.operator = operator.New(p.engine, p.dlq)
	p.engine.Start(ctx, p.dlq, table.rules)
	if p.stores.earlier != nil {
		p.mover = upgrade.Start(ctx, p.engine, p.stores.earlier, !p.stores.together)
	}
	return nil
}

// DLQ returns the dead-letter queue, to list, replay and discard its items.
func (p *Parsec) DLQ() *dlq.Queue { return p.dlq }

// Outbox returns the enqueued messages, to list, export or cancel them. It is
// nil if Options.DLQ was given with no outbox.
func (p *Parsec) Outbox() *Outbox {
	if p.stores.outbox == nil {
		return nil
	}
	return &Outbox{p.operator, p.mover}
}

// Sink returns a registered sink behind its limits but without its retries,
// for a caller that retries by itself, such as a consumer. Its Send waits while
// the message is paused or its breaker is open. Nothing is parked. It follows Reload.
func (p *Parsec) Sink(name string) (sink.Sink, error) {
	if _, err := p.route(name); err != nil {
		return nil, err
	}
	return currentSink{p, name}, nil
}

// Close cancels the work in hand and records it, within ten seconds. Enqueued
// messages stay in the outbox. It closes the stores that New opened, and never
// a store or sink that it was handed.
func (p *Parsec) Close() error { return p.close() }

// These and the queue's own grace add up to less than ten seconds.
const (
	sendingGrace = 4 * time.Second
	leavingGrace = 1500 * time.Millisecond
)

func (p *Parsec) shutDown() error {
	var published bool
	var publishers sync.WaitGroup
	publishers.Go(func() { published = p.publishing.Close(sendingGrace) })
	publishers.Go(func() { p.mover.Close(sendingGrace) })
	sent := p.engine.StopSending(sendingGrace)
	publishers.Wait()
	var late error
	if !published || !sent {
		late = errcode.Unavailable.Errorf("closing: a sink or the store was still busy after %s", sendingGrace)
	}
	err := p.dlq.Close()
	p.engine.Close(leavingGrace)
	return cmp.Or(late, err, p.stores.close())
}
