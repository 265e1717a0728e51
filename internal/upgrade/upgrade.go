// Package upgrade moves the messages of format 1 outboxes to the present one,
// while other processes of either format may be working on them. README.md says
// why no message is lost or doubled.
package upgrade

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/delivery"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/format1"
	"github.com/parsec/parsec/internal/work"
)

const (
	// startWait is the longest that a backlog delays the start of a process.
	startWait = 3 * time.Second
	// The time between passes is a hundredth of the time since one last found a
	// message, within these bounds.
	minPoll = time.Second
	maxPoll = 15 * time.Second
	// anySink makes Stat cheap where only the store's identity is wanted.
	anySink = "any"
)

// Mover empties the format 1 outboxes of one store. A nil Mover has nothing to move.
type Mover struct {
	engine  *delivery.Engine
	holder  string
	running *work.Set
	// turn is held during a pass, and guards sources.
	turn    chan struct{}
	sources []*source

	mu      sync.Mutex
	waiting int64 // as of the last page that was moved
	failure error // of the last pass
}

// source is a place where a format 1 outbox may be.
type source struct {
	store format1.Store
	// own chooses the store's own log in place of the outbox beside it. That may
	// be someone's DLQ too, so its records with a Reason are left alone.
	own bool

	old    format1.Outbox // nil until it is open
	absent bool
	// passed has, by sink, the start of the log that holds no message.
	passed map[string]prefix
}

// Start moves the outbox beside store and, with own, the store's own log too. It
// returns when they are empty, or after a few seconds, and goes on until Close.
// The engine must have started.
func Start(ctx context.Context, engine *delivery.Engine, store format1.Store, own bool) *Mover {
	m := &Mover{engine: engine, holder: rand.Text(), running: work.NewSet(), turn: make(chan struct{}, 1), sources: []*source{{store: store}}}
	if own {
		m.sources = append(m.sources, &source{store: store, own: true})
	}
	firstPass := work.NewSignal()
	background, end, _ := m.running.Begin(context.Background())
	go func() {
		defer end()
		defer m.release()
		m.run(background, firstPass)
	}()
	firstPass.Sleep(ctx, startWait)
	return m
}

func (m *Mover) run(ctx context.Context, passed work.Signal) {
	for lastFound, failing := time.Now(), false; ; {
		found, watched, err := m.pass(ctx)
		passed.Send()
		if err != nil && !failing && ctx.Err() == nil {
			m.engine.Logger.Error("cannot move messages from the format 1 outbox; they stay there", "error", err)
		}
		wait := min(max(time.Since(lastFound)/100, minPoll), maxPoll)
		if failing = err != nil; failing {
			wait = max(wait, m.engine.LeaseTTL/2)
		} else if found {
			lastFound, wait = time.Now(), minPoll
		}
		if !watched || !work.Sleep(ctx, wait) {
			return
		}
	}
}

// pass moves every message that no other process holds. It reports whether it
// met any, and whether there is an old outbox in which more could appear.
func (m *Mover) pass(ctx context.Context) (found, watched bool, err error) {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return false, true, ctx.Err()
	}
	var logs []*log
	var waiting int64
	for _, s := range m.sources {
		more, failure := m.logsOf(ctx, s)
		logs, watched, err = append(logs, more...), watched || !s.absent, cmp.Or(err, failure)
	}
	for _, l := range logs {
		waiting += l.waiting
	}
	m.update(func() { m.waiting = waiting })
	if len(logs) > 0 {
		err = cmp.Or(m.moveAll(ctx, logs), err)
	}
	m.update(func() { m.failure, found = err, waiting > 0 })
	return found, watched, err
}

