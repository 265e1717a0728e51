package main

// side is one way to do a row's work.
type side struct {
	name string
	run  func(*trial)
}

// row is one comparison.
type row struct {
	name string
	// start starts the server that all sides share. It is nil if there is none.
	start func(*scope) backend
	work  int
	unit  string
	// target is the least ratio that Parsec should reach.
	target        float64
	ours, ceiling func(*trial)
	peers         []side
}

// sides returns ours, the ceiling and then the peers.
func (r row) sides() []side {
	return append([]side{{"Parsec", r.ours}, {"ceiling", r.ceiling}}, r.peers...)
}

func rows() []row {
	const (
		messages = "messages/s"
		// dead fits asynq's archive, which keeps at most 10,000 tasks.
		dead = 9000
	)
	return []row{
		{"write-redis-64", startRedis, 48_000, messages, 2, parsecWrite(writers), plainWrite(writers), []side{
			{"asynq", asynqWrite(writers)}, {"Watermill", watermillWrite},
		}},
		{"write-redis-1", startRedis, 10_000, messages, 0.8, parsecWrite(1), plainWrite(1), []side{
			{"asynq", asynqWrite(1)},
		}},
		{"write-postgres-64", startPostgres, 6400, messages, 8, parsecWrite(writers), plainWrite(writers), []side{
			{"River, 16 connections", riverWrite(writers, 16)}, {"River, 64 connections", riverWrite(writers, writers)},
		}},
		{"write-postgres-1", startPostgres, 1500, messages, 1.5, parsecWrite(1), plainWrite(1), []side{
			{"River", riverWrite(1, 1)},
		}},
		{"write-bolt-64", startBolt, 4800, messages, 8, parsecWrite(writers), plainWrite(writers), []side{
			{"bbolt Update", boltWrite(false)}, {"bbolt Batch", boltWrite(true)},
		}},
		{"consume-stream", startRedis, 20_000, messages, 6, parsecConsume(nil), plainConsume(nil), []side{
			{"Watermill", watermillConsume(nil)}, {"asynq", asynqConsume(nil)},
		}},
		{"consume-dead-letter", startRedis, dead, messages, 2, parsecConsume(errDeclined), plainConsume(errDeclined), []side{
			{"Watermill", watermillConsume(errDeclined)}, {"asynq", asynqConsume(errDeclined)}, fewHandlers(asynqConsume(errDeclined)),
		}},
		{"deliver-redis", startRedis, 12_800, messages, 2, parsecDeliver, plainDeliver, []side{
			{"asynq", asynqDeliver}, fewHandlers(asynqDeliver),
		}},
		{"deliver-postgres", startPostgres, 4800, messages, 2, parsecDeliver, plainDeliver, []side{
			{"River, 16 connections", riverDeliver(16)}, {"River, 64 connections", riverDeliver(writers)},
		}},
		{"replay-redis", startRedis, dead, messages, 3, parsecReplay, plainReplay, []side{
			{"asynq", asynqReplay}, fewHandlers(asynqReplay),
		}},
		{"replay-postgres", startPostgres, dead, messages, 4, parsecReplay, plainReplay, []side{
			{"River", riverReplay},
		}},
		{"list-redis", startRedis, 4000, "pages/s", 1.5, parsecList, plainList, []side{
			{"asynq", asynqList},
		}},
		{"list-postgres", startPostgres, 2000, "pages/s", 1.5, parsecList, plainList, []side{
			{"River", riverList},
		}},
		{"retry-success", nil, 2_000_000, "calls/s", 2, retries(withRetrier), retries(unwrapped), []side{
			{"sethvargo/go-retry", retries(withSethvargo)}, {"avast/retry-go", retries(withAvast)}, {"failsafe-go", retries(withFailsafe)},
		}},
	}
}
