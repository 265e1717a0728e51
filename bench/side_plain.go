package main

import (
	"slices"

	"github.com/redis/go-redis/v9"
)

// readBatch is how many messages a ceiling reads at a time.
const readBatch = 256

func boltWrite(batched bool) func(*trial) {
	return func(t *trial) {
		bucket := t.place.(boltPlace).bucket(t.scope)
		if batched {
			bucket.commit = bucket.db.Batch
		}
		t.writes(writers, func(body []byte) { bucket.write([][]byte{body}) }, bucket.count)
	}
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

// plainWrite commits as many messages at a time as the row has goroutines.
func plainWrite(goroutines int) func(*trial) {
	return func(t *trial) {
		log, bodies := t.plain(t.scope, 1), numbered(t.work)
		writeBatches(log, bodies[:t.warmUp()], goroutines)
		t.timed(func() { writeBatches(log, bodies, goroutines) })
		expect("messages stored", log.count()-t.warmUp(), t.want)
	}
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