func (m *Mover) moveAll(ctx context.Context, logs []*log) (err error) {
	// Leasing what cannot be stored would only keep it from a process that can send it.
	if _, err := m.engine.Stat(ctx); err != nil {
		return err
	}
	// The sinks take turns, so that one's backlog does not hold up the others.
	for ; len(logs) > 0 && ctx.Err() == nil; logs = logs[1:] {
		l, before := logs[0], logs[0].waiting
		more, failure := m.movePage(ctx, l)
		m.update(func() { m.waiting += l.waiting - before })
		if err = cmp.Or(err, failure); more && failure == nil {
			logs = append(logs, l)
		}
	}
	return cmp.Or(err, ctx.Err())
}

// logsOf returns the sinks of a source that have records.
func (m *Mover) logsOf(ctx context.Context, s *source) (logs []*log, err error) {
	ctx, cancel := context.WithTimeout(ctx, m.engine.StoreTimeout)
	defer cancel()
	if s.old == nil && !s.absent {
		err = m.open(ctx, s)
	}
	if s.old == nil {
		return nil, err
	}
	stats, err := s.old.Stat(ctx, "")
	for _, sink := range stats.Sinks {
		if passed := s.passed[sink.Name]; sink.Count > 0 {
			logs = append(logs, &log{source: s, identity: stats.Identity, sink: sink.Name, after: passed.last, waiting: max(sink.Count-passed.count, 0)})
		}
	}
	return logs, err
}

func (m *Mover) open(ctx context.Context, s *source) (err error) {
	var old format1.Outbox = s.store
	if !s.own {
		if old, err = s.store.Format1Outbox(ctx); err != nil {
			if s.absent = errors.Is(err, errcode.NoStore); s.absent {
				return nil
			}
			return err
		}
	}
	ours, errDLQ := m.engine.DLQStore.Stat(ctx, anySink)
	theirs, errOld := old.Stat(ctx, anySink)
	if err = cmp.Or(errDLQ, errOld); err == nil && ours.Identity != theirs.Identity {
		s.old, s.passed = old, map[string]prefix{}
		return nil
	}
	if s.absent = err == nil; !s.own {
		err = cmp.Or(err, old.Close())
	}
	return err
}

func (m *Mover) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *Mover) state() (waiting int64, failure error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.waiting, m.failure
}

// Warnings says what has yet to move, and why it cannot.
func (m *Mover) Warnings() (warnings []string) {
	if m == nil {
		return nil
	}
	waiting, failure := m.state()
	if waiting > 0 {
		warnings = append(warnings, fmt.Sprintf("%d messages have yet to move from the format 1 outbox, and are not counted or listed until they have", waiting))
	}
	if failure != nil {
		warnings = append(warnings, "cannot move messages from the format 1 outbox: "+failure.Error())
	}
	return warnings
}

// Finish returns once every message has moved, for callers that must see them
// all. It fails if another process keeps some for longer than a dead one could.
func (m *Mover) Finish(ctx context.Context) error {
	if m == nil {
		return nil
	}
	ctx, end, ok := m.running.Begin(ctx)
	if !ok {
		return delivery.ErrClosed
	}
	defer end()
	const format1LeaseTTL = 30 * time.Second
	for tries := (format1LeaseTTL + m.engine.LeaseTTL) / minPoll; ; tries-- {
		if _, _, err := m.pass(ctx); err != nil {
			return errcode.Unavailable.Default(fmt.Errorf("moving messages from the format 1 outbox: %w", err))
		}
		waiting, _ := m.state()
		if waiting == 0 {
			return nil
		}
		if tries == 0 || !work.Sleep(ctx, minPoll) {
			return errcode.Busy.Errorf("another process holds %d messages in the format 1 outbox; stop or upgrade the processes of the earlier release", waiting)
		}
	}
}

// Close stops the moving, and waits within grace for the page in hand. It must
// come before the engine's.
func (m *Mover) Close(grace time.Duration) {
	if m != nil {
		m.running.Close(grace)
	}
}

// release closes the outbox that the Mover opened.
func (m *Mover) release() {
	m.turn <- struct{}{}
	defer func() { <-m.turn }()
	for _, s := range m.sources {
		if s.old != nil && !s.own {
			_ = s.old.Close() // it only lets go of the store that it is beside
		}
	}
}
