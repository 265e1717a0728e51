package main

import (
	"context"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
)

// outboxHandlers is how many messages the outbox sends at a time by default.
const outboxHandlers = 64

// parker returns how to park a body after one failed attempt, which is what
// the peers' dead letters record too.
func parker(s *scope, queue *dlq.Queue) func(body []byte) {
	cause := exhausted(1, errDeclined.Error())
	return func(body []byte) { must(queue.Park(s.ctx, topic, sink.Message{Body: body}, cause)) }
}

func parkMany(s *scope, queue *dlq.Queue, n int) {
	bodies, park := numbered(n), parker(s, queue)
	share(n, writers, func(i int) { park(bodies[i]) })
}

func parsecWrite(goroutines, sinks int) func(*trial) {
	return func(t *trial) {
		st, names, cause := t.open(t.scope), namesOf(topic, sinks), exhausted(1, errDeclined.Error())
		queue := st.start(t.scope, parsec.Options{}).DLQ()
		t.writes(goroutines, func(i int, body []byte) {
			must(queue.Park(t.ctx, names[i%sinks], sink.Message{Body: body}, cause))
		}, func() int { return depth(t.scope, st.dlq) })
	}
}

// parsecSender starts a Parsec that enqueues, and leaves delivery to others.
func parsecSender(t *trial) (p *parsec.Parsec, waiting func() int) {
	st, unused := t.open(t.scope), sink.Func(topic, func(context.Context, sink.Message) error { return errDeclined })
	p = st.start(t.scope, parsec.Options{Sinks: []sink.Sink{unused}, NoWorkers: true})
	return p, func() int {
		// Each Status takes in what transactions have committed, for as long as it may.
		for {
			before := st.waiting(t.scope)
			if must(p.Status(t.ctx)); st.waiting(t.scope) == before {
				return before
			}
		}
	}
}

func parsecEnqueueMany(t *trial) {
	p, waiting := parsecSender(t)
	bulkWrites(t, bulkSize, sink.Message{Body: text(bodyBytes)}, func(batch []sink.Message) {
		must(p.EnqueueMany(t.ctx, topic, batch))
	}, waiting)
}

func parsecEnqueueTx(t *trial) {
	p, waiting := parsecSender(t)
	t.transactions(dialPostgres(t.scope, t.url(), txConnections), func(tx pgx.Tx, body []byte) {
		must(p.EnqueueTx(t.ctx, tx, topic, sink.Message{Body: body}))
	}, waiting)
}

func parsecConsume(answer error) func(*trial) {
	return func(t *trial) {
		client := own(t.scope, redis.NewClient(must(redis.ParseURL(t.url()))))
		source := consumer.Stream(topic, group)
		messages := make([]sink.Message, t.work)
		for i, body := range numbered(t.work) {
			messages[i].Body = body
		}
		check(consumer.NewPublisher(client).Publish(t.ctx, source, messages...))

		handled := newTally(t.work, answer)
		c := consumer.New(client, consumer.WithLogger(logAt(slog.LevelError)))
		subscription := c.Handle(source, handled.send).Concurrency(t.handlers)
		if answer != nil {
			subscription.DeadLetter(deadLetters)
		}
		ctx, stop := context.WithCancel(t.ctx)
		t.Cleanup(func() {
			stop()
			c.Wait()
		})
		t.consumes(client, handled, func() { check(c.Start(ctx)) })
	}
}

// consumes times a stream's consumer from its start to its last acknowledgement.
func (t *trial) consumes(client *redis.Client, handled *tally, start func()) {
	t.timed(func() {
		start()
		handled.wait(t.ctx)
		t.await("acknowledgements", func() bool { return unacknowledged(t.scope, client) == 0 })
	})
	if handled.answer != nil {
		expect("dead letters", must(client.XLen(t.ctx, deadLetters).Result()), t.want)
	}
	handled.verify(t.want)
}

// parsecWorker starts a Parsec that delivers, and keeps receipts as it does by default.
func parsecWorker(t *trial, receive receiver, level slog.Level) (*parsec.Parsec, stores) {
	opts := parsec.Options{Logger: logAt(level), Sinks: []sink.Sink{sink.Func(topic, func(ctx context.Context, m sink.Message) error {
		return receive(ctx, numberOf(m.Body))
	})}}
	if t.handlers != outboxHandlers {
		opts.PerSink = map[string]parsec.SinkOptions{topic: {Concurrency: t.handlers}}
	}
	st := t.open(t.scope)
	return st.start(t.scope, opts), st
}

func parsecDelivers(t *trial, d *desk, address func(i int) sink.Message) {
	p, st := parsecWorker(t, d.receive, slog.LevelWarn)
	t.deliveries(d, func(i int, body []byte) {
		m := address(i)
		m.Body = body
		must(p.Enqueue(t.ctx, topic, m))
	}, func() { st.awaitEmptyOutbox(t.scope) })
	expect("dead letters", depth(t.scope, st.dlq), 0)
}

func parsecDeliver(t *trial) {
	parsecDelivers(t, new(desk), func(int) sink.Message { return sink.Message{} })
}

func parsecDeliverTenants(t *trial) {
	// All the keys together are a multiple of writers, so that each key has one writer.
	const keysEach = 8
	tenants, keys := namesOf("tenant", allTenants), namesOf("key", keysEach)
	parsecDelivers(t, &desk{keys: allTenants * keysEach}, func(i int) sink.Message {
		return sink.Message{Tenant: tenants[i%allTenants], OrderKey: keys[i/allTenants%keysEach]}
	})
}

// parsecIsolation sets no concurrency, whatever the table's: one that is set would be shared with the sends that hang.
func parsecIsolation(t *trial) {
	t.handlers = outboxHandlers
	w, tenants := newWard(t), namesOf("tenant", allTenants)
	p, _ := parsecWorker(t, w.receive, slog.LevelError)
	message := func(body []byte) sink.Message {
		return sink.Message{Tenant: tenants[w.tenantOf(numberOf(body))], Body: body}
	}
	w.measure(func(bodies [][]byte) {
		messages := make([]sink.Message, len(bodies))
		for i, body := range bodies {
			messages[i] = message(body)
		}
		must(p.EnqueueMany(t.ctx, topic, messages))
	}, func(body []byte) { must(p.Enqueue(t.ctx, topic, message(body))) })
}

func parsecReplay(t *trial) {
	handled, st := newTally(t.work, nil), t.open(t.scope)
	queue := st.start(t.scope, parsec.Options{Sinks: []sink.Sink{sink.Func(topic, handled.send)}}).DLQ()
	parkMany(t.scope, queue, t.work)
	t.analyze()
	t.timed(func() {
		must(queue.ReplayAll(t.ctx, dlq.Bulk{Sink: topic, All: true, Rate: dlq.Unlimited, Concurrency: t.handlers}))
	})
	handled.verify(t.want)
	expect("dead letters left", depth(t.scope, st.dlq), 0)
}

func parsecList(t *trial) {
	queue := t.open(t.scope).start(t.scope, parsec.Options{}).DLQ()
	parkMany(t.scope, queue, listed)
	t.pages(func(each func(int)) {
		items := must(queue.List(t.ctx, topic, dlq.ListOptions{Limit: pageSize})).Items
		for i := range items {
			each(len(items[i].Body))
		}
	})
}
