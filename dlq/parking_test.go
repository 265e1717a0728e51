package dlq_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/brokenstore"
)

// parkings are messages whose ids are their places.
type parkings []*dlq.Parking

func (f *fixture) parkings(n int) (ps parkings) {
	for i := range n {
		ps = append(ps, must(f.NewParking(f.t.Context(), "orders", sink.Message{ID: fmt.Sprint(i)}, dlq.Failure{})))
	}
	return ps
}

// try tries all at once, and returns the item ids of those that succeeded, by place.
func (ps parkings) try(ctx context.Context) map[int]string {
	var callers sync.WaitGroup
	var mu sync.Mutex
	stored := map[int]string{}
	for i, p := range ps {
		callers.Go(func() {
			if id, err := p.Try(ctx); err == nil {
				mu.Lock()
				defer mu.Unlock()
				stored[i] = id
			}
		})
		synctest.Wait()
	}
	callers.Wait()
	return stored
}

func TestTriesOfAParkingMakeOneItem(t *testing.T) {
	for name, patience := range map[string]time.Duration{"the store's time runs out": time.Hour, "the caller's runs out": 15 * time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, announced := &brokenstore.Mute{Store: must(memdlq.New())}, make(chan string, 100)
				f := newFixtureOn(t, store, dlq.Options{OnPark: func(item dlq.Item) { announced <- item.ID }})
				ps := f.parkings(20)
				store.On.Store(true)
				for range 3 {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					equal(t, "confirmed by a mute store", len(ps.try(ctx)), 0)
					cancel()
				}
				if landed := f.count(); landed < 2 {
					t.Fatalf("only %d writes landed unconfirmed", landed)
				}
				store.On.Store(false)
				time.Sleep(time.Minute)
				f.park("another caller's")
				ps.try(t.Context())
				stored := ps.try(t.Context())
				equal(t, "stored, items, announced", fmt.Sprint(len(stored), f.count(), len(announced)), "20 21 21")
				for place, id := range stored {
					equal(t, "the message of "+id, must(f.Get(t.Context(), id)).Message.ID, fmt.Sprint(place))
				}
			})
		})
	}
}

func TestAnUnconfirmedBatchThatOnlyPartlyFitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &brokenstore.Mute{Store: must(memdlq.New(memdlq.WithCapacity(6)))}
		f := newFixtureOn(t, store, dlq.Options{})
		ps := f.parkings(10)
		store.On.Store(true)
		ps.try(t.Context())
		store.On.Store(false)
		stored := ps.try(t.Context())
		equal(t, "stored", len(stored), 6)
		for _, id := range stored {
			must(f.Discard(t.Context(), id))
		}
		equal(t, "stored, items", fmt.Sprint(len(ps.try(t.Context())), f.count()), "10 4")
	})
}
