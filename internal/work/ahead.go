package work

import (
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
)

// Ahead yields what seq does, but has seq make each value while the loop is
// still busy with the one before. A loop that ends early waits for that value.
func Ahead[T any](seq iter.Seq2[T, error]) iter.Seq2[T, error] {
	type result struct {
		value T
		err   error
	}
	return func(yield func(T, error) bool) {
		results, stop := make(chan result), make(chan struct{})
		var maker sync.WaitGroup
		defer maker.Wait()
		defer close(stop)
		maker.Go(func() {
			defer close(results)
			for value, err := range seq {
				select {
				case results <- result{value, err}:
				case <-stop:
					return
				}
			}
		})
		for r := range results {
			if !yield(r.value, r.err) {
				return
			}
		}
	}
}

// Each calls do for every number below n, on all processors.
func Each(n int, do func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				do(i - 1)
			}
		})
	}
	workers.Wait()
}
