// Package dlq is the dead-letter queue: it parks messages that could not be
// delivered, and lists, replays, discards, exports and imports them.
//
// A Queue holds every rule that is the same for all storage. A Store is the
// storage alone; memdlq, boltdlq, redisdlq and pgdlq are the built-in ones.
package dlq

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Options configures a Queue. A zero field takes its default.
type Options struct {
	// Sinks are where replays go. See Register.
	Sinks []sink.Sink
	// MaxBodyBytes is the largest body accepted. Default DefaultMaxBodyBytes.
	MaxBodyBytes int
	// LeaseTTL is how long a dead process keeps others from its items. A live
	// one renews its leases. Default 30s.
	LeaseTTL time.Duration
	// StoreTimeout bounds each call of the store. A write is retried for that
	// long, after waiting as long again for the writes before it. Default 10s.
	StoreTimeout time.Duration
	// OnPark is called with each parked item, masked, once it is stored. It
	// runs on the path that parks, so it should be quick.
	OnPark func(Item)
	// OnRemove is called once a replay or discard has removed whole lineages of a
	// sink, with the ids of their first entries. It should be quick.
	OnRemove func(sinkName string, lineages []ID)
	// Requeue stores whole items of one sink, with their credentials, in the outbox,
	// in order. It returns how many of the first it stored and, unless that is all,
	// an error. An async replay needs it; a Parsec sets it for its own queue.
	Requeue func(ctx context.Context, items []Item) (moved int, err error)
	// Audit receives an event for each replay, edit, discard, export and
	// import. By default they go to Logger.
	Audit func(AuditEvent)
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// TracerProvider makes the replay spans. By default there are none.
	TracerProvider trace.TracerProvider
}

// Queue is a dead-letter queue on a Store. It is safe for concurrent use, and
// any number of queues, in any number of processes, may share one storage.
type Queue struct {
	store  Store
	opts   Options
	tracer trace.Tracer
	work   *work.Set
	spare  sparePages
	sinks  sync.Map // name to *sinkState

	// detached is for writes that must outlive their caller. Close ends it last.
	detached context.Context
	abort    context.CancelFunc
}

// sinkState is what one Queue keeps in memory for one sink.
type sinkState struct {
	name    string
	retrier atomic.Pointer[retrier.Retrier] // nil unless registered
	keys    keyPool
	// Parkings have batches of their own, so that sending one again never stores
	// the message of a caller who was told that Park had failed.
	writes, parkings *batch.Group[write]
	totals           counters
	index            replayIndex
}

// closeGrace is how long Close lets the work in hand record itself.
const closeGrace = 4 * time.Second

// New returns a Queue on store, which stays the caller's to close. Until its own
// Close, the Queue deletes the items that pass the store's Retention.MaxAge.
func New(store Store, opts Options) (*Queue, error) {
	invalid := errcode.ConfigInvalid.Errorf
	switch {
	case store == nil:
		return nil, invalid("the store is nil")
	case opts.MaxBodyBytes < 0 || opts.MaxBodyBytes > maxMaxBodyBytes:
		return nil, invalid("MaxBodyBytes is %d; it must be from 1 to %d", opts.MaxBodyBytes, maxMaxBodyBytes)
	case opts.LeaseTTL != 0 && opts.LeaseTTL < 10*time.Millisecond:
		return nil, invalid("LeaseTTL is %s; it must be at least 10ms", opts.LeaseTTL)
	case opts.StoreTimeout < 0 || opts.StoreTimeout > KeyLifetime/2:
		return nil, invalid("StoreTimeout is %s; it must be above zero and at most %s", opts.StoreTimeout, KeyLifetime/2)
	}
	opts.MaxBodyBytes = cmp.Or(opts.MaxBodyBytes, DefaultMaxBodyBytes)
	opts.LeaseTTL = cmp.Or(opts.LeaseTTL, 30*time.Second)
	opts.StoreTimeout = cmp.Or(opts.StoreTimeout, 10*time.Second)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.TracerProvider == nil {
		opts.TracerProvider = noop.NewTracerProvider()
	}
	q := &Queue{store: store, opts: opts, work: work.NewSet(), tracer: opts.TracerProvider.Tracer("parsec/dlq")}
	for _, s := range opts.Sinks {
		if err := q.Register(s); err != nil {
			return nil, err
		}
	}
	q.detached, q.abort = context.WithCancel(context.Background())
	q.startTrimming()
	return q, nil
}

