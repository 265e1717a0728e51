package main

import (
	"context"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const asynqQueue = "default"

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

func (a *asynqPeer) enqueue(body []byte) {
	must(a.client.EnqueueContext(a.ctx, asynq.NewTask(topic, body)))
}

func (a *asynqPeer) fill(n int) {
	bodies := numbered(n)
	share(n, writers, func(i int) { a.enqueue(bodies[i]) })
}

// serve starts a server that looks for work every millisecond, not every
// second, and that archives a task at its first failure.
func (a *asynqPeer) serve() (stop func()) {
	server := asynq.NewServerFromRedisClient(a.redis, asynq.Config{
		Concurrency: a.handlers, TaskCheckInterval: time.Millisecond, LogLevel: asynq.ErrorLevel,
	})
	check(server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		if a.Load().handle(task.Payload()) != nil {
			return asynq.SkipRetry
		}
		return nil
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
	a.fill(n)
	failed := a.admit(n, errDeclined)
	stop = a.serve()
	failed.wait(a.ctx)
	a.settle()
	return stop
}

// fewHandlers also tries asynq at the concurrency of its README. It fetches in
// one loop, which many handlers can slow down by competing for Redis.
func fewHandlers(run func(*trial)) side {
	return side{"asynq, 10 handlers", func(t *trial) {
		t.handlers = 10
		run(t)
	}}
}

func asynqWrite(goroutines int) func(*trial) {
	return func(t *trial) {
		a := newAsynq(t)
		t.writes(goroutines, a.enqueue, func() int { return a.info().Pending })
	}
}

func asynqConsume(answer error) func(*trial) {
	return func(t *trial) {
		a := newAsynq(t)
		a.fill(t.work)
		handled := a.admit(t.work, answer)
		t.timed(func() {
			a.serve()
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
	a.serve()
	t.deliveries(&a.desk, a.enqueue, a.settle)
	expect("tasks left", a.info().Size, 0)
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
