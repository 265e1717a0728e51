// Package delivery decides when a sink is called. Its Engine delivers what waits
// in the outbox, and its Guard limits the sends that are made directly.
// README.md explains each rule by the failure that it prevents.
package delivery

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// Config is what an Engine works on.
type Config struct {
	// Outbox may be nil, which leaves only the guards and automatic replay.
	Outbox outbox.Store
	// DLQStore is the storage of the queue that Start is given.
	DLQStore dlq.Store
	// OneDLQ is set if the outbox is beside the DLQ, so that no process can have another.
	OneDLQ bool
	// NoWorkers leaves sending and automatic replay to other processes.
	NoWorkers bool
	// LeaseTTL is how long a dead process keeps others from its messages.
	LeaseTTL     time.Duration
	StoreTimeout time.Duration
	MaxBodyBytes int
	// History is nil unless the user set it.
	History   *History
	OnDeliver func(outbox.Receipt)
	Logger    *slog.Logger
	Tracer    trace.Tracer
}

// Route is a sink, and the rules for the messages that are enqueued for it.
type Route struct {
	Guard *Guard
	// Policy has its defaults.
	Policy attempt.Policy
	Rules  attempt.Rules
	// DownAfter is how many messages in a row must fail their first attempt to
	// mark a tenant down. Zero never does.
	DownAfter int
	// ProbeAfter is the longest time between the probes of a tenant that is down.
	ProbeAfter time.Duration
	TenantRate float64
	UniqueFor  time.Duration
	// HoldKeys keeps a key's messages waiting while one of them is in the DLQ.
	HoldKeys bool
	// AutoReplay is nil if it is off.
	AutoReplay *AutoReplay
}

// Name is the sink's name.
func (r *Route) Name() string { return r.Guard.Name() }

// Engine owns the background work of a process.
type Engine struct {
	Config
	dlq    *dlq.Queue
	store  store
	clock  clock
	shared *shared
	leases *leases
	puts   *putter
	keeper *historyKeeper
	holds  *holdWatcher
	// sends and memory are the process's bounds on sends in flight, and on the
	// bytes of the messages in hand.
	sends, memory bound
	// changes counts the times that a sender has learned that rows may have changed beneath it.
	changes atomic.Int64
	// suspectTurn is held while a message that may have killed a process is sent.
	suspectTurn chan struct{}

	routes  atomic.Pointer[map[string]*Route]
	senders sync.Map // sink name to *sender; one whose sink has gone stays, with no slices
	// routing is held while routes change. It guards replaying, the sinks whose automatic replay runs.
	routing   sync.Mutex
	replaying map[string]bool

	// The sending goroutines are stopped first, so that the supporting ones can still record their work.
	sending, supporting *work.Set
	// detached is for store calls that must outlive their caller. Close ends it last.
	detached context.Context
	abort    context.CancelFunc
}

// defaultLeaseTTL is short, since all of a dead process's share of a sink waits
// for it, and renewing costs one write however many messages are in hand.
const defaultLeaseTTL = 10 * time.Second

// minLeaseTTL leaves time for a renewal to reach the store.
const minLeaseTTL = time.Second

// New returns an Engine that has not started.
func New(cfg Config) *Engine {
	cfg.LeaseTTL, cfg.StoreTimeout = max(cmp.Or(cfg.LeaseTTL, defaultLeaseTTL), minLeaseTTL), cmp.Or(cfg.StoreTimeout, 10*time.Second)
	e := &Engine{
		Config: cfg, store: store{cfg.Outbox, cfg.StoreTimeout}, sending: work.NewSet(), supporting: work.NewSet(),
		suspectTurn: make(chan struct{}, 1), replaying: map[string]bool{},
	}
	e.detached, e.abort = context.WithCancel(context.Background())
	e.clock.start = time.Now()
	e.sends.limit, e.memory.limit = min(maxSends, openFileLimit()/2), maxBytesInHand
	e.routes.Store(&map[string]*Route{})
	e.shared, e.leases, e.puts, e.keeper, e.holds = newShared(e), newLeases(e), newPutter(e), newHistoryKeeper(e), newHoldWatcher(e)
	return e
}

// Start begins the work, which runs until Close. It first reads the pauses, for
// as long as ctx allows, so that the first send heeds them.
func (e *Engine) Start(ctx context.Context, queue *dlq.Queue, routes []*Route) {
	e.dlq = queue
	if e.Outbox != nil {
		e.shared.readAtStart(ctx)
	}
	if e.SetRoutes(routes); e.Outbox == nil {
		return
	}
	spawn(e.supporting, e.shared.run)
	spawn(e.supporting, e.keeper.run)
	spawn(e.sending, e.holds.run)
	if _, ok := e.Outbox.(outbox.Inbox); ok && !e.NoWorkers {
		spawn(e.sending, e.pollInbox)
	}
}

// SetRoutes replaces the sinks and their rules. Sends in flight end as they
// began, and the messages of a sink that is left out stay where they are.
func (e *Engine) SetRoutes(routes []*Route) {
	e.routing.Lock()
	defer e.routing.Unlock()
	byName := make(map[string]*Route, len(routes))
	for _, route := range routes {
		byName[route.Name()] = route
	}
	e.routes.Store(&byName)
	if e.NoWorkers {
		return
	}
	for name, route := range byName {
		if s := e.sender(name); s != nil {
			s.setRoute(route)
		} else if e.Outbox != nil {
			s = newSender(e, route)
			e.senders.Store(name, s)
			s.pauseChanged("", false)
			s.troubleChanged("")
			spawn(e.sending, s.run)
		}
		if e.replaying[name] {
			route.Guard.recovered.Send() // so that it takes up its new schedule
		} else if route.AutoReplay != nil {
			e.replaying[name] = true
			spawn(e.sending, func(ctx context.Context) { e.autoReplay(ctx, name) })
		}
	}
	e.leases.routesChanged.Store(true)
	e.shared.wake.Send()
}

// StopSending cancels the sends in flight, stores what became of them, and
// reports whether that was done within grace.
func (e *Engine) StopSending(grace time.Duration) bool { return e.sending.Close(grace) }

// Close follows StopSending. It writes the last receipts and gives up the
// process's leases, within grace.
func (e *Engine) Close(grace time.Duration) {
	timer := time.AfterFunc(grace, e.abort)
	defer timer.Stop()
	if e.Outbox != nil && e.dlq != nil {
		e.holds.releaseRemoved(e.detached)
	}
	e.supporting.Close(2 * grace)
	e.abort()
	e.puts.group.Wait()
	e.puts.inbox.moves.Wait()
}

func spawn(owner *work.Set, loop func(context.Context)) {
	if ctx, end, ok := owner.Begin(context.Background()); ok {
		go func() {
			defer end()
			loop(ctx)
		}()
	}
}

// Route returns the rules of a sink that this process has, or nil.
func (e *Engine) Route(sinkName string) *Route { return (*e.routes.Load())[sinkName] }

// sender returns the sender of a sink that this process works on, or nil.
func (e *Engine) sender(sinkName string) *sender {
	value, _ := e.senders.Load(sinkName)
	s, _ := value.(*sender)
	return s
}

func (e *Engine) eachSender(yield func(*sender) bool) {
	for _, value := range e.senders.Range {
		if s, _ := value.(*sender); !yield(s) {
			return
		}
	}
}

// Now is the time on the store's clock, which due times and ages run on.
func (e *Engine) Now() outbox.Time { return e.clock.now() }
