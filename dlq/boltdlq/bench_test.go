package boltdlq

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

// BenchmarkPark takes turns between Queue.Park and bare bbolt, all synced, and
// reports how many times faster Park is.
func BenchmarkPark(b *testing.B) {
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprintf("goroutines=%d", goroutines), func(b *testing.B) {
			s, body := open(b, newPath(b)), make([]byte, 256)
			q := must(dlq.New(s, dlq.Options{Sinks: []sink.Sink{sink.Func("s", func(context.Context, sink.Message) error { return nil })}}))
			defer q.Close()
			park := func() {
				must(q.Park(b.Context(), "s", sink.Message{Body: body}, dlq.Failure{Reason: "exhausted", Attempts: 5, Error: "503"}))
			}

			db := must(bolt.Open(newPath(b), fileMode, nil))
			defer db.Close()
			put := func(tx *bolt.Tx) error {
				bucket := must(tx.CreateBucketIfNotExists([]byte("s")))
				return bucket.Put(binary.BigEndian.AppendUint64(nil, must(bucket.NextSequence())), body)
			}

			const calls = 8 // by each goroutine in each turn
			turn := func(call func()) time.Duration {
				var wg sync.WaitGroup
				start := time.Now()
				for range goroutines {
					wg.Go(func() {
						for range calls {
							call()
						}
					})
				}
				wg.Wait()
				return time.Since(start)
			}
			var ours, update, batch time.Duration
			for b.Loop() {
				ours += turn(park)
				update += turn(func() { check(db.Update(put)) })
				if goroutines > 1 {
					batch += turn(func() { check(db.Batch(put)) })
				}
			}
			parked := int64(b.N * goroutines * calls)
			if count := must(s.Stat(b.Context(), "s")).Sinks[0].Count; count != parked {
				b.Fatalf("parked %d, stored %d", parked, count)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(parked)/ours.Seconds(), "parks/s")
			b.ReportMetric(update.Seconds()/ours.Seconds(), "x-Update")
			if goroutines > 1 {
				b.ReportMetric(batch.Seconds()/ours.Seconds(), "x-Batch")
			}
		})
	}
}

// BenchmarkAtScale shows that these calls do not slow down as a queue grows.
func BenchmarkAtScale(b *testing.B) {
	for _, count := range []int{1000, 1_000_000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			s := open(b, newPath(b))
			for range count / dlq.MaxBatch {
				leaseIDs(s, "h", add(s, "", records(dlq.MaxBatch, 256))...)
			}
			b.Run("Stat", func(b *testing.B) {
				for b.Loop() {
					must(s.Stat(b.Context(), "s"))
				}
			})
			b.Run("Scan", func(b *testing.B) {
				for b.Loop() {
					if page, _, err := s.Scan(b.Context(), dlq.ScanRequest{Sink: "s", Reverse: true, Limit: 100, MaxBytes: 1 << 20}); len(page) != 100 {
						b.Fatal(len(page), err)
					}
				}
			})
		})
	}
}
