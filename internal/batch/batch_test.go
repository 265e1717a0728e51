package batch_test

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/parsec/parsec/internal/batch"
)

func TestWhatQueuesDuringAFlushSharesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var flushed [][]int
		release := make(chan struct{})
		g := batch.New(3, 100, func(_ context.Context, items []*int) {
			<-release
			var values []int
			for _, item := range items {
				values = append(values, *item)
			}
			flushed = append(flushed, values)
		})
		leaving, leave := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		for i, size := range []int{1, 1, 1, 1, 1, 500, 1} {
			callers.Go(func() {
				ctx, want := t.Context(), error(nil)
				if i == 2 {
					ctx, want = leaving, context.Canceled
				}
				if err := g.Do(ctx, &i, size); !errors.Is(err, want) {
					t.Errorf("caller %d: %v", i, err)
				}
			})
			synctest.Wait()
		}
		leave()
		synctest.Wait()
		close(release)
		callers.Wait()
		g.Wait()
		if want := [][]int{{0}, {1, 3}, {4}, {5}, {6}}; !reflect.DeepEqual(flushed, want) {
			t.Errorf("flushed %v, want %v", flushed, want)
		}
	})
}
