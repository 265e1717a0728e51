package consumer

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// Status is a snapshot of one subscription. Backlog, Pending, Delayed,
// Oversized and DeadLetters are read from Redis and cover all workers; the
// other counts are this Consumer's own.
type Status struct {
	// Name is the source, as [Source.String] gives it.
	Name       string `json:"name"`
	Mode       Mode   `json:"mode,omitempty"`
	DeadLetter string `json:"dead_letter,omitempty"`
	// Sink is a relay's sink, or the name given to DeadLetterTo.
	Sink string `json:"sink,omitempty"`

	// Backlog counts messages not yet read. After entries are deleted from the
	// middle of a stream, Redis knows only an upper bound.
	Backlog int64 `json:"backlog"`
	// Pending counts messages read and not yet settled.
	Pending int64 `json:"pending"`
	// Delayed counts retries, and messages put off, that wait for their time.
	Delayed int64 `json:"delayed"`
	// Oversized counts spent messages that the DLQ refused, and Redis keeps instead.
	Oversized int64 `json:"oversized"`
	// DeadLetters is the length of the dead-letter stream or list.
	DeadLetters int64 `json:"dead_letters"`

	Handled      int64 `json:"handled"`
	Retried      int64 `json:"retried"`
	DeadLettered int64 `json:"dead_lettered"`
	// PutOff counts the times that a relay left a message for later, unsent.
	PutOff int64 `json:"put_off"`
	// Dropped counts messages discarded by ErrDrop, or spent with nowhere to go.
	Dropped int64 `json:"dropped"`
	// Lost counts stream entries deleted while pending, and a channel's
	// messages that were unfinished at shutdown.
	Lost int64 `json:"lost"`
	// Unreceived counts a channel's copies and dead letters that nobody received.
	Unreceived int64 `json:"unreceived"`

	// LastError is the fault that makes the subscription unhealthy, or else the
	// latest error of a handler, Redis or the DLQ.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Healthy means running, with reads and writes working. A failing handler does not change it.
	Healthy bool `json:"healthy"`
}

// Status describes each subscription, in the order they were added.
func (c *Consumer) Status(ctx context.Context) []Status {
	subs := c.subscriptions()
	all := make([]Status, len(subs))
	var measuring sync.WaitGroup
	for i, s := range subs {
		measuring.Go(func() { all[i] = s.Status(ctx) })
	}
	measuring.Wait()
	return all
}

// Health returns nil if every subscription is healthy. It makes no call to Redis.
func (c *Consumer) Health() error {
	for _, s := range c.subscriptions() {
		if !s.state.running.Load() {
			return s.withName(errcode.Unavailable.Errorf("it is not running"))
		}
		if latest, faulty := s.state.lastError(); faulty {
			return s.withName(errcode.Unavailable.Errorf("%s", latest.text))
		}
	}
	return nil
}

// Status describes the subscription. If Redis does not answer, it says so in LastError.
func (s *Subscription) Status(ctx context.Context) Status {
	t := &s.state
	latest, faulty := t.lastError()
	status := Status{
		Name: s.source.String(), DeadLetter: s.deadLetter, Sink: s.sinkName,
		Handled: t.handled.Load(), Retried: t.retried.Load(), DeadLettered: t.deadLettered.Load(),
		PutOff: t.putOff.Load(), Dropped: t.dropped.Load(), Lost: t.lost.Load(), Unreceived: t.unreceived.Load(),
		LastError: latest.text, LastErrorAt: latest.at, Healthy: t.running.Load() && !faulty,
	}
	if s.source.form == streamForm {
		status.Mode = cmp.Or(s.mode, Copy)
	}
	if err := s.measure(ctx, &status); err != nil && !faulty {
		status.LastError = errorText(fmt.Errorf("measure the backlog: %w", err), sink.Message{})
		status.LastErrorAt, status.Healthy = time.Now(), false
	}
	return status
}

func (s *Subscription) measure(ctx context.Context, status *Status) error {
	client, source := s.consumer.client, s.source
	err := source.check(client)
	if err != nil {
		return err
	}
	count := func(total *int64, command func(context.Context, string) *redis.IntCmd, key string) {
		if err == nil {
			var n int64
			n, err = command(ctx, key).Result()
			*total += n
		}
	}
	length := client.LLen
	switch source.form {
	case streamForm:
		var group *redis.XInfoGroup
		length = client.XLen
		if status.Backlog, group, err = describeStream(ctx, client, source); group != nil {
			status.Pending = group.Pending
			if group.Lag >= 0 {
				status.Backlog = min(status.Backlog, group.Lag)
			}
		}
		count(&status.Delayed, client.ZCard, source.own(delayedKey))
		count(&status.Delayed, client.ZCard, source.own(waitingKey))
	case listForm:
		count(&status.Backlog, client.LLen, source.key)
		count(&status.Pending, client.HLen, source.own(heldKey))
		count(&status.Delayed, client.ZCard, source.own(delayedKey))
	case channelForm:
		status.Backlog, status.Pending, status.Delayed = s.state.buffered.Load(), s.state.inHand.Load(), s.state.delayed.Load()
		if s.relay {
			count(&status.Delayed, client.ZCard, s.storedRetriesKey())
		}
	}
	if s.deadLetter != "" && source.form != channelForm {
		count(&status.DeadLetters, length, s.deadLetter)
	}
	if s.queue != nil {
		count(&status.Oversized, length, s.oversized().key)
	}
	return err
}

// state is what a subscription knows about itself. It outlives a run.
type state struct {
	running                                                           atomic.Bool
	handled, retried, putOff, deadLettered, dropped, lost, unreceived atomic.Int64
	// buffered and delayed are kept for channels, whose messages Redis does not hold.
	inHand, buffered, delayed atomic.Int64

	mu     sync.Mutex
	latest event
	faults map[string]event // by activity
}

type event struct {
	text string
	at   time.Time
}

func (t *state) noteError(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest = event{text, time.Now()}
}

// report records how an activity last went, and logs when that changes.
func (t *state) report(log *slog.Logger, activity string, err error) {
	t.mu.Lock()
	_, wasFaulty := t.faults[activity]
	if err == nil {
		delete(t.faults, activity)
	} else {
		if t.faults == nil {
			t.faults = map[string]event{}
		}
		t.latest = event{errorText(fmt.Errorf("%s: %w", activity, err), sink.Message{}), time.Now()}
		t.faults[activity] = t.latest
	}
	text := t.latest.text
	t.mu.Unlock()
	switch {
	case err != nil && !wasFaulty:
		log.Error("consumer fault; retrying with backoff", "error", text)
	case err == nil && wasFaulty:
		log.Info("consumer fault is over", "activity", activity)
	}
}

func (t *state) lastError() (latest event, faulty bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.faults) == 0 {
		return t.latest, false
	}
	return slices.MaxFunc(slices.Collect(maps.Values(t.faults)), func(a, b event) int { return a.at.Compare(b.at) }), true
}

// reset ends a run. The counts and the last error stay.
func (t *state) reset() {
	t.running.Store(false)
	t.inHand.Store(0)
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.faults)
}
