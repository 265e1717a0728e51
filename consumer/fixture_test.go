package consumer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/internal/redisurl"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

const (
	patience = 60 * time.Second
	minIdle  = 150 * time.Millisecond
	group    = "billing"
)

var errDeclined = errors.New("card declined")

// shape is a form of source, with a mode if it is a stream.
type shape struct {
	name string
	form string
	mode consumer.Mode
}

var (
	copying  = shape{"copy", "stream", consumer.Copy}
	claiming = shape{"claiming", "stream", consumer.Claiming}
	list     = shape{"list", "list", ""}
	channel  = shape{"channel", "channel", ""}

	durableShapes = []shape{copying, claiming, list}
	allShapes     = []shape{copying, claiming, list, channel}
)

func (s shape) source(key string) consumer.Source {
	switch s.form {
	case "stream":
		return consumer.Stream(key, group)
	case "list":
		return consumer.List(key)
	}
	return consumer.Channel(key)
}

// subscribe adds a subscription of this shape with short waits.
func (s shape) subscribe(c *consumer.Consumer, source consumer.Source, h consumer.Handler) *consumer.Subscription {
	sub := c.Handle(source, h).Backoff(retrier.Config{BaseBackoff: time.Millisecond, MaxBackoff: 5 * time.Millisecond})
	if s.mode != "" {
		sub.Mode(s.mode)
	}
	if s == claiming {
		sub.MinIdle(minIdle)
	}
	return sub
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(tb testing.TB, url string) redis.UniversalClient {
	client := must(redisurl.Parse(url)).Client()
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s = %v, want %v", what, got, want)
	}
}

func contains(tb testing.TB, text string, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			tb.Errorf("%q lacks %q", text, part)
		}
	}
}

func newQueue(tb testing.TB, sinks ...sink.Sink) *dlq.Queue {
	return queueOn(tb, must(memdlq.OpenURL(tb.Context(), "memory:")), sinks...)
}

func queueOn(tb testing.TB, store dlq.Store, sinks ...sink.Sink) *dlq.Queue {
	q := must(dlq.New(store, dlq.Options{Sinks: sinks, Logger: slog.New(slog.DiscardHandler)}))
	tb.Cleanup(func() { _ = errors.Join(q.Close(), store.Close()) })
	return q
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// call is one delivery to a recorder.
type call struct {
	sink.Message
	consumer.Delivery
	at time.Time
}

// recorder is a handler that notes its calls.
type recorder struct {
	mu    sync.Mutex
	calls []call
}

// answering returns a handler that notes each call and then asks next, if there is one.
func (r *recorder) answering(next consumer.Handler) consumer.Handler {
	return func(ctx context.Context, m sink.Message) error {
		r.mu.Lock()
		r.calls = append(r.calls, call{m, consumer.DeliveryFrom(ctx), time.Now()})
		r.mu.Unlock()
		if next == nil {
			return nil
		}
		return next(ctx, m)
	}
}

func (r *recorder) all() []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *recorder) count() int { return len(r.all()) }

func (r *recorder) await(tb testing.TB, n int) []call {
	tb.Helper()
	eventually(tb, "the handler has had enough calls", func() bool { return r.count() >= n })
	return r.all()
}

func always(err error) consumer.Handler {
	return func(context.Context, sink.Message) error { return err }
}

// failing fails the first n deliveries of each message.
func failing(n int, err error) consumer.Handler {
	return func(ctx context.Context, _ sink.Message) error {
		if consumer.DeliveryFrom(ctx).Attempt <= n {
			return err
		}
		return nil
	}
}

