package main

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const (
	asynqQueue = "default"
	// receiptsFor is how long Parsec keeps a receipt by default.
	receiptsFor = 24 * time.Hour
)

// asynqPeer has a connection for every writer and handler, so none waits for the pool.
type asynqPeer struct {
	*trial
	desk
	redis     *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
}

func newAsynq(t *trial) *asynqPeer {
	client := dialRedis(t.scope, t.url(), writers+t.handlers+8)
	return &asynqPeer{
		trial: t, redis: client,
		client: asynq.NewClientFromRedisClient(client), inspector: asynq.NewInspectorFromRedisClient(client),
	}
}

func (a *asynqPeer) enqueue(body []byte, opts ...asynq.Option) {
	must(a.client.EnqueueContext(a.ctx, asynq.NewTask(topic, body), opts...))
}

func (a *asynqPeer) fill(bodies [][]byte) {
	share(len(bodies), writers, func(i int) { a.enqueue(bodies[i]) })
}

// serve starts a server that looks for work every millisecond, not every
// second, and that archives a task as soon as it is declined.
func (a *asynqPeer) serve(receive receiver) (stop func()) {
	server := asynq.NewServerFromRedisClient(a.redis, asynq.Config{
		Concurrency: a.handlers, TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel,
	})
	check(server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		err := receive(ctx, numberOf(task.Payload()))
		if errors.Is(err, errDeclined) {
			return asynq.SkipRetry
		}
		return err
	})))
	a.Cleanup(server.Shutdown)
	return server.Shutdown
}

// settle reads the list of active tasks itself, since the inspector's summary
// is slow enough to count against asynq.
func (a *asynqPeer) settle() {
	a.await("asynq's acknowledgements", func() bool {
		return must(a.redis.LLen(a.ctx, "asynq:{"+asynqQueue+"}:active").Result()) == 0
	})
}

func (a *asynqPeer) info() *asynq.QueueInfo { return must(a.inspector.GetQueueInfo(asynqQueue)) }

// archive makes n dead letters by failing them, and leaves the server running.
func (a *asynqPeer) archive(n int) (stop func()) {
	a.fill(numbered(n))
	failed := a.admit(n, errDeclined)
	stop = a.serve(a.receive)
	failed.wait(a.ctx)
	a.settle()
	return stop
}

// asynqSides also tries asynq at the concurrency of its README. It fetches in
// one loop, which many handlers can slow down by competing for Redis.
func asynqSides(run func(*trial)) []side {
	return []side{{"asynq", run}, {"asynq, 10 handlers", withHandlers(10, run)}}
}

func asynqWrite(goroutines, queues int) func(*trial) {
	return func(t *trial) {
		a, names := newAsynq(t), namesOf(asynqQueue, queues)
		t.writes(goroutines, func(i int, body []byte) { a.enqueue(body, asynq.Queue(names[i%queues])) }, func() (n int) {
			for _, name := range names {
				n += int(must(a.redis.LLen(t.ctx, "asynq:{"+name+"}:pending").Result()))
			}
			return n
		})
	}
}

func asynqConsume(answer error) func(*trial) {
	return func(t *trial) {
		a := newAsynq(t)
		a.fill(numbered(t.work))
		handled := a.admit(t.work, answer)
		t.timed(func() {
			a.serve(a.receive)
			handled.wait(t.ctx)
			a.settle()
		})
		info := a.info()
		if answer != nil {
			expect("tasks archived", info.Archived, t.want)
		}
		expect("tasks left", info.Size-info.Archived, 0)
		handled.verify(t.want)
	}
}

func asynqDeliver(t *trial) {
	a := newAsynq(t)
	a.serve(a.receive)
	t.deliveries(&a.desk, func(_ int, body []byte) { a.enqueue(body, asynq.Retention(receiptsFor)) }, a.settle)
	expect("tasks kept as completed", a.info().Completed-t.warmUp(), t.want)
}

func asynqIsolation(t *trial) {
	a, w := newAsynq(t), newWard(t)
	a.serve(w.receive)
	w.measure(a.fill, func(body []byte) { a.enqueue(body, asynq.Retention(receiptsFor)) })
}

func asynqReplay(t *trial) {
	a := newAsynq(t)
	a.archive(t.work)
	handled := a.admit(t.work, nil)
	t.timed(func() {
		expect("tasks in the archive", must(a.inspector.RunAllArchivedTasks(asynqQueue)), t.work)
		handled.wait(t.ctx)
	})
	a.settle()
	handled.verify(t.want)
	expect("tasks left", a.info().Size, 0)
}

func asynqList(t *trial) {
	a := newAsynq(t)
	stop := a.archive(listed)
	stop()
	t.pages(func(each func(int)) {
		for _, task := range must(a.inspector.ListArchivedTasks(asynqQueue, asynq.PageSize(pageSize))) {
			each(len(task.Payload))
		}
	})
}
