package consumer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisreplica"
	"github.com/parsec/parsec/internal/redisurl"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/sink"
)

// clusterTries bounds the tries at a write while a Cluster moves a slot or fails over.
const clusterTries = 5

// ErrUnreceived is wrapped by the error for a PUBLISH that no subscriber received.
var ErrUnreceived = errors.New("nobody received the message")

// Publisher writes messages in the form that subscriptions read. It is safe for concurrent use.
type Publisher struct {
	options
	client          redis.UniversalClient
	append, publish *redis.Script
	confirmed       *redisreplica.Writer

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
	p.replicas.Timeout = cmp.Or(p.replicas.Timeout, time.Second)
	p.confirmed = redisreplica.NewWriter(p.replicas)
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
	if p.replicas.Count < 0 || p.replicas.Timeout < time.Millisecond {
		return errcode.ConfigInvalid.Errorf("WithReplicas(%d, %s) needs a count of 0 or more and a timeout of 1ms or more", p.replicas.Count, p.replicas.Timeout)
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
		return errcode.Unavailable.Errorf("publish to %s %q: %w%s", to.form, to.key, err, redisurl.TLSRemedy(err))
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
	client := func() redis.UniversalClient { return allowing(ctx, p.client, to.key, timeToWrite(bytes)) }
	if to.form == channelForm {
		args := []any{to.key, audience}
		for _, letter := range letters {
			args = append(args, letter[0])
		}
		err = p.followMaster(ctx, func() (err error) {
			unreceived, err = p.publish.Run(ctx, client(), []string{to.own("route")}, args...).Int64()
			return err
		})
		return unreceived, err
	}
	keys, args := []string{to.key, to.own("turn:" + w.name)}, []any{w.sequence, string(to.form)}
	for _, letter := range letters {
		args = letter.appendTo(args)
	}
	return 0, p.followMaster(ctx, func() error { return p.appendAndWait(ctx, client(), keys, args) })
}

// appendAndWait runs the script that appends, and waits for replicas.
func (p *Publisher) appendAndWait(ctx context.Context, client redis.UniversalClient, keys []string, args []any) error {
	master, err := masterOf(ctx, client, keys[0])
	// A client of another type does not say which server has the key, so its replicas are unknown.
	if p.replicas.Count == 0 && (p.replicas.Fixed || errors.Is(err, errcode.ConfigInvalid)) {
		return p.append.Run(ctx, client, keys, args...).Err()
	} else if err != nil {
		return err
	}
	// These pipelines only build the command; Write sends it.
	err = p.confirmed.Write(ctx, master, p.append.EvalSha(ctx, master.Pipeline(), keys, args...))
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		err = p.confirmed.Write(ctx, master, p.append.Eval(ctx, master.Pipeline(), keys, args...))
	}
	return err
}

// followMaster repeats a write that may have gone to a server which is no longer the master.
func (p *Publisher) followMaster(ctx context.Context, write func() error) error {
	err := write()
	if err == nil {
		return nil
	}
	if cluster, ok := p.client.(*redis.ClusterClient); ok {
		// Going to a node directly bypasses the client's own handling of a moved slot.
		for tries := 1; err != nil; tries++ {
			cluster.ReloadState(ctx)
			if tries == clusterTries || !mayHaveMoved(err) || !work.Sleep(ctx, faultBackoff(tries)) {
				break
			}
			err = write()
		}
		return err
	}
	// The address may lead to a new master by now, but the client closes only
	// the connection that got this answer, and each idle one is as stale.
	stats := p.client.PoolStats()
	stale := stats.IdleConns
	if stats.PipelineStats != nil {
		stale += stats.PipelineStats.IdleConns
	}
	for left := stale + 1; left > 0 && err != nil && redis.IsReadOnlyError(err); left-- {
		err = write()
	}
	return err
}

func mayHaveMoved(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, moving := redis.IsAskError(err)
	_, unreachable := errors.AsType[*net.OpError](err)
	return moved || moving || unreachable || errors.Is(err, io.EOF) ||
		redis.IsTryAgainError(err) || redis.IsClusterDownError(err) || redis.IsReadOnlyError(err)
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
