package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
)

// readBatch is how many messages a ceiling reads at a time.
const readBatch = 256

// boltBatch is bbolt's Batch, which commits when it has size calls, or the first has waited for delay.
func boltBatch(size int, delay time.Duration) side {
	return side{fmt.Sprintf("bbolt Batch, %d, %s", size, delay), func(t *trial) {
		bucket := t.place.(boltPlace).bucket(t.scope)
		bucket.commit, bucket.db.MaxBatchSize, bucket.db.MaxBatchDelay = bucket.db.Batch, size, delay
		t.writes(writers, func(_ int, body []byte) { bucket.write([][]byte{body}) }, bucket.count)
	}}
}

func writeBatches(log plain, bodies [][]byte, size int) {
	for batch := range slices.Chunk(bodies, size) {
		log.write(batch)
	}
}

func drain(queue plainQueue, handled *tally) {
	for queue.take(readBatch, func(body []byte) { _ = handled.handle(body) }) > 0 {
	}
}

func (t *trial) plainQueue() plainQueue { return t.plain(t.scope, 1).(plainQueue) }

// plainWrite commits so many messages at a time.
func plainWrite(size int) func(*trial) {
	return func(t *trial) {
		log := t.plain(t.scope, 1)
		bulkWrites(t, size, text(bodyBytes), log.write, log.count)
	}
}

func plainTransactions(t *trial) {
	table := t.plain(t.scope, txConnections).(*plainTable)
	t.transactions(table.pool, func(tx pgx.Tx, body []byte) {
		must(tx.Exec(t.ctx, "INSERT INTO plain (body) VALUES ($1)", body))
	}, table.count)
}

// plainIsolation hands each message over as soon as it is stored, on a goroutine of its own.
func plainIsolation(t *trial) {
	log, w := t.plain(t.scope, 16), newWard(t)
	w.measure(nil, func(body []byte) {
		log.write([][]byte{body})
		check(w.receive(t.ctx, numberOf(body)))
	})
}

func plainConsume(answer error) func(*trial) {
	return func(t *trial) {
		client, handled := dialRedis(t.scope, t.url(), 1), newTally(t.work, answer)
		writeBatches(plainStream{t.ctx, client}, numbered(t.work), readBatch)
		check(client.XGroupCreate(t.ctx, topic, group, "0").Err())
		read := &redis.XReadGroupArgs{Group: group, Consumer: "plain", Streams: []string{topic, ">"}, Count: readBatch, Block: -1}
		t.consumes(client, handled, func() {
			for left := t.work; left > 0; left -= readBatch {
				pipe := client.Pipeline()
				ids := visit(must(client.XReadGroup(t.ctx, read).Result())[0].Messages, func(body []byte) {
					if handled.handle(body) != nil {
						pipe.Do(t.ctx, "XADD", deadLetters, "*", "body", body)
					}
				})
				pipe.XAck(t.ctx, topic, group, ids...)
				must(pipe.Exec(t.ctx))
			}
		})
	}
}

func plainDeliver(t *trial) {
	queue, bodies, handled := t.plainQueue(), numbered(t.work), newTally(t.work, nil)
	t.timed(func() {
		writeBatches(queue, bodies, writers)
		drain(queue, handled)
	})
	handled.verify(t.want)
}

func plainReplay(t *trial) {
	queue, handled := t.plainQueue(), newTally(t.work, nil)
	writeBatches(queue, numbered(t.work), readBatch)
	t.analyze()
	t.timed(func() { drain(queue, handled) })
	handled.verify(t.want)
}

func plainList(t *trial) {
	queue := t.plainQueue()
	writeBatches(queue, numbered(listed), readBatch)
	t.pages(func(each func(int)) { queue.newest(pageSize, func(body []byte) { each(len(body)) }) })
}
