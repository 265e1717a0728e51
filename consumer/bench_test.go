package consumer_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/internal/redisreplica"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

const (
	benchMessages = 20_000
	bareBatch     = 256
)

// race is one benchmark: the consumer, with default settings, against a bare loop.
type race struct {
	*testing.B
	shape
	client redis.UniversalClient
}

// run times both sides on the same messages in each round, and reports their
// speeds and ours over the bare loop's.
func (r race) run(deadLetter bool, bare func(ctx context.Context, key string) int) {
	ctx := r.Context()
	var ours, theirs, oursInRedis, theirsInRedis time.Duration
	for r.Loop() {
		must(r.client.FlushAll(ctx).Result())
		feed := r.prepare("bare")
		began, redisBefore := time.Now(), r.redisTime()
		fed := feed()
		for n := 0; n < benchMessages; {
			n += bare(ctx, "bare")
		}
		theirs += time.Since(began)
		<-fed
		theirsInRedis += r.redisTime() - redisBefore
		took, inRedis := r.consume(deadLetter)
		ours, oursInRedis = ours+took, oursInRedis+inRedis
	}
	total := float64(r.N) * benchMessages
	r.ReportMetric(total/ours.Seconds(), "msgs/s")
	r.ReportMetric(total/theirs.Seconds(), "bare-msgs/s")
	r.ReportMetric(theirs.Seconds()/ours.Seconds(), "ratio")
	r.ReportMetric(float64(oursInRedis)/total, "redis-ns/msg")
	r.ReportMetric(float64(theirsInRedis)/total, "bare-redis-ns/msg")
	r.ReportMetric(0, "ns/op")
}

// redisTime is the processor time that Redis has used.
func (r race) redisTime() time.Duration {
	info := redisreplica.ParseInfo(must(r.client.Info(r.Context(), "cpu").Result()))
	return must(time.ParseDuration(info["used_cpu_sys"] + "s" + info["used_cpu_user"] + "s"))
}

// prepare fills a stream or list now. A channel is fed when feed is called.
func (r race) prepare(key string) (feed func() <-chan struct{}) {
	messages := make([]sink.Message, benchMessages)
	for i := range messages {
		messages[i].Body = make([]byte, 256)
	}
	done := make(chan struct{})
	publish := func() {
		defer close(done)
		must(0, consumer.NewPublisher(r.client).Publish(r.Context(), r.source(key), messages...))
	}
	if r.shape == channel {
		return func() <-chan struct{} { go publish(); return done }
	}
	publish()
	if r.form == "stream" {
		must(r.client.XGroupCreate(r.Context(), key, group, "0").Result())
	}
	return func() <-chan struct{} { return done }
}

func (r race) consume(deadLetter bool) (took, inRedis time.Duration) {
	var calls atomic.Int64
	var answer error
	last := make(chan struct{})
	c := consumer.New(r.client, consumer.WithLogger(slog.New(slog.DiscardHandler)))
	sub := c.Handle(r.source("ours"), func(context.Context, sink.Message) error {
		if calls.Add(1) == benchMessages {
			close(last)
		}
		return answer
	})
	if deadLetter {
		answer = errDeclined
		sub.DeadLetter("ours.dead")
	}
	feed := r.prepare("ours")
	began, redisBefore := time.Now(), r.redisTime()
	defer start(r, c)()
	fed := feed()
	<-last
	status := sub.Status(r.Context())
	for status.Pending > 0 {
		status = sub.Status(r.Context())
	}
	took = time.Since(began)
	<-fed
	inRedis = r.redisTime() - redisBefore
	equal(r, "calls", calls.Load(), benchMessages)
	if deadLetter {
		equal(r, "dead letters", r.client.XLen(r.Context(), "ours.dead").Val(), benchMessages)
	}
	return took, inRedis
}

func newRace(b *testing.B, s shape) race { return race{b, s, connect(b, testserver.OwnRedis(b).URL)} }

func (r race) readBare(ctx context.Context, key string) (entries []redis.XMessage, ids []string) {
	entries = must(r.client.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: group, Consumer: "bare", Streams: []string{key, ">"}, Count: bareBatch, Block: -1,
	}).Result())[0].Messages
	ids = make([]string, len(entries))
	for i := range entries {
		ids[i] = entries[i].ID
	}
	return entries, ids
}

// The bare loop is XREADGROUP COUNT 256 and one XACK.
func BenchmarkStream(b *testing.B) {
	r := newRace(b, copying)
	r.run(false, func(ctx context.Context, key string) int {
		_, ids := r.readBare(ctx, key)
		return int(must(r.client.XAck(ctx, key, group, ids...).Result()))
	})
}

// The bare loop pipelines an XADD for each entry and one XACK.
func BenchmarkDeadLetter(b *testing.B) {
	r := newRace(b, copying)
	r.run(true, func(ctx context.Context, key string) int {
		entries, ids := r.readBare(ctx, key)
		pipe := r.client.Pipeline()
		for _, entry := range entries {
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: "bare.dead", Values: entry.Values})
		}
		pipe.XAck(ctx, key, group, ids...)
		must(pipe.Exec(ctx))
		return len(ids)
	})
}

// The bare loop survives a crash too: it pipelines LMOVEs to a list of its own, then deletes that.
func BenchmarkList(b *testing.B) {
	r := newRace(b, list)
	r.run(false, func(ctx context.Context, key string) int {
		pipe := r.client.Pipeline()
		for range bareBatch {
			pipe.LMove(ctx, key, "bare.held", "RIGHT", "LEFT")
		}
		if _, err := pipe.Exec(ctx); !errors.Is(err, redis.Nil) {
			must(0, err)
		}
		must(r.client.Del(ctx, "bare.held").Result())
		return bareBatch
	})
}

// The bare loop is ReceiveMessage. Both sides share the machine with the publisher.
func BenchmarkChannel(b *testing.B) {
	r := newRace(b, channel)
	pubsub := r.client.Subscribe(b.Context(), "bare")
	defer pubsub.Close()
	must(pubsub.Receive(b.Context()))
	r.run(false, func(ctx context.Context, _ string) int {
		must(pubsub.ReceiveMessage(ctx))
		return 1
	})
}

// BenchmarkLoneMessage is the time from Publish to the handler, on an idle subscription.
func BenchmarkLoneMessage(b *testing.B) {
	client := connect(b, testserver.OwnRedis(b).URL)
	for _, s := range []shape{copying, list, channel} {
		b.Run(s.name, func(b *testing.B) {
			arrived := make(chan struct{})
			c, publisher := consumer.New(client), consumer.NewPublisher(client)
			c.Handle(s.source(s.name), func(context.Context, sink.Message) error {
				arrived <- struct{}{}
				return nil
			})
			start(b, c)
			for b.Loop() {
				must(0, publisher.Publish(b.Context(), s.source(s.name), sink.Message{Body: make([]byte, 256)}))
				<-arrived
			}
		})
	}
}
