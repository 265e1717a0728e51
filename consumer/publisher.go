package consumer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/sink"
)

// ErrUnreceived is wrapped by the error for a PUBLISH that no subscriber received.
var ErrUnreceived = errors.New("nobody received the message")

// Publisher writes messages in the form that subscriptions read. It is safe for concurrent use.
type Publisher struct {
	options
	client          redis.UniversalClient
	append, publish *redis.Script

	mu   sync.Mutex
	idle []*writer
}

// writer numbers its writes and has one in flight at a time, which lets Redis
// tell a write from the client's resending of it.
type writer struct {
	name     string
	sequence int64
}

// NewPublisher returns a Publisher. It never closes client.
func NewPublisher(client redis.UniversalClient, opts ...Option) *Publisher {
	p := &Publisher{client: client, append: loadScript("append"), publish: loadScript("publish")}
	for _, opt := range opts {
		opt(&p.options)
	}
	p.log = cmp.Or(p.log, slog.Default())
	p.replicaWait = cmp.Or(p.replicaWait, time.Second)
	return p
}

// Publish writes messages, in order, with XADD, LPUSH or PUBLISH. One without
// an ID is given one. After an error some may have been written. On a channel
// with no subscriber the error wraps ErrUnreceived.
func (p *Publisher) Publish(ctx context.Context, to Source, messages ...sink.Message) error {
	if err := p.check(to); err != nil {
		return fmt.Errorf("publish: %w", err)
	}
	for i, m := range messages {
		if err := cmp.Or(tenant.Check("tenant", m.Tenant), tenant.Check("order key", m.OrderKey)); err != nil {
			return fmt.Errorf("publish message %d of %d: %w", i+1, len(messages), err)
		}
	}
	for chunk := range slices.Chunk(messages, defaultBatch) {
		letters := make([]fields, len(chunk))
		for i, m := range chunk {
			letters[i] = to.form.pack(encode(m))
		}
		if err := p.send(ctx, to, "", letters); err != nil {
			return err
		}
	}
	return nil
}

func (p *Publisher) check(to Source) error {
	if p.replicas < 0 || p.replicaWait < time.Millisecond {
		return errcode.ConfigInvalid.Errorf("WithReplicas(%d, %s) needs a count of 0 or more and a timeout of 1ms or more", p.replicas, p.replicaWait)
	}
	return to.check(p.client)
}

// send is write for a caller to whom an unreceived message is an error.
func (p *Publisher) send(ctx context.Context, to Source, audience string, letters []fields) error {
	w := p.borrow()
	defer p.giveBack(w)
	w.sequence++
	unreceived, err := p.write(ctx, w, to, audience, letters)
	if err == nil && unreceived > 0 {
		err = ErrUnreceived
	}
	if err != nil {
		return errcode.Unavailable.Errorf("publish to %s %q: %w", to.form, to.key, err)
	}
	return nil
}

// write adds packed letters to a stream or list, unless a write with w's sequence number has done so
// already, or to a channel. An audience is a second channel that must have a
// subscriber for a letter to count as received.
func (p *Publisher) write(ctx context.Context, w *writer, to Source, audience string, letters []fields) (unreceived int64, err error) {
	to.group = ""
	bytes := 0
	for _, letter := range letters {
		bytes += letter.size()
	}
	client := allowing(ctx, p.client, to.key, timeToWrite(bytes))
	defer func() {
		if cluster, ok := p.client.(*redis.ClusterClient); ok && err != nil {
			// Going to a node directly bypasses the client's own handling of a moved slot.
			cluster.ReloadState(ctx)
		}
	}()
	if to.form == channelForm {
		args := []any{to.key, audience}
		for _, letter := range letters {
			args = append(args, letter[0])
		}
		return p.publish.Run(ctx, client, []string{to.own("route")}, args...).Int64()
	}
	keys, args := []string{to.key, to.own("turn:" + w.name)}, []any{w.sequence, string(to.form)}
	for _, letter := range letters {
		args = letter.appendTo(args)
	}
	if p.replicas == 0 {
		return 0, p.append.Run(ctx, client, keys, args...).Err()
	}
	return 0, p.appendAndWait(ctx, client, keys, args)
}

// appendAndWait pipelines the write and WAIT, since WAIT covers only its own connection.
func (p *Publisher) appendAndWait(ctx context.Context, client redis.UniversalClient, keys []string, args []any) error {
	master, err := masterOf(ctx, client, keys[0])
	if err != nil {
		return err
	}
	pipe := master.Pipeline()
	p.append.Eval(ctx, pipe, keys, args...)
	wait := pipe.Do(ctx, "WAIT", p.replicas, p.replicaWait.Milliseconds())
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	if n, _ := wait.Int(); n < p.replicas {
		return fmt.Errorf("%d of %d replicas confirmed the write within %s", n, p.replicas, p.replicaWait)
	}
	return nil
}

func (p *Publisher) borrow() *writer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return &writer{name: rand.Text()}
	}
	w := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return w
}

func (p *Publisher) giveBack(w *writer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, w)
}

// masterOf returns the client of the one server that takes writes to key.
func masterOf(ctx context.Context, client redis.UniversalClient, key string) (*redis.Client, error) {
	switch c := client.(type) {
	case *redis.Client:
		return c, nil
	case *redis.ClusterClient:
		return c.MasterForKey(ctx, key)
	}
	return nil, errcode.ConfigInvalid.Errorf("the client is a %T; use a *redis.Client or a *redis.ClusterClient", client)
}
