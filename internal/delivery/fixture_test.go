package delivery_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

var (
	errDown = errors.New("503 Service Unavailable")
	errBusy = errors.New("429 Too Many Requests")
)

// site is storage that several processes share, and the receiver of their one sink.
type site struct {
	t     *testing.T
	store *memdlq.Store
	start time.Time
	// opts are those of the next process.
	opts   parsec.Options
	traits sink.Traits
	lag    time.Duration
	clock  storeClock

	mu        sync.Mutex
	answer    func(context.Context, sink.Message) error
	requests  []request
	processes int
}

// request is one call of the sink.
type request struct {
	sink.Message
	process          int
	began, end       time.Duration
	ended, delivered bool
}

func newSite(t *testing.T, own parsec.SinkOptions) *site {
	s := &site{t: t, store: must(memdlq.New()), start: time.Now()}
	s.opts = parsec.Options{DLQ: s.store, Logger: slog.New(slog.DiscardHandler), PerSink: map[string]parsec.SinkOptions{"hooks": own}}
	s.always(nil)
	return s
}

// forHours makes the store slow to give news, so that a long test spends less time on asking for it.
func (s *site) forHours() *site {
	s.lag, s.opts.LeaseTTL = 2*time.Second, time.Hour
	return s
}

func (s *site) set(answer func(context.Context, sink.Message) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func (s *site) always(err error) { s.set(func(context.Context, sink.Message) error { return err }) }

func (s *site) seen() []request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *site) count(match func(request) bool) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		if match(r) {
			n++
		}
	}
	return n
}

func (s *site) delivered() int { return s.count(func(r request) bool { return r.delivered }) }

