package redisdlq_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// timed shares n calls of op among some goroutines.
func timed(b *testing.B, n, goroutines int, op func() error) time.Duration {
	var group errgroup.Group
	var started atomic.Int64
	began := time.Now()
	for range goroutines {
		group.Go(func() (err error) {
			for err == nil && started.Add(1) <= int64(n) {
				err = op()
			}
			return err
		})
	}
	check(b, group.Wait())
	return time.Since(began)
}

// BenchmarkPark reports as "x-XADD" how many times as fast Park is as one plain
// XADD for each message. The two take turns, so that noise falls on both.
func BenchmarkPark(b *testing.B) {
	url, ctx := testserver.OwnRedis(b).URL, context.Background()
	client := connect(b, url+"?pool_size=64")
	message := sink.Message{Body: make([]byte, 256)}
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) {
			check(b, client.FlushAll(ctx).Err())
			queue, err := dlq.New(open(b, url, redisdlq.WithCapacity(1<<40)), dlq.Options{})
			check(b, err)
			defer queue.Close()
			var ours, plain time.Duration
			for left, turn := b.N, 100*goroutines; left > 0; left -= turn {
				ours += timed(b, min(left, turn), goroutines, func() error {
					_, err := queue.Park(ctx, sinkName, message, dlq.Failure{Attempts: 5, Error: "503 Service Unavailable"})
					return err
				})
				plain += timed(b, min(left, turn), goroutines, func() error {
					return client.XAdd(ctx, &redis.XAddArgs{Stream: "plain", Values: []any{"body", message.Body}}).Err()
				})
			}
			if n := client.XLen(ctx, stream).Val(); n != int64(b.N) {
				b.Fatalf("%d of %d messages were parked", n, b.N)
			}
			b.ReportMetric(float64(ours.Nanoseconds())/float64(b.N), "ns/op")
			b.ReportMetric(plain.Seconds()/ours.Seconds(), "x-XADD")
		})
	}
}

// BenchmarkScan reports as "x-XREVRANGE" how many times as fast a page of 100 is
// as the client's own XREVRANGE of the same entries.
func BenchmarkScan(b *testing.B) {
	url, ctx := testserver.OwnRedis(b).URL, context.Background()
	s, client := open(b, url), connect(b, url)
	add(b, s, request(dlq.MaxBatch, 320))
	var ours, plain time.Duration
	for b.Loop() {
		began := time.Now()
		records, _, err := s.Scan(ctx, dlq.ScanRequest{Sink: sinkName, Reverse: true, Limit: 100, MaxBytes: plenty})
		between := time.Now()
		entries := client.XRevRangeN(ctx, stream, "+", "-", 100).Val()
		ours, plain = ours+between.Sub(began), plain+time.Since(between)
		if len(records) != 100 || len(entries) != 100 {
			b.Fatalf("read %d records and %d entries: %v", len(records), len(entries), err)
		}
	}
	b.ReportMetric(float64(ours.Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(plain.Seconds()/ours.Seconds(), "x-XREVRANGE")
}

// BenchmarkDrain times a record's whole stay: Add, Lease and Remove, in batches of 100.
func BenchmarkDrain(b *testing.B) {
	s, ctx := open(b, testserver.OwnRedis(b).URL), context.Background()
	req := request(100, 320)
	add(b, s, req)
	for b.Loop() {
		req.Key.Seq++
		ids := add(b, s, req)
		if grants, err := s.Lease(ctx, dlq.LeaseRequest{Sink: sinkName, Holder: "ada", TTL: time.Hour, IDs: ids}); len(grants) != 100 {
			b.Fatalf("leased %d records: %v", len(grants), err)
		}
		check(b, s.Remove(ctx, dlq.RemoveRequest{Sink: sinkName, Lineages: ids}))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(100*b.N), "ns/record")
}
