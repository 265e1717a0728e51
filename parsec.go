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
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/dispatch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Parsec sends messages to sinks and keeps what fails. It is safe for concurrent use.
type Parsec struct {
	stores     *stores
	dlq        *dlq.Queue
	outbox     *dlq.Queue // nil if there is none
	routes     map[string]*route
	dispatcher *dispatch.Dispatcher
	publishing *work.Set
	logger     *slog.Logger
	tracer     trace.Tracer
	close      func() error
}

// route is the way to one sink: through its Retrier, then its Gate.
type route struct {
	retrier *retrier.Retrier
	gate    *dispatch.Gate
}

// New opens the stores and starts the outbox's workers. The context covers the
// opening only.
func New(ctx context.Context, opts Options) (*Parsec, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	p := &Parsec{routes: map[string]*route{}, publishing: work.NewSet(), logger: opts.Logger, tracer: opts.TracerProvider.Tracer("parsec")}
	p.close = sync.OnceValue(p.shutDown)

	var err error
	if p.stores, err = openStores(ctx, &opts); err != nil {
		return nil, err
	}
	if err := p.wire(&opts); err != nil {
		return nil, errors.Join(err, p.stores.close())
	}
	return p, nil
}

func (p *Parsec) wire(opts *Options) (err error) {
	queueOpts := dlq.Options{
		MaxBodyBytes: opts.MaxBodyBytes, LeaseTTL: opts.LeaseTTL, StoreTimeout: opts.StoreTimeout,
		Audit: opts.Audit, Logger: opts.Logger, TracerProvider: opts.TracerProvider,
	}
	background := dispatch.Config{
		AutoReplay: map[string]dispatch.Schedule{}, Logger: opts.Logger,
		Poll: min(time.Second, cmp.Or(opts.LeaseTTL/2, time.Second)),
	}
	for _, s := range opts.Sinks {
		name := s.Name()
		policy := retrier.Config(attempt.Policy(opts.PerSinkRetry[name]).Or(attempt.Policy(opts.SinkRetry)).WithDefaults())
		if own, ok := s.(*retrier.Retrier); ok {
			s, policy = own.Sink(), own.Config()
		}
		r := &route{gate: dispatch.NewGate(s, policy, opts.PerSink[name].limits(), opts.Logger)}
		if r.retrier, err = retrier.New(r.gate, policy); err != nil {
			return err
		}
		p.routes[name] = r
		queueOpts.Sinks = append(queueOpts.Sinks, r.retrier)
		if !opts.NoWorkers {
			background.Gates = append(background.Gates, r.gate)
		}
		if auto := opts.PerSink[name].AutoReplay; auto != nil {
			background.AutoReplay[name] = auto.schedule()
		}
	}
	if p.stores.outbox != nil {
		if p.outbox, err = dlq.New(p.stores.outbox, queueOpts); err != nil {
			return err
		}
	}
	queueOpts.OnPark = opts.OnPark
	if p.dlq, err = dlq.New(p.stores.dlq, queueOpts); err != nil {
		return err
	}
	background.DLQ, background.Outbox = p.dlq, p.outbox
	p.dispatcher = dispatch.Start(background)
	return nil
}

// DLQ returns the dead-letter queue, to list, replay and discard its items.
func (p *Parsec) DLQ() *dlq.Queue { return p.dlq }

// Outbox returns the queue of enqueued messages, to list or export them. It is
// nil if Options.DLQ was given with no outbox.
func (p *Parsec) Outbox() *dlq.Queue { return p.outbox }

// Sink returns a registered sink behind its limits but without its retries,
// for a caller that retries by itself, such as a consumer. Its Send waits while
// the endpoint is paused or its breaker is open. Nothing is parked.
func (p *Parsec) Sink(name string) (sink.Sink, error) {
	r, err := p.route(name)
	if err != nil {
		return nil, err
	}
	return r.gate.Patient(), nil
}

// Close cancels the work in hand and records it, within ten seconds. Enqueued
// messages stay in the outbox. It closes the stores that New opened, and never
// a store or sink that it was handed.
func (p *Parsec) Close() error { return p.close() }

// closeGrace and the queues' own grace add up to less than ten seconds.
const closeGrace = 4 * time.Second

func (p *Parsec) shutDown() error {
	var published, dispatched bool
	var dlqErr, outboxErr, late error
	both(func() { published = p.publishing.Close(closeGrace) }, func() { dispatched = p.dispatcher.Close(closeGrace) })
	if !published || !dispatched {
		late = errcode.Unavailable.Errorf("closing: a sink or the store was still busy after %s", closeGrace)
	}
	both(func() { dlqErr = p.dlq.Close() }, func() {
		if p.outbox != nil {
			outboxErr = p.outbox.Close()
		}
	})
	return cmp.Or(late, dlqErr, outboxErr, p.stores.close())
}

func both(first, second func()) {
	var wg sync.WaitGroup
	wg.Go(first)
	second()
	wg.Wait()
}
