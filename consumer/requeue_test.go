package consumer_test

import (
	"errors"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

func checkRequeue(t *testing.T, client redis.UniversalClient) {
	each(t, "requeue returns dead letters whole, in order, to their own reader", client, durableShapes, func(s *scene) {
		const n = 300
		s.key += "/with/slashes"
		var cured atomic.Bool
		s.handle(failingUntil(&cured, sink.Terminal(errDeclined))).DeadLetter(s.dead)
		other := &recorder{}
		if s.form == "stream" {
			s.consumer.Handle(consumer.Stream(s.key, "audit"), other.answering(nil))
		}
		stop := s.start()
		s.publish(append(named(numbers(n-2)...), awkwardMessage())...)
		s.write("amount", "20")
		s.settled(n)
		contains(s, s.logs.String(), "dead-lettered", "dead_letter="+s.dead, "message_id=0", "card declined")
		restarted := consumer.New(client).Handle(s.source(s.key), always(nil)).DeadLetter(s.dead)
		equal(s, "dead letters after a restart", restarted.Status(s.Context()).DeadLetters, n)

		cured.Store(true)
		done := must(consumer.Requeue(s.Context(), client, s.dead))
		equal(s, "requeued and left", [2]int{int(done.Requeued), len(done.Left)}, [2]int{n, 0})
		equal(s, "dead letters", s.settled(2*n).DeadLetters, 0)
		calls := s.seen.all()
		for i, again := range calls[n:] {
			if again.Attempt != 1 || !reflect.DeepEqual(again.Message, calls[i].Message) {
				s.Fatalf("%q came back as %q, attempt %d", calls[i].Message, again.Message, again.Attempt)
			}
		}
		if s.form == "stream" {
			s.publish(named("last")...)
			equal(s, "the other group's next message", other.await(s, n+1)[n].ID, "last")
		}
		stop()
	})
	each(t, "requeue names and leaves what has no source", client, []shape{copying, list}, func(s *scene) {
		s.handle(nil)
		s.start()
		must(client.Set(s.Context(), s.key+".string", "x", 0).Result())
		sources := []string{"", "junk", "channel:c", s.source(s.key + ".string").String(), s.source(s.dead).String(), "stream:" + s.key + "/gone"}
		var letters []sink.Message
		for i := range 100 * len(sources) {
			letters = append(letters,
				sink.Message{ID: strconv.Itoa(i), Headers: map[string]string{consumer.SourceHeader: sources[i%len(sources)]}},
				sink.Message{ID: "good", Headers: map[string]string{consumer.SourceHeader: s.source(s.key).String()}})
		}
		must(0, consumer.NewPublisher(client).Publish(s.Context(), s.source(s.dead), letters...))
		for _, want := range []int64{600, 0} {
			done := must(consumer.Requeue(s.Context(), client, s.dead))
			equal(s, "requeued and left", [2]int64{done.Requeued, int64(len(done.Left))}, [2]int64{want, 600})
			last := done.Left[599]
			equal(s, "the last one's id", last.MessageID, "599")
			if s.form == "list" {
				equal(s, "its index", last.Entry, "-600")
				contains(s, client.LIndex(s.Context(), s.dead, -600).Val(), "599")
			} else {
				equal(s, "its entry", client.XRange(s.Context(), s.dead, last.Entry, last.Entry).Val()[0].Values["_parsec_id"], "599")
			}
		}
		equal(s, "handled", s.settled(600).Handled, 600)

		_, err := consumer.Requeue(s.Context(), client, s.key+".missing")
		equal(s, "a missing key is not found", errors.Is(err, dlq.ErrNotFound), true)
		_, err = consumer.Requeue(s.Context(), client, s.key+".string")
		equal(s, "a string is refused", errors.Is(err, dlq.ErrInvalidArgument), true)
	})
	each(t, "requeue ends though the messages fail again", client, []shape{copying, list}, func(s *scene) {
		s.handle(always(errDeclined)).DeadLetter(s.dead)
		s.start()
		s.publish(named(numbers(600)...)...)
		s.settled(600)
		equal(s, "requeued", must(consumer.Requeue(s.Context(), client, s.dead)).Requeued, 600)
		equal(s, "dead letters", s.settled(1200).DeadLetters, 600)
	})
}

func TestRequeue(t *testing.T) {
	t.Parallel()
	client := connect(t, testserver.Redis(t).URL)
	checkRequeue(t, client)
	each(t, "two runs at once return each entry once", client, []shape{copying, list}, func(s *scene) {
		var cured atomic.Bool
		s.handle(failingUntil(&cured, errDeclined)).DeadLetter(s.dead)
		s.start()
		s.publish(named(numbers(600)...)...)
		s.settled(600)
		cured.Store(true)
		var runs sync.WaitGroup
		for range 2 {
			runs.Go(func() {
				if _, err := consumer.Requeue(s.Context(), client, s.dead); err != nil && !errors.Is(err, dlq.ErrNotFound) {
					s.Error(err)
				}
			})
		}
		runs.Wait()
		equal(s, "handled", s.settled(1200).Handled, 600)
	})
}