func untilStopped(ctx context.Context, _ sink.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

// scene is one test's source, dead-letter name and consumer.
type scene struct {
	*testing.T
	shape
	client    redis.UniversalClient
	key, dead string
	options   []consumer.Option
	logs      *logBuffer

	consumer      *consumer.Consumer
	sub           *consumer.Subscription
	seen, letters *recorder
}

func newScene(t *testing.T, client redis.UniversalClient, s shape, opts ...consumer.Option) *scene {
	key := "test:" + rand.Text()
	sc := &scene{T: t, shape: s, client: client, key: key, dead: key + ".dead", logs: &logBuffer{}}
	sc.options = append(opts, consumer.WithLogger(slog.New(slog.NewTextHandler(sc.logs, nil))))
	sc.renew()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the consumer's log:\n%s", sc.logs)
		}
	})
	return sc
}

// each runs test for every shape, in parallel.
func each(t *testing.T, name string, client redis.UniversalClient, shapes []shape, test func(*scene)) {
	for _, s := range shapes {
		t.Run(name+"/"+s.name, func(t *testing.T) {
			t.Parallel()
			test(newScene(t, client, s))
		})
	}
}

// renew replaces the consumer with one that has no subscriptions.
func (s *scene) renew() {
	s.consumer, s.seen, s.letters = consumer.New(s.client, s.options...), &recorder{}, &recorder{}
}

func (s *scene) handle(h consumer.Handler) *consumer.Subscription {
	s.sub = s.subscribe(s.consumer, s.source(s.key), s.seen.answering(h))
	return s.sub
}

// watchDeadLetters records what arrives at the dead-letter name.
func (s *scene) watchDeadLetters() { s.consumer.Handle(s.source(s.dead), s.letters.answering(nil)) }

func (s *scene) start() (stop func()) {
	s.Helper()
	return start(s.T, s.consumer)
}

func start(tb testing.TB, c *consumer.Consumer) (stop func()) {
	tb.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	stop = func() {
		cancel()
		c.Wait()
	}
	tb.Cleanup(stop)
	if err := c.Start(ctx); err != nil {
		tb.Fatal(err)
	}
	return stop
}

func (s *scene) publish(messages ...sink.Message) {
	s.Helper()
	if err := consumer.NewPublisher(s.client, s.options...).Publish(s.Context(), s.source(s.key), messages...); err != nil {
		s.Fatal(err)
	}
}

// named returns messages whose ids and bodies are the given names.
func named(names ...string) (messages []sink.Message) {
	for _, name := range names {
		messages = append(messages, sink.Message{ID: name, Body: []byte(name)})
	}
	return messages
}

// write adds a value as another program would, or for a stream an entry's fields.
func (s *scene) write(values ...string) {
	switch s.form {
	case "stream":
		must(s.client.XAdd(s.Context(), &redis.XAddArgs{Stream: s.key, Values: values}).Result())
	case "list":
		must(s.client.LPush(s.Context(), s.key, values[0]).Result())
	default:
		must(s.client.Publish(s.Context(), s.key, values[0]).Result())
	}
}

func (s *scene) status() consumer.Status { return s.sub.Status(s.Context()) }

func (s *scene) until(what string, holds func(consumer.Status) bool) (status consumer.Status) {
	s.Helper()
	eventually(s.T, what, func() bool {
		status = s.status()
		return holds(status)
	})
	return status
}

// settled waits until n messages have met their end and Redis holds nothing more.
func (s *scene) settled(n int64) consumer.Status {
	s.Helper()
	return s.until("the source is settled", func(st consumer.Status) bool {
		return st.Healthy && st.Handled+st.Dropped+st.DeadLettered >= n && st.Backlog+st.Pending+st.Delayed == 0
	})
}

func (s *scene) pending() []redis.XPendingExt {
	return must(s.client.XPendingExt(s.Context(), &redis.XPendingExtArgs{Stream: s.key, Group: group, Start: "-", End: "+", Count: 1000}).Result())
}

// abandon has another program's consumer read the whole stream and never answer.
func (s *scene) abandon() {
	must(s.client.XGroupCreate(s.Context(), s.key, group, "0").Result())
	must(s.client.XReadGroup(s.Context(), &redis.XReadGroupArgs{Group: group, Consumer: "other", Streams: []string{s.key, ">"}, Block: -1}).Result())
}
