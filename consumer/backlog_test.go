package consumer_test

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/sink"
)

// BenchmarkBacklog drains a million waiting messages of 256 bytes, and reports
// the peak of the heap, garbage included. Redis needs about 400 MB for it.
func BenchmarkBacklog(b *testing.B) {
	const total, chunk = 1_000_000, 1000
	for _, s := range []shape{copying, list} {
		b.Run(s.form, func(b *testing.B) {
			client, source := newRace(b, s).client, s.source("backlog")
			messages := make([]sink.Message, chunk)
			for i := range messages {
				messages[i].Body = make([]byte, 256)
			}
			var peak uint64
			var took time.Duration
			for b.Loop() {
				must(client.FlushAll(b.Context()).Result())
				publisher := consumer.NewPublisher(client)
				for range total / chunk {
					must(0, publisher.Publish(b.Context(), source, messages...))
				}
				runtime.GC()

				var calls atomic.Int64
				c := consumer.New(client)
				sub := c.Handle(source, func(context.Context, sink.Message) error {
					calls.Add(1)
					return nil
				})
				heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
				began, stop := time.Now(), start(b, c)
				for calls.Load() < total {
					metrics.Read(heap)
					peak = max(peak, heap[0].Value.Uint64())
					time.Sleep(time.Millisecond)
				}
				stop()
				took += time.Since(began)
				status := sub.Status(b.Context())
				equal(b, "calls", calls.Load(), total)
				equal(b, "left in Redis", status.Backlog+status.Pending, 0)
			}
			b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
			b.ReportMetric(float64(b.N)*total/took.Seconds(), "msgs/s")
			b.ReportMetric(0, "ns/op")
		})
	}
}
