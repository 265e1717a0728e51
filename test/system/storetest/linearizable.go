package storetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
)

// Many short histories keep the search for an order small.
const (
	histories   = 16
	clients     = 4
	callsEach   = 12
	searchLimit = time.Minute
	capacity    = 12
)

// Linearizable has clients on two handles add, get, lease, settle and remove
// the same few records at once. It fails unless some order of the calls, in
// keeping with when each began and ended, explains every answer.
func Linearizable(t testing.TB, h conformance.Harness) {
	t.Helper()
	retention := dlq.Retention{Capacity: capacity}
	s := subject{storage: h.New(t, retention)}
	s.open(t)
	second, err := s.storage.Second(t.Context(), s.store)
	handles := []dlq.Store{s.store, opened(t, second, err)}

	for seed := range uint64(histories) {
		start := newState(retention)
		history, err := record(t.Context(), handles, seed, start)
		if err != nil {
			t.Fatalf("history %d: %v", seed, err)
		}
		switch porcupine.CheckOperationsTimeout(specification(start), history, searchLimit) {
		case porcupine.Ok:
		case porcupine.Illegal:
			t.Fatalf("history %d is not linearizable. It starts from %+v\n%s", seed, start, describe(history))
		case porcupine.Unknown:
			t.Fatalf("history %d could not be decided in %s", seed, searchLimit)
		}
	}
}

// record brings a new sink and start to a state with free records and leases
// that have run out, then runs the clients and returns what they saw.
func record(ctx context.Context, handles []dlq.Store, seed uint64, start *state) ([]porcupine.Operation, error) {
	shared := &known{}
	newClient := func(n int) *client {
		return &client{
			store: handles[n%len(handles)], sinks: []string{fmt.Sprint("history", seed)}, known: shared,
			key: dlq.Key{Writer: fmt.Sprint("writer", n)}, draw: rand.New(rand.NewPCG(seed, uint64(n))).IntN,
		}
	}
	first := newClient(clients)
	for _, next := range []func() call{first.add, first.add, first.lease} {
		c := next()
		if err := first.run(ctx, c); err != nil {
			return nil, err
		}
		if err := c.apply(start); err != nil {
			return nil, fmt.Errorf("%T %+v: %w", c, c, err)
		}
	}
	waitOutBrief(start)

	var clock atomic.Int64
	history := make([]porcupine.Operation, clients*callsEach)
	group, ctx := errgroup.WithContext(ctx)
	begin := make(chan struct{})
	for n := range clients {
		c := newClient(n)
		group.Go(func() error {
			<-begin
			for i := range callsEach {
				next := pick(c, c.add, c.addMembers, c.getOne, c.lease, c.lease, c.settle, c.settle, c.remove)()
				began := clock.Add(1)
				if err := c.run(ctx, next); err != nil {
					return fmt.Errorf("%T %+v: %w", next, next, err)
				}
				history[n*callsEach+i] = porcupine.Operation{ClientId: n, Input: next, Call: began, Return: clock.Add(1)}
			}
			return nil
		})
	}
	close(begin)
	return history, group.Wait()
}

func specification(start *state) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return start },
		Step: func(before, input, _ any) (bool, any) {
			after := before.(*state).clone()
			return input.(call).apply(after) == nil, after
		},
		Equal: reflect.DeepEqual,
	}
}

func describe(history []porcupine.Operation) string {
	slices.SortFunc(history, func(a, b porcupine.Operation) int { return int(a.Call - b.Call) })
	var text strings.Builder
	for _, op := range history {
		fmt.Fprintf(&text, "%3d..%-3d client %d: %T %+v\n", op.Call, op.Return, op.ClientId, op.Input, op.Input)
	}
	return text.String()
}
