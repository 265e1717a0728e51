package main

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/redis/go-redis/v9"
)

func watermillPublisher(client *redis.Client) (publisher message.Publisher, publish func(stream string, body []byte)) {
	publisher = must(redisstream.NewPublisher(redisstream.PublisherConfig{Client: client}, nil))
	return publisher, func(stream string, body []byte) {
		check(publisher.Publish(stream, message.NewMessage(watermill.NewUUID(), body)))
	}
}

func watermillWrite(streams int) func(*trial) {
	return func(t *trial) {
		client, names := dialRedis(t.scope, t.url(), writers), namesOf(topic, streams)
		_, publish := watermillPublisher(client)
		t.writes(writers, func(i int, body []byte) { publish(names[i%streams], body) }, func() (n int) {
			for _, name := range names {
				n += int(must(client.XLen(t.ctx, name).Result()))
			}
			return n
		})
	}
}

// watermillConsume has a group member for each handler, since a subscription
// hands over one message at a time. Reading the subscriptions directly spares
// Watermill its router's goroutine for each message.
func watermillConsume(answer error) func(*trial) {
	return func(t *trial) {
		// Each member reads on one connection while it acknowledges on another.
		client := dialRedis(t.scope, t.url(), 2*t.handlers+8)
		publisher, publish := watermillPublisher(client)
		bodies := numbered(t.work)
		share(t.work, writers, func(i int) { publish(topic, bodies[i]) })

		handled := newTally(t.work, answer)
		handler := func(m *message.Message) ([]*message.Message, error) { return nil, handled.handle(m.Payload) }
		if answer != nil {
			handler = must(middleware.PoisonQueue(publisher, deadLetters))(handler)
		}
		var members sync.WaitGroup
		ctx, stop := context.WithCancel(t.ctx)
		t.Cleanup(func() {
			stop()
			members.Wait()
		})
		t.consumes(client, handled, func() {
			for range t.handlers {
				subscriber := must(redisstream.NewSubscriber(redisstream.SubscriberConfig{
					Client: client, ConsumerGroup: group, DisableIndefiniteInitialBlock: true,
				}, nil))
				messages := must(subscriber.Subscribe(ctx, topic))
				members.Go(func() {
					for m := range messages {
						if _, err := handler(m); err != nil {
							m.Nack()
						} else {
							m.Ack()
						}
					}
				})
			}
		})
	}
}
