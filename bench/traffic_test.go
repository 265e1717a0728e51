package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

func durableStores() []kind { return fourStores()[1:] }

// site is an outbox on default settings, but for its capacity, and the receivers of its one sink.
type site struct {
	*scope
	stores
	at place
	// delivered counts the sends that succeeded.
	delivered atomic.Int64
	// answer, unless nil, is asked about every message but those of the steady flow.
	answer atomic.Pointer[func(context.Context, sink.Message) error]

	mu     sync.Mutex
	delays []time.Duration
}

var errRefused = errors.New("503 Service Unavailable")

func newSite(s *scope, server backend) *site {
	at := server(s)
	return &site{scope: s, at: at, stores: roomy{at}.open(s)}
}

func (st *site) set(answer func(context.Context, sink.Message) error) { st.answer.Store(&answer) }

// process starts one more Parsec.
func (st *site) process(options parsec.SinkOptions, workers bool) *parsec.Parsec {
	return st.start(st.scope, parsec.Options{
		Sinks: []sink.Sink{sink.Func(topic, st.send)}, PerSink: map[string]parsec.SinkOptions{topic: options},
		NoWorkers: !workers, Logger: logAt(slog.LevelError),
	})
}

func (st *site) worker() *parsec.Parsec { return st.process(parsec.SinkOptions{}, true) }

func (st *site) send(ctx context.Context, m sink.Message) error {
	if m.Subject != "" {
		st.arrived(m)
		return nil
	}
	if answer := st.answer.Load(); answer != nil {
		if err := (*answer)(ctx, m); err != nil {
			return err
		}
	}
	st.delivered.Add(1)
	return nil
}

// timed returns a message whose delay the site will note.
func timed(tenant string) sink.Message {
	return sink.Message{Tenant: tenant, Subject: time.Now().Format(time.RFC3339Nano), Body: text(bodyBytes)}
}

func (st *site) arrived(m sink.Message) {
	delay := time.Since(must(time.Parse(time.RFC3339Nano, m.Subject)))
	st.mu.Lock()
	defer st.mu.Unlock()
	st.delays = append(st.delays, delay)
}

// takeDelays waits for n timed messages, and returns their delays.
func (st *site) takeDelays(n int) (delays []time.Duration) {
	st.await("the steady flow", func() bool {
		st.mu.Lock()
		defer st.mu.Unlock()
		if len(st.delays) >= n {
			delays, st.delays = st.delays, nil
		}
		return delays != nil
	})
	return delays
}

// flow enqueues 250 messages a second, spread over some healthy tenants, for as
// long as during takes. It returns the delays from the call of Enqueue to that of the sink.
func (st *site) flow(p *parsec.Parsec, tenants int, during func()) []time.Duration {
	var senders sync.WaitGroup
	done, n := make(chan struct{}), 0
	senders.Go(func() {
		for tick := time.Tick(4 * time.Millisecond); ; n++ {
			select {
			case <-tick:
			case <-done:
				return
			}
			m := timed(fmt.Sprint("healthy", n%tenants))
			senders.Go(func() { must(p.Enqueue(st.ctx, topic, m)) })
		}
	})
	during()
	close(done)
	senders.Wait()
	return st.takeDelays(n)
}

// lasting returns a function that takes d, times -scale.
func lasting(d time.Duration) func() {
	return func() { time.Sleep(max(time.Duration(float64(d)**scale), d/8)) }
}

func reportP99(b *testing.B, name string, delays []time.Duration) {
	b.ReportMetric(percentile(delays, 99)/1000, name+"-p99-ms")
}

// drain starts a process on what is waiting, and returns how many of n it delivers a second.
func (st *site) drain(n int) float64 {
	st.at.analyze()
	left, before, began := st.waiting(st.scope)-n, st.delivered.Load(), time.Now()
	p := st.worker()
	st.await("the backlog", func() bool { return st.delivered.Load()-before >= int64(n) })
	speed := float64(n) / time.Since(began).Seconds()
	st.await("the removals", func() bool { return st.waiting(st.scope) <= left })
	check(p.Close())
	expect("messages delivered", st.delivered.Load()-before, n)
	return speed
}
