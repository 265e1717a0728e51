package pgdlq_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// BenchmarkPark compares Queue.Park with one prepared INSERT for each message,
// which has a connection for each goroutine. The two take turns on one durable
// server. A ratio above 1 means that Park is faster.
func BenchmarkPark(b *testing.B) {
	server := testserver.OwnPostgres(b)
	db := connect(b, server.URL+"&pool_max_conns=64")
	ctx := context.Background()
	message := sink.Message{Body: make([]byte, 256)}
	failure := dlq.Failure{Reason: retrier.Exhausted, Attempts: 5, Error: "503 Service Unavailable"}

	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprintf("goroutines=%d", goroutines), func(b *testing.B) {
			schema := db.schema(b)
			store := open(b, server.URL, schema)
			queue, err := dlq.New(store, dlq.Options{})
			check(b, err)
			defer queue.Close()
			db.exec(b, "CREATE TABLE "+schema+".plain (id bigserial PRIMARY KEY, sink text, at timestamptz, attempts integer, reason text, error text, body bytea)")
			insertSQL := "INSERT INTO " + schema + ".plain VALUES (DEFAULT, $1, $2, $3, $4, $5, $6)"

			park := func() error {
				_, err := queue.Park(ctx, sinkName, message, failure)
				return err
			}
			insert := func() error {
				_, err := db.pool.Exec(ctx, insertSQL, sinkName, time.Now(), failure.Attempts, string(failure.Reason), failure.Error, message.Body)
				return err
			}
			turn := 50 * goroutines
			timed(b, goroutines, turn, park)
			timed(b, goroutines, turn, insert)

			var ours, plain time.Duration
			messages := 0
			for b.Loop() {
				ours += timed(b, goroutines, turn, park)
				plain += timed(b, goroutines, turn, insert)
				messages += turn
			}
			wantCount(b, store, db.rows(b, schema, "plain"))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(messages)/ours.Seconds(), "parks/s")
			b.ReportMetric(float64(messages)/plain.Seconds(), "inserts/s")
			b.ReportMetric(plain.Seconds()/ours.Seconds(), "ratio")
		})
	}
}

// timed shares n calls of write among goroutines.
func timed(b *testing.B, goroutines, n int, write func() error) time.Duration {
	var group errgroup.Group
	var started atomic.Int64
	start := time.Now()
	for range goroutines {
		group.Go(func() error {
			for started.Add(1) <= int64(n) {
				if err := write(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(b, group.Wait())
	return time.Since(start)
}
