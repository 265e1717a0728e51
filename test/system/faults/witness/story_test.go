package witness_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/system/faults/witness"
)

const (
	flow  = "test"
	lease = 2 * time.Second
	// fine is the verdict on a story in which nothing is wrong.
	fine witness.Check = ""
)

// story is one accepted message, and the things that can happen to it. Each takes a second.
type story struct {
	*witness.History
	receiver *witness.Receiver
	m        sink.Message
}

// cases are stories, each with the one check that it must fail.
type cases map[string]struct {
	events func(story)
	want   witness.Check
}

// judge tells each story of a message with the given address, in a workload with the given rules.
func (all cases) judge(t *testing.T, rules witness.Rules, to witness.Address) {
	for name, c := range all {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				history := witness.NewHistory(1, lease)
				history.Define(flow, rules)
				c.events(story{History: history, receiver: witness.NewReceiver(history)}.next(to))
				audit := history.Audit()
				for _, check := range witness.Checks() {
					if found := audit.Findings[check]; (len(found) > 0) != (check == c.want) {
						t.Errorf("%d %s %q; want only %q", len(found), check, found, c.want)
					}
				}
			})
		})
	}
}

// next is the story of a further message.
func (s story) next(to witness.Address) story {
	s = s.offered(to)
	s.Accept(s.m)
	return s
}

func (s story) offered(to witness.Address) story {
	time.Sleep(time.Millisecond)
	s.m = s.Issue(flow, []witness.Address{to})[0]
	return s
}

// arrive is a send that takes only as long as the receiver does.
func (s story) arrive(sender int) {
	defer func() { _ = recover() }() // the receiver hangs up by panicking
	req := httptest.NewRequest(http.MethodPost, fmt.Sprint("/", sender), bytes.NewReader(s.m.Body))
	req.Header.Set("Webhook-Id", s.m.ID)
	for name, value := range s.m.Headers {
		req.Header.Set(name, value)
	}
	s.receiver.ServeHTTP(httptest.NewRecorder(), req)
}

func (s story) send(sender int) {
	s.arrive(sender)
	time.Sleep(time.Second)
}

func (s story) sends(n int) {
	for range n {
		s.send(1)
	}
}

func (s story) inMood(m witness.Mood, events func()) {
	s.receiver.SetMood(m)
	events()
	s.receiver.SetMood(witness.Healthy)
}

func (s story) sendInMood(m witness.Mood) { s.inMood(m, func() { s.send(1) }) }

func (s story) fail(times int) { s.inMood(witness.Failing, func() { s.sends(times) }) }

// replay makes so many sends in one bulk replay.
func (s story) replay(sends int) {
	began := time.Now()
	s.sends(sends)
	s.Replayed(flow, began, nil)
	time.Sleep(time.Second)
}

// failingReplay is two replays that began earlier, and so would allow two rounds of attempts.
func (s story) failingReplay(began time.Time, sends int) {
	s.inMood(witness.Failing, func() { s.sends(sends) })
	s.Replayed(flow, began, nil)
	s.Replayed(flow, began.Add(-time.Millisecond), nil)
}

// fault exposes the sends of the second before it.
func (s story) fault(sender int) { s.strike(witness.Fault{Sender: sender}) }

func (s story) strike(f witness.Fault) {
	now := time.Now()
	f.Name, f.Start, f.From, f.To = "fault", now, now.Add(-time.Second), now
	s.Record(f)
	time.Sleep(time.Second)
}

// wait has the message refused just after a fault that holds up parking.
func (s story) wait() {
	s.strike(witness.Fault{HeldUntil: time.Now().Add(5 * time.Second)})
	s.fail(1)
	time.Sleep(5 * time.Second)
}

func (s story) item(id, replayOf string) dlq.Item {
	time.Sleep(time.Second)
	return dlq.Item{ID: id, ReplayOf: replayOf, Message: s.m, Reason: retrier.Terminal, Attempts: 1}
}

// parked lists the message in the DLQ.
func (s story) parked(reason dlq.Reason, attempts int) {
	item := s.item("1-0", "")
	item.Reason, item.Attempts = reason, attempts
	s.Listed(item, time.Now())
	time.Sleep(time.Second)
}

func (s story) discard(id, replayOf string, whole bool) {
	s.Discarded(s.item(id, replayOf), time.Now(), whole)
}

func (s story) withdraw() {
	s.Withdrawn(s.m, true)
	time.Sleep(time.Millisecond)
}

// outbox has the rules of an outbox with three attempts, and the given fates.
func outbox(mix witness.Mix) witness.Rules {
	return witness.Rules{Route: witness.Outbox, Mix: mix, Attempts: 3, InFlight: 4}
}

// always is the whole of a Mix.
const always = 10_000
