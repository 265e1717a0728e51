// Package outboxtest compares an outbox.Store with a simple model of the contract,
// under seeded calls made one at a time ([Model]) and at once ([Linearizable]).
// Both take two handles on the same empty storage, as two processes would have.
package outboxtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/outbox"
)

// Many short runs keep a failure readable, and the search for an order small.
const (
	seeds           = 16
	steps           = 60
	clients         = 4
	callsEach       = 10
	searchTimeLimit = time.Minute
)

// run is the calls of one seed. It has a sink of its own, which is as good as new storage.
type run struct {
	seed  uint64
	known known
	start outbox.SyncResult
}

func newRun(ctx context.Context, store outbox.Store, seed uint64) (r *run, err error) {
	r = &run{seed: seed, known: known{versions: map[string]int64{}}}
	r.start, err = store.Sync(ctx, outbox.SyncRequest{Watch: true})
	return r, err
}

func (r *run) client(n int) *client {
	// The time is ahead of the store's clock, by which it may forget unique ids.
	now := outbox.TimeOf(time.Date(2200, time.January, 1, int(r.seed), 0, 0, 0, time.UTC))
	return &client{
		sink: fmt.Sprint("sink", r.seed), known: &r.known, now: now,
		random: rand.New(rand.NewPCG(r.seed, uint64(n))), key: outbox.Key{Writer: fmt.Sprintf("seed%dwriter%d", r.seed, n)},
	}
}

// Model makes random calls, one at a time and through either handle, and returns
// the first answer that the model does not allow.
func Model(ctx context.Context, handles [2]outbox.Store) error {
	for seed := range uint64(seeds) {
		r, err := newRun(ctx, handles[0], seed)
		if err != nil {
			return err
		}
		c, m := r.client(0), newModel()
		var made []string
		step := func(next call) error {
			if err := c.run(ctx, pick(c, handles[:]...), next); err != nil {
				return err
			}
			made = append(made, describe(next))
			if err := next.apply(m); err != nil {
				return fmt.Errorf("%s\nseed %d: the store and the model disagree at the last call: %w", strings.Join(made, "\n"), seed, err)
			}
			return nil
		}
		count := func() call { return &countCall{sink: c.sink} }
		for range steps {
			c.now++
			if err := step(pick(c, c.put, c.put, c.put, c.settle, c.settle, c.settle, c.read, c.read, c.scan, c.scan, c.write, count)()); err != nil {
				return err
			}
		}
		for _, next := range c.readAll(r.start) {
			if err := step(next); err != nil {
				return err
			}
		}
	}
	return nil
}

// Linearizable has clients put, read and settle the same few rows, and write the
// same entries, at once. It fails unless some order of the calls, in keeping with
// when each began and ended, explains every answer and what the store holds at the end.
func Linearizable(ctx context.Context, handles [2]outbox.Store) error {
	specification := porcupine.Model{
		Init: func() any { return newModel() },
		Step: func(before, input, _ any) (bool, any) {
			after := before.(*model).clone()
			return input.(call).apply(after) == nil, after
		},
		Equal: reflect.DeepEqual,
	}
	for seed := range uint64(seeds) {
		history, err := record(ctx, handles, seed)
		if err != nil {
			return err
		}
		switch porcupine.CheckOperationsTimeout(specification, history, searchTimeLimit) {
		case porcupine.Ok:
		case porcupine.Unknown:
			return fmt.Errorf("seed %d could not be decided in %s", seed, searchTimeLimit)
		case porcupine.Illegal:
			slices.SortFunc(history, func(a, b porcupine.Operation) int { return int(a.Call - b.Call) })
			var text strings.Builder
			for _, op := range history {
				fmt.Fprintf(&text, "%3d..%-3d client %d: %s\n", op.Call, op.Return, op.ClientId, describe(op.Input.(call)))
			}
			return fmt.Errorf("%sseed %d is not linearizable", &text, seed)
		}
	}
	return nil
}

// record runs the clients of one seed, and returns what they saw.
func record(ctx context.Context, handles [2]outbox.Store, seed uint64) ([]porcupine.Operation, error) {
	r, err := newRun(ctx, handles[0], seed)
	if err != nil {
		return nil, err
	}
	var clock atomic.Int64
	seen := make([][]porcupine.Operation, clients)
	timed := func(c *client, n int, next call) error {
		began := clock.Add(1)
		err := c.run(ctx, handles[n%len(handles)], next)
		seen[n] = append(seen[n], porcupine.Operation{ClientId: n, Input: next, Call: began, Return: clock.Add(1)})
		return err
	}
	var group errgroup.Group
	begin := make(chan struct{})
	for n := range clients {
		group.Go(func() error {
			c := r.client(n)
			<-begin
			for range callsEach {
				if err := timed(c, n, pick(c, c.put, c.put, c.settle, c.settle, c.readOne, c.write)()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	close(begin)
	if err := group.Wait(); err != nil {
		return nil, err
	}
	last := r.client(0)
	for _, next := range last.readAll(r.start) {
		if err := timed(last, 0, next); err != nil {
			return nil, err
		}
	}
	return slices.Concat(seen...), nil
}
