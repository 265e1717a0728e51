package main

import (
	"context"
	"log/slog"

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

func parsecWrite(goroutines int) func(*trial) {
	return func(t *trial) {
		st := t.open(t.scope)
		park := parker(t.scope, st.start(t.scope, parsec.Options{}).DLQ())
		t.writes(goroutines, park, func() int { return depth(t.scope, st.dlq) })
	}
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

func parsecDeliver(t *trial) {
	var d desk
	opts := parsec.Options{Sinks: []sink.Sink{sink.Func(topic, func(_ context.Context, m sink.Message) error {
		return d.Load().handle(m.Body)
	})}}
	if t.handlers != outboxHandlers {
		opts.PerSink = map[string]parsec.SinkOptions{topic: {Concurrency: t.handlers}}
	}
	st := t.open(t.scope)
	p := st.start(t.scope, opts)
	enqueue := func(body []byte) { must(p.Enqueue(t.ctx, topic, sink.Message{Body: body})) }
	t.deliveries(&d, enqueue, func() { st.awaitEmptyOutbox(t.scope) })
	expect("dead letters", depth(t.scope, st.dlq), 0)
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
