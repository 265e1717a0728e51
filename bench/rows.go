package main

import (
	"slices"
	"time"
)

// side is one way to do a row's work.
type side struct {
	name string
	run  func(*trial)
}

// withHandlers gives a peer another concurrency than the table's.
func withHandlers(n int, run func(*trial)) func(*trial) {
	return func(t *trial) {
		t.handlers = n
		run(t)
	}
}

// row is one comparison.
type row struct {
	name string
	// start starts the server that all sides share. It is nil if there is none.
	start func(*scope) backend
	// work is that of a side's first run. It grows until a run takes least.
	work  int
	least time.Duration
	unit  string
	// target is the least ratio that Parsec should reach.
	target        float64
	ours, ceiling func(*trial)
	peers         []side
	// differs says where the work or the durability is not the same on both sides.
	differs string
}

// sides returns ours, the ceiling and then the peers.
func (r row) sides() []side {
	return append([]side{{"Parsec", r.ours}, {"ceiling", r.ceiling}}, r.peers...)
}

const (
	messageUnit = "messages/s"
	// delayUnit marks the rows in which less is better.
	delayUnit = "µs at p99"

	briefRun    = time.Second
	deliveryRun = 5 * time.Second
	// archiveWork fits asynq's archive, which keeps at most 10,000 tasks.
	archiveWork = 9000
)

func rows() []row { return slices.Concat(writeRows(), deliveryRows(), otherRows()) }

func writeRows() []row {
	return []row{
		{"write-redis-64", startRedis, 12_800, briefRun, messageUnit, 3, parsecWrite(writers, 1), plainWrite(writers), []side{
			{"asynq", asynqWrite(writers, 1)}, {"Watermill", watermillWrite(1)},
		}, ""},
		{"write-redis-1", startRedis, 3000, briefRun, messageUnit, 1, parsecWrite(1, 1), plainWrite(1), []side{
			{"asynq", asynqWrite(1, 1)},
		}, ""},
		{"write-redis-500-sinks", startRedis, 12_800, briefRun, messageUnit, 2, parsecWrite(writers, 500), plainWrite(writers), []side{
			{"asynq", asynqWrite(writers, 500)}, {"Watermill", watermillWrite(500)},
		}, ""},
		{"write-postgres-64", startPostgres, 1920, briefRun, messageUnit, 12, parsecWrite(writers, 1), plainWrite(writers), []side{
			{"River, 16 connections", riverWrite(writers, 16)}, {"River, 64 connections", riverWrite(writers, writers)},
		}, "Parsec shares a commit among callers"},
		{"write-postgres-1", startPostgres, 500, briefRun, messageUnit, 1.5, parsecWrite(1, 1), plainWrite(1), []side{
			{"River", riverWrite(1, 1)},
		}, ""},
		{"write-bolt-64", startBolt, 6400, briefRun, messageUnit, 1, parsecWrite(writers, 1), plainWrite(writers), []side{
			boltBatch(writers, 10*time.Millisecond), boltBatch(writers, 100*time.Microsecond), boltBatch(writers/2, time.Millisecond),
		}, "bbolt keeps the body alone, with no failure or count"},
		{"enqueue-many-postgres", startPostgres, 8000, briefRun, messageUnit, 1.5, parsecEnqueueMany, plainWrite(bulkSize), []side{
			{"River", riverInsertMany},
		}, ""},
		{"enqueue-tx-postgres", startPostgres, 960, briefRun, messageUnit, 1.5, parsecEnqueueTx, plainTransactions, []side{
			{"River", riverInsertTx},
		}, "a worker later moves Parsec's message into its queue, which is not timed"},
	}
}

func deliveryRows() []row {
	// River fetches as many jobs as it has free workers, and Parsec reads further ahead than it sends.
	river := []side{
		{"River, 16 connections", withHandlers(riverAhead, riverDeliver(16))},
		{"River, 64 connections", withHandlers(riverAhead, riverDeliver(writers))},
	}
	const (
		notReadBack  = "Parsec need not read back what its own process has stored"
		asynqDiffers = notReadBack + "; asynq fetches one task at a time, and keeps it whole where Parsec keeps a receipt"
		riverDiffers = notReadBack + ", and shares a commit among callers; River keeps the whole job where Parsec keeps a receipt"
		unordered    = "; the peer keeps no order and takes no turns"
		oneQueue     = "the peer has one queue for all tenants"
	)
	return []row{
		{"deliver-redis", startRedis, 12_800, deliveryRun, messageUnit, 10, parsecDeliver, plainDeliver, asynqSides(asynqDeliver), asynqDiffers},
		{"deliver-postgres", startPostgres, 3200, deliveryRun, messageUnit, 8, parsecDeliver, plainDeliver, river, riverDiffers},
		{"deliver-tenants-redis", startRedis, 12_800, deliveryRun, messageUnit, 8, parsecDeliverTenants, plainDeliver, asynqSides(asynqDeliver), asynqDiffers + unordered},
		{"deliver-tenants-postgres", startPostgres, 3200, deliveryRun, messageUnit, 7, parsecDeliverTenants, plainDeliver, river, riverDiffers + unordered},
		{"isolation-redis", startRedis, int(deliveryRun / healthyEvery), 0, delayUnit, 100, parsecIsolation, plainIsolation, []side{
			{"asynq, 1,000 workers", withHandlers(isolationWorkers, asynqIsolation)},
		}, oneQueue},
		{"isolation-postgres", startPostgres, int(deliveryRun / healthyEvery), 0, delayUnit, 100, parsecIsolation, plainIsolation, []side{
			{"River, 1,000 workers", withHandlers(isolationWorkers, riverIsolation)},
		}, oneQueue},
	}
}

func otherRows() []row {
	const oneByOne = "the peers fetch one message at a time"
	return []row{
		{"consume-stream", startRedis, 10_000, briefRun, messageUnit, 10, parsecConsume(nil), plainConsume(nil), []side{
			{"Watermill", watermillConsume(nil)}, {"asynq", asynqConsume(nil)},
		}, oneByOne},
		{"consume-dead-letter", startRedis, archiveWork, 0, messageUnit, 7, parsecConsume(errDeclined), plainConsume(errDeclined),
			append(asynqSides(asynqConsume(errDeclined)), side{"Watermill", watermillConsume(errDeclined)}), oneByOne},
		{"replay-redis", startRedis, archiveWork, 0, messageUnit, 10, parsecReplay, plainReplay, asynqSides(asynqReplay), "asynq fetches one task at a time"},
		{"replay-postgres", startPostgres, archiveWork, 0, messageUnit, 7, parsecReplay, plainReplay, []side{
			{"River", riverReplay}, {"River, 2,000 workers", withHandlers(riverAhead, riverReplay)},
		}, "Parsec's leases, and all of River's workers' commits, are asynchronous; River retries jobs one by one, and keeps them; a run takes under a second"},
		{"list-redis", startRedis, 500, briefRun, "pages/s", 1.5, parsecList, plainList, []side{
			{"asynq", asynqList},
		}, ""},
		{"list-postgres", startPostgres, 300, briefRun, "pages/s", 2, parsecList, plainList, []side{
			{"River", riverList},
		}, ""},
		{"retry-success", nil, 500_000, briefRun / 2, "calls/s", 6, retries(withRetrier), retries(unwrapped), []side{
			{"sethvargo/go-retry", retries(withSethvargo)}, {"avast/retry-go", retries(withAvast)}, {"failsafe-go", retries(withFailsafe)},
		}, ""},
	}
}
