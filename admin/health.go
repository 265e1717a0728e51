package admin

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/work"
)

const (
	reporterTimeout = 2 * time.Second
	storeTimeout    = 3 * time.Second
	// probeGrace is how long past its time limit a check may take to say what went wrong.
	probeGrace = 500 * time.Millisecond
	// readyFor is how long /readyz keeps an answer.
	readyFor = time.Second
)

// probe runs a check on behalf of any number of callers, one run at a time. A
// check that hangs therefore holds one goroutine, and no caller.
type probe[T any] struct {
	work    *work.Set
	timeout time.Duration
	check   func(context.Context) T

	mu     sync.Mutex
	latest *probeRun[T]
}

type probeRun[T any] struct {
	overdue time.Time
	done    chan struct{}
	ended   time.Time // guarded by the probe's lock
	result  T
}

// get returns the result of the run in hand, of one that ended within maxAge, or of a new one.
func (p *probe[T]) get(maxAge time.Duration) (none T, _ error) {
	if !p.work.Enter() {
		return none, errClosed
	}
	defer p.work.Leave()
	p.mu.Lock()
	run := p.latest
	if run == nil || !run.ended.IsZero() && time.Since(run.ended) >= maxAge {
		ctx, end, ok := p.work.Begin(context.Background())
		if !ok {
			p.mu.Unlock()
			return none, errClosed
		}
		run = &probeRun[T]{overdue: time.Now().Add(p.timeout + probeGrace), done: make(chan struct{})}
		p.latest = run
		go func() {
			defer end()
			p.run(ctx, run)
		}()
	}
	ended := !run.ended.IsZero()
	p.mu.Unlock()
	if !ended {
		select {
		case <-run.done:
		case <-time.After(time.Until(run.overdue)):
			return none, errcode.Unavailable.Errorf("no answer within %s", p.timeout)
		}
	}
	return run.result, nil
}

func (p *probe[T]) run(ctx context.Context, run *probeRun[T]) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	run.result = p.check(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	run.ended = time.Now()
	close(run.done)
}

// reports returns a function that asks all reporters, side by side.
func reports(set *work.Set, reporters map[string]Reporter, logger *slog.Logger) func(context.Context) []service.Report {
	names := slices.Sorted(maps.Keys(reporters))
	probes := make([]*probe[Report], len(names))
	for i, name := range names {
		report := reporters[name]
		probes[i] = &probe[Report]{work: set, timeout: reporterTimeout, check: func(ctx context.Context) (r Report) {
			defer func() {
				if value := recover(); value != nil {
					logger.Error("a health reporter panicked", "reporter", name, "panic", value)
					r.LastError = "the reporter panicked"
				}
			}()
			return report(ctx)
		}}
	}
	return func(context.Context) []service.Report {
		all := make([]service.Report, len(names))
		var asking sync.WaitGroup
		for i, name := range names {
			asking.Go(func() {
				r, err := probes[i].get(0)
				if err != nil {
					r.LastError = err.Error()
				}
				all[i] = service.Report{Name: name, Healthy: r.Healthy, LastError: r.LastError, Gauges: r.Gauges, Counters: r.Counters}
			})
		}
		asking.Wait()
		return all
	}
}

// statusFunc returns a status that is no older than maxAge, within a few seconds.
type statusFunc func(maxAge time.Duration) service.Status

func statusProbe(set *work.Set, svc service.Service) statusFunc {
	orFailed := func(s service.Status, err error) service.Status {
		if err != nil {
			return service.Status{StoreError: errcode.Line(err)}
		}
		return s
	}
	p := &probe[service.Status]{work: set, timeout: storeTimeout, check: func(ctx context.Context) service.Status {
		return orFailed(svc.Status(ctx))
	}}
	return func(maxAge time.Duration) service.Status { return orFailed(p.get(maxAge)) }
}

// readiness says what is wrong only to a caller whose token may read status.
func readiness(status statusFunc, tokens *auth.Tokens) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s := status(readyFor)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if s.Healthy {
			fmt.Fprintln(w, "ready")
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(w, "not ready")
		caller, _ := tokens.Identify(r)
		if !caller.Role.In(auth.Readers) {
			return
		}
		s = statusFor(caller, s)
		if s.StoreError != "" {
			fmt.Fprintf(w, "store: %q\n", s.StoreError)
		}
		for _, report := range s.Reporters {
			if !report.Healthy {
				fmt.Fprintf(w, "reporter %q: %q\n", report.Name, report.LastError)
			}
		}
	}
}