// deliveredIDs returns the ids of the deliveries, in order.
func (s *site) deliveredIDs() (ids []string) {
	for _, r := range s.seen() {
		if r.delivered {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

type siteSink struct {
	*site
	process *process
}

func (s siteSink) Name() string        { return "hooks" }
func (s siteSink) Traits() sink.Traits { return s.traits }

func (s siteSink) Send(ctx context.Context, m sink.Message) error {
	if s.process.outbox.dead.Load() {
		return hang(ctx, m)
	}
	s.mu.Lock()
	i, answer := len(s.requests), s.answer
	s.requests = append(s.requests, request{Message: m, process: s.process.number, began: time.Since(s.start)})
	s.mu.Unlock()
	err := answer(ctx, m)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[i].end, s.requests[i].ended, s.requests[i].delivered = time.Since(s.start), true, err == nil
	return err
}

// process is one Parsec on a site.
type process struct {
	*parsec.Parsec
	t      *testing.T
	number int
	outbox *watchedOutbox
}

func (s *site) open() *process {
	s.t.Helper()
	s.processes++
	p := &process{t: s.t, number: s.processes, outbox: &watchedOutbox{Store: must(s.store.Outbox(s.t.Context())), lag: s.lag, storeClock: &s.clock}}
	opts := s.opts
	opts.Outbox, opts.Sinks = p.outbox, []sink.Sink{siteSink{s, p}}
	p.Parsec = must(parsec.New(s.t.Context(), opts))
	s.t.Cleanup(func() { _ = p.Close() })
	return p
}

// kill cuts a process off from the store and the receiver, as its death would.
func (p *process) kill() { p.outbox.dead.Store(true) }

func (p *process) enqueue(m sink.Message, opts ...parsec.EnqueueOption) parsec.Result {
	return must(p.Enqueue(p.t.Context(), "hooks", m, opts...))
}

func (p *process) enqueueMany(tenant string, n int) {
	messages := make([]sink.Message, n)
	for i := range messages {
		messages[i] = sink.Message{Tenant: tenant, ID: fmt.Sprint(tenant, "-", i)}
	}
	must(p.EnqueueMany(p.t.Context(), "hooks", messages))
}

func (p *process) status() parsec.SinkStatus {
	all := must(p.Status(p.t.Context())).Sinks
	return all[slices.IndexFunc(all, func(s parsec.SinkStatus) bool { return s.Name == "hooks" })]
}

// parked returns the dead letters, oldest first.
func (p *process) parked() []dlq.Item {
	items := must(p.DLQ().List(p.t.Context(), "hooks", dlq.ListOptions{Limit: dlq.MaxPageSize})).Items
	slices.Reverse(items)
	return items
}

// watchedOutbox counts what is done to an outbox, and fails when told to.
type watchedOutbox struct {
	outbox.Store
	rowsRead, rowsChanged atomic.Int64
	// dead fails every call, noRemovals those that remove, and noNotes those that write a note.
	dead, noRemovals, noNotes atomic.Bool
	// noNotices leaves them out, as a store may for the process's own rows.
	noNotices atomic.Bool
	// replacement, once set, takes the store's place.
	replacement atomic.Pointer[outbox.Store]
	// lag delays each Sync that writes nothing.
	lag time.Duration
	// settleLag delays each Settle, and readLag the answer to the next Read, in nanoseconds.
	settleLag, readLag atomic.Int64
	// afterPut, if set, runs between a Put and its answer.
	afterPut func() error
	*storeClock
}

// storeClock is how far the store's clock has been set back, and the last entry written before that.
type storeClock struct{ behind, versionAtStep atomic.Int64 }

func (s *site) setClockBack(by time.Duration) {
	s.clock.versionAtStep.Store(must(must(s.store.Outbox(s.t.Context())).Sync(s.t.Context(), outbox.SyncRequest{})).Version)
	s.clock.behind.Add(int64(by))
}

func (o *watchedOutbox) current() outbox.Store { return *cmp.Or(o.replacement.Load(), &o.Store) }

func (o *watchedOutbox) Outbox(context.Context) (outbox.Store, error) { return o, nil }

func (o *watchedOutbox) Sync(ctx context.Context, req outbox.SyncRequest) (outbox.SyncResult, error) {
	if o.dead.Load() {
		return outbox.SyncResult{}, errDown
	}
	if len(req.Writes) == 0 && req.Cursor != "" {
		work.Sleep(ctx, o.lag)
	}
	result, err := o.current().Sync(ctx, req)
	if o.noNotices.Load() && req.Writer != "" {
		result.Notices = nil
	}
	result.Now = result.Now.Add(-time.Duration(o.behind.Load()))
	for i := range result.Entries {
		if e := &result.Entries[i]; e.TTL != 0 && e.Version <= o.versionAtStep.Load() {
			e.TTL += time.Duration(o.behind.Load())
		}
	}
	return result, err
}

func (o *watchedOutbox) Put(ctx context.Context, req outbox.PutRequest) ([]outbox.PutResult, error) {
	results, err := o.current().Put(ctx, req)
	if err == nil && o.afterPut != nil {
		err = o.afterPut()
	}
	return results, err
}

func (o *watchedOutbox) Read(ctx context.Context, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
	if o.dead.Load() {
		return nil, errDown
	}
	results, err := o.current().Read(ctx, req)
	work.Sleep(ctx, time.Duration(o.readLag.Swap(0)))
	for _, r := range results {
		o.rowsRead.Add(int64(len(r.Rows)))
	}
	return results, err
}

func (o *watchedOutbox) Settle(ctx context.Context, req outbox.SettleRequest) ([]outbox.ChangeResult, error) {
	has := func(match func(outbox.Change) bool) bool { return slices.ContainsFunc(req.Changes, match) }
	switch {
	case o.dead.Load(), o.noRemovals.Load() && has(func(c outbox.Change) bool { return c.Action == outbox.Remove }):
		return nil, errDown
	case o.noNotes.Load() && has(func(c outbox.Change) bool { return len(c.Note) > 0 }):
		return nil, dlq.ErrOverflow
	}
	time.Sleep(time.Duration(o.settleLag.Load()))
	o.rowsChanged.Add(int64(len(req.Changes)))
	return o.current().Settle(ctx, req)
}

func hang(ctx context.Context, _ sink.Message) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(30 * time.Second):
		return context.DeadlineExceeded
	}
}

func taking(d time.Duration) func(context.Context, sink.Message) error {
	return func(context.Context, sink.Message) error { time.Sleep(d); return nil }
}

// mostAtOnce returns the most requests that were in flight together.
func mostAtOnce(requests []request) (most int) {
	type edge struct {
		at    time.Duration
		delta int
	}
	var edges []edge
	for _, r := range requests {
		if !r.ended {
			edges = append(edges, edge{r.began, 1})
		} else if r.end > r.began {
			edges = append(edges, edge{r.began, 1}, edge{r.end, -1})
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return int(2*(a.at-b.at)) + (a.delta-b.delta)/2 })
	n := 0
	for _, e := range edges {
		n += e.delta
		most = max(most, n)
	}
	return most
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func within[T int | int64 | float64 | time.Duration](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %v, want from %v to %v", what, got, least, most)
	}
}
