package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	allTenants     = 1000
	hangingTenants = 100
	// hangFor is the timeout of a send that hangs. A longer one would hold up the peers for longer.
	hangFor = time.Second
	// healthyEvery is the time between the healthy tenants' messages.
	healthyEvery = 2 * time.Millisecond
	// hangingPerHealthy makes 100 messages for each hanging tenant beside the row's 2,500 healthy ones.
	hangingPerHealthy = 4
	// isolationWorkers is a peer's concurrency.
	isolationWorkers = 1000
)

var errHung = errors.New("the receiver did not answer in time")

// ward is the receivers of an isolation row. Messages that are numbered below
// the trial's work are the healthy tenants', and the others hang.
type ward struct {
	*trial
	healthy *tally
	// arrived has the time of each healthy message's handler call, since began.
	began   time.Time
	arrived []atomic.Int64
	hung    atomic.Int64
	over    chan struct{}
}

func newWard(t *trial) *ward {
	return &ward{trial: t, healthy: newTally(t.work, nil), began: time.Now(), arrived: make([]atomic.Int64, t.work), over: make(chan struct{})}
}

func (w *ward) tenantOf(i int) int {
	if i >= w.work {
		return i % hangingTenants
	}
	return hangingTenants + i%(allTenants-hangingTenants)
}

func (w *ward) receive(ctx context.Context, i int) error {
	if i < w.work {
		if i >= 0 {
			w.arrived[i].Store(int64(time.Since(w.began)))
		}
		return w.healthy.note(i)
	}
	w.hung.Add(1)
	select {
	case <-time.After(hangFor):
	case <-ctx.Done():
	case <-w.over:
	}
	return errHung
}

// measure enqueues the hanging tenants' messages with fill, unless that is nil, and
// then the healthy ones with put, at a steady pace that waits for no answer.
func (w *ward) measure(fill func(bodies [][]byte), put func(body []byte)) {
	defer close(w.over)
	bodies, sent := numbered(w.work*(1+hangingPerHealthy)), make([]time.Duration, w.work)
	if fill != nil {
		fill(bodies[w.work:])
		w.analyze()
		w.await("a send that hangs", func() bool { return w.hung.Load() > 0 })
	}
	w.timed(func() {
		var senders errgroup.Group
		first := time.Now()
		for i := range sent {
			time.Sleep(time.Until(first.Add(time.Duration(i+1) * healthyEvery)))
			sent[i] = time.Since(w.began)
			senders.Go(func() error { return try(func() { put(bodies[i]) }) })
		}
		check(senders.Wait())
		w.healthy.wait(w.ctx)
	})
	w.healthy.verify(w.want)
	delays := make([]time.Duration, w.work)
	for i := range delays {
		delays[i] = time.Duration(w.arrived[i].Load()) - sent[i]
	}
	slices.Sort(delays)
	w.delay = delays[(len(delays)*99+99)/100-1]
}
