package consumer

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/sink"
)

// ReturnSink is the sink that DeadLetterTo registers, for a process that
// replays without running the consumer. It returns a message to its source with
// a fresh count: on a stream for the source's group only, and on a channel for
// the subscriptions that park under name, failing if none is listening.
func ReturnSink(client redis.UniversalClient, source Source, name string, opts ...Option) sink.Sink {
	return &returnSink{NewPublisher(client, opts...), source, name}
}

type returnSink struct {
	publisher *Publisher
	source    Source
	name      string
}

func (r *returnSink) Name() string { return r.name }

func (r *returnSink) Send(ctx context.Context, m sink.Message) error {
	if err := cmp.Or(r.publisher.check(r.source), r.source.checkGroup()); err != nil {
		return err
	}
	reader, audience := r.source.group, ""
	if r.source.form == channelForm {
		audience = replayAudience(r.source, r.name)
		reader = audience
	}
	letter := append(encode(withoutBookkeeping(m)), keyField, r.source.key, readerField, reader)
	return r.publisher.send(ctx, r.source, audience, []fields{r.source.form.pack(letter)})
}

// replayAudience is a channel on which nothing is published. Subscriptions that
// park under sinkName join it, so that a replay can tell them from subscribers
// that would skip it.
func replayAudience(channel Source, sinkName string) string { return channel.own("replay:" + sinkName) }
