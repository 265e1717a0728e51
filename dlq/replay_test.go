package dlq_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestEditIsAPatchUnderANewMessageID(t *testing.T) {
	f := newFixture(t)
	id := f.parkWith(sink.Message{
		ID: "m", Subject: "old", Body: []byte("body"), Recipient: map[string]string{"address": "ada@exmaple.com"},
		Headers: map[string]string{"Authorization": "Bearer key", "X-A": "1", "X-B": "2"},
	}, retrier.Terminal, "bad address")
	patch := dlq.Patch{Recipient: map[string]string{"address": "ada@example.com"}, Headers: map[string]string{"x-a": "3"}, RemoveHeaders: []string{"x-b"}}

	f.fail(errDown)
	failed := must(f.EditAndReplay(dlq.WithActor(t.Context(), "token:ops"), id, patch))
	got := f.sent[0]
	equal(t, "sent", fmt.Sprint(got.Subject, string(got.Body), got.Recipient, got.Headers), "oldbodymap[address:ada@example.com] map[Authorization:Bearer key x-a:3]")
	equal(t, "same message id", got.ID == "m", false)
	equal(t, "original", must(f.Get(t.Context(), id)).Recipient["address"], "ada@exmaple.com")
	e := f.audited[0]
	equal(t, "audit", fmt.Sprint(e.Actor, " ", e.Action, e.IDs, e.Edited, e.Outcome, " ", e.NewID),
		fmt.Sprintf("token:ops edit[%s] [recipient.address headers.x-a headers.x-b]dead_lettered %s", id, failed.NewID))

	f.fail(nil)
	must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Reason: retrier.Terminal}}))
	sameList(t, "a bulk replay sends the edit", f.sentIDs(), got.ID)
	equal(t, "count", f.count(), 0)
}

func TestEditRefusals(t *testing.T) {
	f := newFixtureOn(t, newFixture(t).store, dlq.Options{MaxBodyBytes: 4})
	id := f.park("m")
	for mention, patch := range map[string]dlq.Patch{
		"changes nothing":  {},
		"limit of 4":       {Body: new([]byte("12345"))},
		"header":           {Headers: map[string]string{"Authorization": "***"}},
		"recipient.url is": {Recipient: map[string]string{"url": "https://a.example/***"}},
	} {
		_, err := f.EditAndReplay(t.Context(), id, patch)
		refused(t, err, dlq.ErrInvalidArgument, mention)
	}
	equal(t, "sends", len(f.sent), 0)
}

func TestALeaseOutlivesItsTTLWhileTheReplayRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		other := newFixtureOn(t, f.store, dlq.Options{})
		id := f.park("m")
		f.answer = func(context.Context, sink.Message) error {
			time.Sleep(5 * time.Minute)
			_, err := other.Replay(t.Context(), id)
			refused(t, err, dlq.ErrBusy, id)
			_, err = other.Discard(t.Context(), id)
			refused(t, err, dlq.ErrBusy, id)
			return nil
		}
		equal(t, "outcome", must(f.Replay(t.Context(), id)).Outcome, dlq.Delivered)
	})
}

func TestCloseEndsAReplayAndKeepsItsItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		id := f.park("m")
		f.answer = func(ctx context.Context, _ sink.Message) error { <-ctx.Done(); return ctx.Err() }
		time.AfterFunc(time.Second, func() { _ = f.Close() })
		equal(t, "reason", must(f.Replay(context.Background(), id)).Reason, retrier.Interrupted)
		next := newFixtureOn(t, f.store, dlq.Options{})
		equal(t, "count", next.count(), 1)
		equal(t, "the lease was released", must(next.Replay(t.Context(), id)).Outcome, dlq.Delivered)
	})
}

func TestAnUnregisteredSinkKeepsItsItems(t *testing.T) {
	f := newFixture(t)
	id := must(f.Park(t.Context(), "gone", sink.Message{}, dlq.Failure{Reason: retrier.Exhausted}))
	_, err := f.Replay(t.Context(), id)
	refused(t, err, dlq.ErrUnavailable, `"gone"`)
	_, err = f.ReplayAll(t.Context(), dlq.Bulk{Sink: "gone", All: true})
	refused(t, err, dlq.ErrUnavailable, `"gone"`)
	equal(t, "count", must(f.Count(t.Context(), "gone", dlq.Filter{})), 1)
	equal(t, "audited", strings.HasPrefix(f.audited[0].Error, "PARSEC_SINK_UNAVAILABLE"), true)
}

func TestAReplayWaitsForAtMostTwoMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := sink.Func("orders", func(context.Context, sink.Message) error { return errDown })
		slow := must(retrier.New(down, retrier.Config{MaxAttempts: 20, MaxBackoff: 10 * time.Hour, JitterFraction: retrier.NoJitter}))
		f := newFixtureOn(t, newFixture(t).store, dlq.Options{Sinks: []sink.Sink{slow}})
		start := time.Now()
		got := must(f.Replay(t.Context(), f.parkMany(3)[0]))
		equal(t, "waits of 1s to 32s, and not the 64s", time.Since(start), 63*time.Second)
		equal(t, "recorded as exhausted", got.Reason == retrier.Exhausted && got.NewID != "", true)
		start = time.Now()
		equal(t, "failed in bulk", must(f.ReplayAll(t.Context(), dlq.Bulk{Sink: "orders", All: true, Rate: dlq.Unlimited})).Failed, 3)
		equal(t, "bulk took", time.Since(start), 63*time.Second)
	})
}

func TestAReplayCarriesTheTrailAndRecordsWhatItGained(t *testing.T) {
	for _, attempts := range []int{2, 40} {
		synctest.Test(t, func(t *testing.T) {
			first := retrier.Attempt{At: time.Now().UTC(), Error: "first"}
			s := sink.Func("orders", func(ctx context.Context, _ sink.Message) error {
				trail := record.TrailOf(ctx)
				equal(t, "accepted", trail.Accepted, first.At)
				equal(t, "the trail's first attempt", trail.History[0], first)
				trail.Attempts++
				trail.History = record.AddAttempt(trail.History, retrier.Attempt{Error: errDown.Error(), Status: 500 + trail.Attempts})
				return errDown
			})
			r := must(retrier.New(s, retrier.Config{MaxAttempts: attempts, MaxBackoff: time.Second}))
			f := newFixtureOn(t, newFixture(t).store, dlq.Options{Sinks: []sink.Sink{r}})
			time.Sleep(time.Hour)
			id := must(f.Park(t.Context(), "orders", sink.Message{}, dlq.Failure{Attempts: 5, History: []retrier.Attempt{first}}))
			history := must(f.Get(t.Context(), must(f.Replay(t.Context(), id)).NewID)).History
			equal(t, "attempts kept", len(history), min(attempts, retrier.MaxHistory))
			equal(t, "the first is this replay's", history[0].Error, errDown.Error())
			equal(t, "the last status", history[len(history)-1].Status, 505+attempts)
		})
	}
}