// Register makes s the sink that replays the items filed under its name.
// Unless it is a Retrier, it gets one with the default policy.
func (q *Queue) Register(s sink.Sink) error {
	r, err := withRetrier(s)
	if err != nil {
		return err
	}
	if !q.state(r.Name()).retrier.CompareAndSwap(nil, r) {
		return errSameName(r.Name())
	}
	return nil
}

// SetSinks registers sinks in place of all those before. A replay that has
// begun keeps its sink. After an error nothing has changed.
func (q *Queue) SetSinks(sinks []sink.Sink) error {
	byName := map[string]*retrier.Retrier{}
	for _, s := range sinks {
		r, err := withRetrier(s)
		if err != nil {
			return err
		}
		if byName[r.Name()] != nil {
			return errSameName(r.Name())
		}
		byName[r.Name()] = r
	}
	for name := range byName {
		q.state(name)
	}
	for state := range q.states {
		state.retrier.Store(byName[state.name])
	}
	return nil
}

func withRetrier(s sink.Sink) (r *retrier.Retrier, err error) {
	r, ok := s.(*retrier.Retrier)
	if !ok {
		if r, err = retrier.New(s, retrier.Config{}); err != nil {
			return nil, err
		}
	}
	if err := sinkname.Check(r.Name()); err != nil {
		return nil, errcode.ConfigInvalid.Errorf("%v", err)
	}
	return r, nil
}

func errSameName(name string) error {
	return errcode.ConfigInvalid.Errorf("two sinks are named %q", name)
}

// Sinks returns the names of the registered sinks, sorted.
func (q *Queue) Sinks() []string {
	var names []string
	for state := range q.states {
		if state.retrier.Load() != nil {
			names = append(names, state.name)
		}
	}
	slices.Sort(names)
	return names
}

// MaxBodyBytes returns the largest body that the queue accepts.
func (q *Queue) MaxBodyBytes() int { return q.opts.MaxBodyBytes }

// Close cancels replays and bulk runs, lets them and any writes in hand finish
// for up to four seconds, and refuses new ones. It does not close the store.
func (q *Queue) Close() error {
	finished := q.work.Close(closeGrace)
	q.abort()
	if !finished {
		return errcode.Unavailable.Errorf("closing the queue: a sink or the store was still busy after %s", closeGrace)
	}
	for state := range q.states {
		state.writes.Wait()
		state.parkings.Wait()
	}
	return nil
}

var errClosed = errcode.Unavailable.Errorf("the queue is closed")

// state returns the state of a sink whose name is valid, making it if need be.
func (q *Queue) state(name string) *sinkState {
	if state := q.knownState(name); state != nil {
		return state
	}
	fresh := &sinkState{name: name}
	flush := func(ctx context.Context, writes []*write) { q.flush(ctx, fresh, writes) }
	fresh.writes, fresh.parkings = batch.New(MaxBatch, flushBytes, flush), batch.New(MaxBatch, flushBytes, flush)
	q.sinks.LoadOrStore(name, fresh)
	return q.knownState(name)
}

func (q *Queue) knownState(name string) *sinkState {
	value, _ := q.sinks.Load(name)
	state, _ := value.(*sinkState)
	return state
}

func (q *Queue) states(yield func(*sinkState) bool) {
	for _, value := range q.sinks.Range {
		if state, _ := value.(*sinkState); !yield(state) {
			return
		}
	}
}

// router returns a registered sink if it serves many endpoints, or else nil.
func (q *Queue) router(name string) sink.Router {
	if r := q.registered(name); r != nil {
		if router, ok := r.Sink().(sink.Router); ok && router.Routes() {
			return router
		}
	}
	return nil
}

// registered returns a sink's Retrier, or nil.
func (q *Queue) registered(name string) *retrier.Retrier {
	if state := q.knownState(name); state != nil {
		return state.retrier.Load()
	}
	return nil
}
