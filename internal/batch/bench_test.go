package batch_test

import (
	"context"
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/internal/batch"
)

// BenchmarkReturningCallers reports how many of 64 callers, who each do a little
// work and come straight back, share a flush.
func BenchmarkReturningCallers(b *testing.B) {
	flushes := 0
	group := batch.New(1000, 1<<20, func(context.Context, []*[sha256.Size]byte) {
		flushes++
		time.Sleep(200 * time.Microsecond)
	})
	var callers sync.WaitGroup
	var calls atomic.Int64
	body := make([]byte, 4<<10)
	for range 64 {
		callers.Go(func() {
			for calls.Add(1) <= int64(b.N) {
				if err := group.Do(b.Context(), new(sha256.Sum256(body)), 1); err != nil {
					b.Error(err)
				}
			}
		})
	}
	callers.Wait()
	b.ReportMetric(float64(b.N)/float64(flushes), "items/flush")
}
