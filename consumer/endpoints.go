package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/parsec/parsec/sink"
)

const (
	// routingConcurrency sizes the hand of a relay that sends to its endpoints
	// side by side. That many can hang without stopping its reads.
	routingConcurrency = 512
	// slowSend is the longest that messages wait in hand behind one send.
	slowSend = time.Second
)

// endpointQueues runs the handlers of a relay whose sink routes. Each endpoint
// gets one message at a time, in the source's order, and none waits for another.
// The messages behind a slow send are put off, or they would fill the worker's
// hand and stop its reads.
type endpointQueues struct {
	*runner

	mu sync.Mutex
	// active has a queue for each endpoint that has a message with a handler.
	active map[string]*endpointQueue
}

type endpointQueue struct {
	owner   *endpointQueues
	key     string
	waiting []*delivery
	// sending is the message that is with the sink, and slow is set once it has been for slowSend.
	sending *delivery
	slow    bool
}

// sortInbox passes each message of the inbox to its endpoint's queue.
func (r *runner) sortInbox(ctx context.Context) {
	e := &endpointQueues{runner: r, active: map[string]*endpointQueue{}}
	for d := range r.inbox {
		if d.alone {
			r.workers.Go(func() { r.deliver(ctx, d) })
		} else {
			e.add(ctx, e.endpointOf(ctx, d), d)
		}
		r.noteLeftInbox()
	}
}

// endpointOf asks the sink, which may call the user's code. Messages for which
// that fails share a queue, and Send reports the failure.
func (e *endpointQueues) endpointOf(ctx context.Context, d *delivery) string {
	if !e.consumer.isolation.enter(ctx) {
		return ""
	}
	defer e.consumer.isolation.leave()
	defer func() { _ = recover() }()
	ctx, cancel := context.WithTimeout(ctx, slowSend)
	defer cancel()
	return e.router.Endpoint(ctx, withoutBookkeeping(d.message()))
}

func (e *endpointQueues) add(ctx context.Context, key string, d *delivery) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch q := e.active[key]; {
	case q == nil:
		q = &endpointQueue{owner: e, key: key}
		e.active[key] = q
		e.start(ctx, q, d)
	case q.slow:
		e.putOffUnsent(d)
	default:
		q.waiting = append(q.waiting, d)
	}
}

// start delivers d, and then the next message of q.
func (e *endpointQueues) start(ctx context.Context, q *endpointQueue, d *delivery) {
	d.endpoint = q
	e.workers.Go(func() {
		defer e.startNext(ctx, q) // also if the sink calls runtime.Goexit
		e.deliver(ctx, d)
	})
}

func (e *endpointQueues) startNext(ctx context.Context, q *endpointQueue) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(q.waiting) == 0 {
		delete(e.active, q.key)
		return
	}
	next := q.waiting[0]
	q.waiting[0], q.waiting = nil, q.waiting[1:]
	e.start(ctx, q, next)
}

func (e *endpointQueues) putOffUnsent(d *delivery) {
	e.route(d, e.putOffFor(d, slowSend))
	e.noteNotBusy()
}

// send calls the sink with d's message, and empties the queue if that is slow.
func (q *endpointQueue) send(ctx context.Context, target sink.Sink, d *delivery, m sink.Message) error {
	q.setSending(d)
	defer q.setSending(nil)
	defer time.AfterFunc(slowSend, func() { q.putOffBehind(d) }).Stop()
	return target.Send(ctx, m)
}

func (q *endpointQueue) setSending(d *delivery) {
	q.owner.mu.Lock()
	defer q.owner.mu.Unlock()
	q.sending, q.slow = d, false
}

func (q *endpointQueue) putOffBehind(d *delivery) {
	q.owner.mu.Lock()
	defer q.owner.mu.Unlock()
	if q.sending != d {
		return // the send ended as the timer fired
	}
	for _, behind := range q.waiting {
		q.owner.putOffUnsent(behind)
	}
	q.waiting, q.slow = nil, true
}
