package dispatch

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
)

// Dispatcher owns the background work of a process: a lane of outbox workers
// for each sink, and the automatic replays.
type Dispatcher struct {
	dlq, outbox *dlq.Queue
	logger      *slog.Logger
	lanes       map[string]*lane
	work        *work.Set
	// accused is held while a message that has already killed a process is sent
	// again, so that two such messages cannot be charged for each other.
	accused sync.Mutex
}

// Config is what a Dispatcher works on.
type Config struct {
	DLQ *dlq.Queue
	// Outbox may be nil.
	Outbox *dlq.Queue
	Gates  []*Gate
	// AutoReplay is by sink name.
	AutoReplay map[string]Schedule
	// Poll is how often to look for work that other processes left in the outbox.
	Poll   time.Duration
	Logger *slog.Logger
}

// Schedule is a sink's automatic replay.
type Schedule struct {
	Every  time.Duration
	Policy dlq.Recovery
}

// Start begins the work, which runs until Close.
func Start(cfg Config) *Dispatcher {
	d := &Dispatcher{dlq: cfg.DLQ, outbox: cfg.Outbox, logger: cfg.Logger, lanes: map[string]*lane{}, work: work.NewSet()}
	for _, gate := range cfg.Gates {
		if schedule, ok := cfg.AutoReplay[gate.Name()]; ok {
			d.spawn(func(ctx context.Context) { d.autoReplay(ctx, gate, schedule) })
		}
		if d.outbox != nil {
			l := newLane(d, gate)
			d.lanes[gate.Name()] = l
			d.spawn(l.run)
		}
	}
	if len(d.lanes) > 0 {
		d.spawn(func(ctx context.Context) { d.poll(ctx, cfg.Poll) })
	}
	return d
}

// Wake tells a sink's workers that the outbox has a message for them.
func (d *Dispatcher) Wake(sinkName string) {
	if l := d.lanes[sinkName]; l != nil {
		l.wake.send()
	}
}

// Close cancels the sends in flight, returns their messages to the outbox, and
// reports whether that was done within grace.
func (d *Dispatcher) Close(grace time.Duration) bool { return d.work.Close(grace) }

func (d *Dispatcher) spawn(loop func(context.Context)) {
	ctx, end, _ := d.work.Begin(context.Background())
	go func() {
		defer end()
		loop(ctx)
	}()
}

// poll wakes the lanes that have messages. One call serves every sink.
func (d *Dispatcher) poll(ctx context.Context, every time.Duration) {
	for reachable := true; ; {
		stats, err := d.outbox.Stats(ctx)
		if err != nil && reachable && ctx.Err() == nil {
			d.logger.Error("cannot read the outbox; its messages wait", "error", err)
		} else if err == nil && !reachable {
			d.logger.Info("the outbox can be read again")
		}
		reachable = err == nil
		for _, s := range stats.Sinks {
			if s.Count > 0 {
				d.Wake(s.Name)
			}
		}
		if !work.Sleep(ctx, every) {
			return
		}
	}
}

// autoReplay makes a round at the start, on schedule, and when a breaker closes.
func (d *Dispatcher) autoReplay(ctx context.Context, gate *Gate, schedule Schedule) {
	ctx = dlq.WithActor(ctx, "auto_replay")
	for {
		if gate.closedFor() == 0 {
			if _, err := d.dlq.Recover(ctx, gate.Name(), schedule.Policy); err != nil && ctx.Err() == nil {
				d.logger.Error("automatic replay failed", "sink", gate.Name(), "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-gate.endpoints.recovered:
		case <-time.After(schedule.Every):
		}
	}
}
