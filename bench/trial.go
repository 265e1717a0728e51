package main

import (
	"bytes"
	"runtime"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// writers is the number of goroutines in the rows that have many.
	writers  = 64
	pageSize = 100
	// listed is how many dead letters there are when pages are read.
	listed = 2000
	// group is the consumer group on a stream.
	group = "billing"
	// deadLetters is the stream that takes failed messages.
	deadLetters = topic + ".dead"
	// bulkSize is how many messages a bulk enqueue takes at a time.
	bulkSize = 1000
	// txConnections is how many transactions are open at a time.
	txConnections = 16
	// ballastBytes stands for an application's own heap. Without it, whichever side
	// happens to hold the most memory would be collected the least often.
	ballastBytes = 32 << 20
)

// trial is one run of one side of a row, on an empty place.
type trial struct {
	*scope
	place
	// work is how many operations to do, and want how many the check must find.
	// They differ only in the test that shows that each check can fail.
	work, want int
	handlers   int
	ballast    int // in bytes
	profiler   *profiler
	// metered asks for used.
	metered bool

	// took is the length of the timed part, and used the processor time of client and server in it.
	took, used time.Duration
	// delay is the result of a row that measures a delay, not a speed.
	delay time.Duration
}

// timed is the part of a trial that counts.
func (t *trial) timed(f func()) {
	ballast := make([]byte, t.ballast)
	defer runtime.KeepAlive(ballast)
	// A running application has long since touched the pages that its garbage takes.
	runtime.KeepAlive(bytes.Repeat([]byte{1}, t.ballast))
	runtime.GC()
	if t.metered {
		before := processorTime(t.ctx)
		defer func() { t.used = processorTime(t.ctx) - before }()
	}
	if t.profiler != nil {
		defer t.profiler.record()()
	}
	began := time.Now()
	f()
	t.took = time.Since(began)
}

// warmUp is how many operations come before the clock starts.
func (t *trial) warmUp() int { return t.want/16 + 1 }

// stores times write, after a warm-up, and checks with count what it stored.
func (t *trial) stores(write func(n int), count func() int) {
	write(t.warmUp())
	t.timed(func() { write(t.work) })
	expect("messages stored", count()-t.warmUp(), t.want)
}

// writes is stores, with a call of put for each message.
func (t *trial) writes(goroutines int, put func(i int, body []byte), count func() int) {
	body := text(bodyBytes)
	t.stores(func(n int) { share(n, goroutines, func(i int) { put(i, body) }) }, count)
}

// bulkWrites is stores, with a call of put for each batch of the given size.
func bulkWrites[M any](t *trial, size int, message M, put func([]M), count func() int) {
	batch := slices.Repeat([]M{message}, size)
	t.stores(func(n int) {
		for ; n > 0; n -= size {
			put(batch[:min(n, size)])
		}
	}, count)
}

// transactions is stores, with a transaction for each message, in which put follows the insert of an order.
func (t *trial) transactions(pool *pgxpool.Pool, put func(tx pgx.Tx, body []byte), count func() int) {
	must(pool.Exec(t.ctx, "CREATE TABLE orders (id bigserial PRIMARY KEY, cents bigint NOT NULL)"))
	t.writes(txConnections, func(i int, body []byte) {
		check(pgx.BeginFunc(t.ctx, pool, func(tx pgx.Tx) error {
			must(tx.Exec(t.ctx, "INSERT INTO orders (cents) VALUES ($1)", i))
			put(tx, body)
			return nil
		}))
	}, count)
	expect("orders stored", number(t.ctx, pool, "SELECT count(*) FROM orders")-t.warmUp(), t.want)
}

// deliveries times put from many goroutines until a running worker has handled
// every message at d. After the clock stops, settle waits for the bookkeeping.
// Messages whose numbers differ by a multiple of writers are put in order.
func (t *trial) deliveries(d *desk, put func(i int, body []byte), settle func()) {
	deliver := func(handled *tally) {
		share(writers, writers, func(first int) {
			for i := first; i < len(handled.seen); i += writers {
				put(i, nthBody(i))
			}
		})
		handled.wait(t.ctx)
	}
	deliver(d.admit(t.warmUp(), nil))
	settle()
	t.analyze()
	handled := d.admit(t.work, nil)
	t.timed(func() { deliver(handled) })
	settle()
	handled.verify(t.want)
}

// pages times page, which reports the length of each body that it read.
func (t *trial) pages(page func(each func(size int))) {
	t.analyze()
	whole := 0
	read := func(n int) {
		whole = 0
		for range n {
			page(func(size int) {
				if size >= bodyBytes {
					whole++
				}
			})
		}
	}
	read(t.warmUp())
	t.timed(func() { read(t.work) })
	expect("items listed with their bodies", whole, t.want*pageSize)
}

func median[T float64 | time.Duration](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
