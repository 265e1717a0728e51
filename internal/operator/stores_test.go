package operator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

func TestOnEachStore(t *testing.T) {
	cases := map[string]func(*site){
		"the outbox is listed as it is":            listing,
		"every route leaves a receipt":             receipts,
		"cancel covers a send in flight":           cancelInFlight,
		"cancel covers what a process had read":    cancelRead,
		"bulk cancel keeps to what it counted":     bulkCancel,
		"send-now keeps a key's order":             sendNow,
		"erase leaves only other tenants":          erase,
		"a pause outlasts restarts":                pause,
		"tenants come worst first":                 tenants,
		"the history keeps to its size":            historySize,
		"a list of sinks hides the other messages": scoped,
	}
	// The cases mostly wait for polls, so they all run at once, which t.Parallel would not allow.
	var running sync.WaitGroup
	defer running.Wait()
	for kind, open := range storeKinds(t) {
		for name, run := range cases {
			running.Go(func() { t.Run(kind+"/"+name, func(t *testing.T) { run(newSite(t, open(t))) }) })
		}
	}
}

func listing(s *site) {
	worker, p := s.start(parsec.Options{}), s.console()
	s.enqueue(worker, sink.Message{ID: "failed", Tenant: "a", Subject: "fail", Recipient: map[string]string{"webhook_url": "https://example.com/s3cret-path"}})
	s.enqueue(worker, sink.Message{ID: "scheduled", Tenant: "b"}, later())
	s.enqueue(worker, sink.Message{ID: "first", Tenant: "c", OrderKey: "k", Subject: "reject"})
	s.enqueue(worker, sink.Message{ID: "held", Tenant: "c", OrderKey: "k"})
	for id, want := range map[string]string{"failed": "waiting 1", "scheduled": "scheduled 0", "first": "dead_lettered 1", "held": "held 0"} {
		s.awaitWhere(p, id, want)
	}
	list := func(f dlq.Filter) (items []dlq.Item) {
		for opts := (dlq.ListOptions{Limit: 1, Filter: f}); ; {
			page := must(p.Outbox().List(s.ctx, hooks, opts))
			if items, opts.Cursor = append(items, page.Items...), page.NextCursor; opts.Cursor == "" {
				return items
			}
		}
	}
	all := list(dlq.Filter{})
	if len(all) != 3 {
		s.Fatalf("the outbox has %+v", all)
	}
	held, failed := all[0], all[2]
	equal(s, "held by", held.HeldBy, must(p.Find(s.ctx, "first")).Matches[0].ID)
	equal(s, "error, history, recipient", fmt.Sprint(failed.LastError, len(failed.History), failed.Recipient), "503 Service Unavailable1 map[webhook_url:https://example.com/***]")
	equal(s, "next attempt", time.Until(failed.NextAttemptAt).Round(10*time.Minute), "1h0m0s")
	for want, filters := range map[string][]dlq.Filter{
		"[failed]":    {{Tenant: "a"}, {MessageID: "failed"}, {State: "Waiting"}, {Error: "unavailable"}},
		"[held]":      {{State: dlq.StateHeld}, {Tenant: "c", MessageID: "held"}},
		"[scheduled]": {{State: dlq.StateScheduled}, {Search: "SCHED"}},
		"[]":          {{Tenant: "A"}, {Tenant: "a", MessageID: "held"}, {Search: "s3cret"}, {Recipient: "*s3cret*"}},
	} {
		for _, f := range filters {
			var ids []string
			for _, item := range list(f) {
				ids = append(ids, item.Message.ID)
			}
			equal(s, fmt.Sprintf("list of %+v", f), ids, want)
			equal(s, fmt.Sprintf("count of %+v", f), must(p.Outbox().Count(s.ctx, hooks, f)), fmt.Sprint(len(ids)))
		}
	}
	causes := must(p.Outbox().Causes(s.ctx, "", dlq.Filter{})).Causes
	equal(s, "causes", fmt.Sprint(len(causes), causes[1].Count, causes[1].ExampleID), "2 1"+failed.ID)
	var export strings.Builder
	equal(s, "exported", must(p.Outbox().Export(s.ctx, &export, "", dlq.Filter{State: dlq.StateWaiting})), "1")
	equal(s, "whole", strings.Contains(export.String(), "s3cret-path") && strings.Contains(export.String(), `"attempts":1`), "true")

	shown := must(service.Local(p, nil).Show(s.ctx, failed.ID)).Item
	equal(s, "shown", fmt.Sprint(shown.Message.ID, shown.State, shown.Masked), "failedwaitingtrue")
	_, seq, _ := strings.Cut(failed.ID, "-")
	s.refused(errOf(p.Outbox().Get(s.ctx, "1-"+seq)), parsec.ErrDLQNotFound, "1-"+seq)
}

func receipts(s *site) {
	var hooked atomic.Int32
	worker, p := s.start(parsec.Options{OnDeliver: func(outbox.Receipt) { hooked.Add(1) }}), s.console()
	equal(s, "note", must(p.Find(s.ctx, "direct")).Note, `nothing was found for the message id "direct"; the history of deliveries is empty`)

	must(worker.PublishOrSink(s.ctx, hooks, sink.Message{ID: "direct", Tenant: "a"}))
	s.awaitWhere(p, "direct", "delivered 1")
	s.enqueue(worker, sink.Message{ID: "enqueued", Tenant: "a"})
	s.awaitWhere(p, "enqueued", "delivered 1")
	if err := must(worker.Sink(hooks)).Send(s.ctx, sink.Message{ID: "relayed", Tenant: "b"}); err != nil {
		s.Fatal(err)
	}
	s.awaitWhere(p, "relayed", "delivered 1")
	first := must(worker.PublishOrSink(s.ctx, hooks, sink.Message{ID: "replayed", Tenant: "b", Subject: "reject"}))
	second := must(worker.PublishOrSink(s.ctx, hooks, sink.Message{ID: "requeued", Tenant: "b", Subject: "reject"}))
	s.answerWith(accept)
	must(worker.DLQ().Replay(s.ctx, first.ItemID))
	s.awaitWhere(p, "replayed", "delivered 2")
	must(worker.DLQ().ReplayAsync(s.ctx, second.ItemID, nil))
	s.await("receipts", "[requeued replayed relayed enqueued direct]", func() string { return fmt.Sprint(s.history(p, outbox.ReceiptOptions{Limit: 2})) })
	equal(s, "calls of OnDeliver", hooked.Load(), "5")

	at := must(p.Find(s.ctx, "enqueued")).Matches[0].At
	for want, f := range map[string]dlq.Filter{
		"[enqueued direct]": {Tenant: "a"}, "[replayed]": {Error: "bad request", MessageID: "replayed"}, "[relayed]": {Search: "RELAY"},
		"[enqueued]": {Tenant: "a", Since: at}, "[direct]": {Tenant: "a", Until: at}, "[]": {State: dlq.StateCancelled},
	} {
		equal(s, fmt.Sprintf("history of %+v", f), s.history(p, outbox.ReceiptOptions{Filter: f}), want)
	}
	equal(s, "reach", strings.Contains(must(p.Find(s.ctx, "unknown")).Note, "the history reaches back to 2"), "true")
	for range 2 {
		equal(s, "deliveries", must(p.Deliveries(s.ctx)).Sinks[hooks].Total.Delivered, "5")
	}
}

// hangOn makes the sends of the messages with these ids wait for release, and then fail for good.
func (s *site) hangOn(ids ...string) (release func()) {
	released := make(chan struct{})
	s.answerWith(func(ctx context.Context, m sink.Message) error {
		if !slices.Contains(ids, m.ID) {
			return nil
		}
		select {
		case <-released:
		case <-ctx.Done():
		}
		if m.Subject == "deliver" {
			return nil
		}
		return sink.Terminal(errDown)
	})
	return func() { close(released) }
}

// awaitResults returns once the worker has stored the results of so many attempts.
func (s *site) awaitResults(worker *parsec.Parsec, attempts int) {
	s.await("attempts", fmt.Sprint(attempts), func() string {
		totals := must(worker.Status(s.ctx)).Sinks[0].Totals
		return fmt.Sprint(totals.Delivered + totals.FailedAttempts)
	})
	if err := worker.Close(); err != nil {
		s.Fatal(err)
	}
}

func cancelInFlight(s *site) {
	worker, p, release := s.start(parsec.Options{}), s.console(), s.hangOn("hanging")
	s.enqueue(worker, sink.Message{ID: "hanging", OrderKey: "k"})
	s.enqueue(worker, sink.Message{ID: "next", OrderKey: "k"})
	s.awaitWhere(p, "hanging", "sending 0")
	id := must(p.Find(s.ctx, "hanging")).Matches[0].ID
	equal(s, "cancelled", must(p.Outbox().Cancel(s.ctx, []string{id, "unknown", id})), "{1 [unknown]}")
	equal(s, "audit", s.lastAudit(), fmt.Sprintf("cancel done hooks%s,unknown,%[1]s map[cancelled:1]", id))
	s.refused(errOf(p.Outbox().Cancel(s.ctx, []string{"hanging"})), parsec.ErrDLQNotFound, "hanging")
	release()
	s.awaitWhere(p, "next", "delivered 1")
	s.awaitResults(worker, 2)
	equal(s, "afterwards", s.where(p, "hanging"), "cancelled 0")
	equal(s, "sends", s.sends(), "[hanging next]")
}

func cancelRead(s *site) {
	p, release := s.console(), s.hangOn("hanging")
	s.enqueue(p, sink.Message{ID: "hanging", Tenant: "a", Subject: "deliver"})
	worker := s.start(parsec.Options{PerSink: map[string]parsec.SinkOptions{hooks: {Concurrency: 1}}})
	s.awaitWhere(p, "hanging", "sending 0")
	s.enqueueMany(worker, 20, "m", sink.Message{Tenant: "a", Subject: "unwanted"})
	equal(s, "cancelled", must(p.Outbox().CancelAll(s.ctx, dlq.Bulk{Sink: hooks, Filter: dlq.Filter{Search: "unwanted"}})).Cancelled, "20")
	s.enqueue(worker, sink.Message{ID: "last", Tenant: "a"})
	release()
	s.awaitEmpty(p)
	equal(s, "sends", s.sends(), "[hanging last]")
}

func bulkCancel(s *site) {
	p := s.console()
	s.enqueueMany(p, 1100, "m", sink.Message{Tenant: "a"})
	s.enqueue(p, sink.Message{ID: "other", Tenant: "b"})
	b := dlq.Bulk{Sink: hooks, Filter: dlq.Filter{Tenant: "a"}, DryRun: true}
	plan := must(p.Outbox().CancelAll(s.ctx, b))
	equal(s, "counted", fmt.Sprint(plan.Matched, plan.Cancelled), "1100 0")
	s.enqueue(p, sink.Message{ID: "newer", Tenant: "a"})
	reports := 0
	b.DryRun, b.Through, b.Progress = false, plan.Through, func(dlq.Summary) { reports++ }
	did := must(p.Outbox().CancelAll(s.ctx, b))
	equal(s, "done, cancelled, progress", fmt.Sprint(did.Done, did.Cancelled, reports > 0), "1100 1100 true")
	equal(s, "audit", s.lastAudit(), "cancel done hooks map[cancelled:1100 matched:1100 skipped:0]")
	equal(s, "left", must(p.Outbox().Count(s.ctx, hooks, dlq.Filter{})), "2")
	ids := s.history(p, outbox.ReceiptOptions{Limit: 300, Filter: dlq.Filter{State: dlq.StateCancelled}})
	equal(s, "receipts, and those that differ", fmt.Sprint(len(ids), len(slices.Compact(slices.Sorted(slices.Values(ids))))), "1100 1100")
	equal(s, "deliveries", must(p.Deliveries(s.ctx)).All.Total.Delivered, "0")
}

func sendNow(s *site) {
	worker, p := s.start(parsec.Options{}), s.console()
	s.enqueue(worker, sink.Message{ID: "first", OrderKey: "k", Subject: "fail"})
	s.enqueue(worker, sink.Message{ID: "second", OrderKey: "k"})
	s.enqueue(worker, sink.Message{ID: "reminder"}, later())
	s.awaitWhere(p, "first", "waiting 1")
	s.answerWith(accept)
	equal(s, "behind", must(p.Outbox().SendNow(s.ctx, []string{"second"})), "{0 1 []}")
	equal(s, "scheduled", must(p.Outbox().SendNow(s.ctx, []string{"reminder"})), "{1 0 []}")
	s.awaitWhere(p, "reminder", "delivered 1")
	did := must(p.Outbox().SendNowAll(s.ctx, dlq.Bulk{Sink: hooks, All: true}))
	equal(s, "sent now, skipped", fmt.Sprint(did.SentNow, did.Skipped), "1 1")
	s.awaitEmpty(p)
	equal(s, "sends", s.sends(), "[first reminder first second]")
}

func erase(s *site) {
	p := s.console()
	for _, tenant := range []string{"gone", "kept"} {
		s.enqueueMany(p, 3, tenant, sink.Message{Tenant: tenant})
		s.enqueue(p, sink.Message{ID: tenant + "-parked", Tenant: tenant, OrderKey: "k", Subject: "reject"})
		s.enqueue(p, sink.Message{ID: tenant + "-held", Tenant: tenant, OrderKey: "k"})
		must(p.Enqueue(s.ctx, "mail", sink.Message{ID: tenant + "-mail", Tenant: tenant}, later()))
	}
	worker := s.start(parsec.Options{})
	s.awaitWhere(p, "gone-held", "held 0")
	s.awaitWhere(p, "kept-held", "held 0")
	s.await("receipts", "6", func() string { return fmt.Sprint(len(s.history(p, outbox.ReceiptOptions{}))) })
	release := s.hangOn("failing", "arriving")
	s.enqueue(worker, sink.Message{ID: "failing", Tenant: "gone"})
	s.enqueue(worker, sink.Message{ID: "arriving", Tenant: "gone", Subject: "deliver"})
	s.awaitWhere(p, "failing", "sending 0")
	s.awaitWhere(p, "arriving", "sending 0")

	equal(s, "counted in one sink", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "gone", Sinks: []string{"mail"}, DryRun: true})), "{1 0 0}")
	equal(s, "counted", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "gone", DryRun: true})), "{4 1 3}")
	equal(s, "erased", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "gone"})), "{4 1 3}")
	equal(s, "audit", s.lastAudit(), "erase done gone map[dlq:1 history:3 outbox:4]")
	release()
	s.awaitResults(worker, 10)
	equal(s, "left of it", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "gone", DryRun: true})), "{0 0 0}")
	equal(s, "left of the other", must(p.Erase(s.ctx, outbox.EraseOptions{Tenant: "kept", DryRun: true})), "{2 1 3}")
	equal(s, "held keys, held message sent", fmt.Sprint(must(p.Status(s.ctx)).Sinks[0].HeldKeys, slices.Contains(s.sends(), "gone-held")), "1 false")
}

func pause(s *site) {
	worker, p := s.start(parsec.Options{}), s.console()
	equal(s, "paused", must(p.Pause(s.ctx, hooks, "a")), "{hooks a true true}")
	equal(s, "audit", s.lastAudit(), "pause done hooksa map[]")
	equal(s, "paused again", must(p.Pause(s.ctx, hooks, "a")), "{hooks a true false}")
	s.enqueue(worker, sink.Message{ID: "paused", Tenant: "a"})
	if err := errors.Join(worker.Close(), p.Close()); err != nil {
		s.Fatal(err)
	}

	worker, p = s.start(parsec.Options{}), s.console()
	direct := must(worker.PublishOrSink(s.ctx, hooks, sink.Message{ID: "direct", Tenant: "a"}))
	equal(s, "a direct send", fmt.Sprint(direct.Outcome, direct.Reason, direct.Attempts), "dead_letteredcircuit_open0")
	_, refusal := p.DLQ().Replay(s.ctx, direct.ItemID)
	equal(s, "a replay is refused", strings.Contains(fmt.Sprint(refusal), "an operator has paused"), "true")
	s.enqueue(worker, sink.Message{ID: "other", Tenant: "b"})
	s.awaitWhere(p, "other", "delivered 1")
	equal(s, "state", s.where(p, "paused"), "paused 0")

	must(p.Pause(s.ctx, hooks, ""))
	equal(s, "resumed within a paused sink", must(p.Resume(s.ctx, hooks, "a")), "{hooks a true true}")
	equal(s, "a direct send to another", must(worker.PublishOrSink(s.ctx, hooks, sink.Message{Tenant: "b"})).Reason, "circuit_open")
	equal(s, "sends", s.sends(), "[other]")
	equal(s, "resumed", must(p.Resume(s.ctx, hooks, "")), "{hooks  false true}")
	s.awaitWhere(p, "paused", "delivered 1")
}

func tenants(s *site) {
	s.answerWith(func(_ context.Context, m sink.Message) error {
		if m.Tenant == "busy" {
			return sink.RetryAfter(errors.New("429 Too Many Requests"), time.Hour)
		}
		return errDown
	})
	worker, p := s.start(parsec.Options{}), s.console()
	s.enqueueMany(worker, 8, "d", sink.Message{Tenant: "down"})
	s.enqueueMany(worker, 1, "b", sink.Message{Tenant: "busy"})
	s.enqueueMany(worker, 1, "f", sink.Message{Tenant: "<flaky>."})
	s.enqueueMany(worker, 30, "l", sink.Message{Tenant: "large"}, later())
	s.enqueueMany(worker, 2, "n", sink.Message{}, later())
	must(p.Pause(s.ctx, hooks, "idle"))
	list := func(opts outbox.TenantOptions) (text string) {
		for {
			page := must(p.Tenants(s.ctx, hooks, opts))
			for _, t := range page.Tenants {
				text += fmt.Sprintf("%s %s %d %t %.3s; ", t.Tenant, t.State, t.Waiting, t.Oldest.IsZero(), t.LastError)
			}
			if opts.Cursor = page.NextCursor; opts.Cursor == "" {
				return text
			}
		}
	}
	s.await("tenants", "down down 8 false 503; busy throttled 1 false 429; idle paused 0 true ; large ok 30 false ;  ok 2 false ; <flaky>. ok 1 false 503; ",
		func() string { return list(outbox.TenantOptions{Limit: 1}) })
	equal(s, "one", list(outbox.TenantOptions{Tenant: "large"}), "large ok 30 false ; ")
	equal(s, "one with nothing waiting", list(outbox.TenantOptions{Tenant: "e"}), "e ok 0 true ; ")
}

func historySize(s *site) {
	const size, batches, each = 64 << 10, 30, 100
	p := s.start(parsec.Options{History: &parsec.History{Size: size}})
	for i := range batches {
		s.enqueueMany(p, each, fmt.Sprint(i, "-"), sink.Message{Tenant: strings.Repeat("t", 60)})
		s.awaitEmpty(p)
	}
	equal(s, "oldest", s.where(p, "0-0"), "")
	equal(s, "newest", s.where(p, fmt.Sprint(batches-1, "-", each-1)), "delivered 1")
	if kept := len(s.history(p, outbox.ReceiptOptions{Limit: 1000})); kept*60 > size {
		s.Errorf("%d receipts are kept, whose tenants alone take more than %d bytes", kept, size)
	}
}

func scoped(s *site) {
	p := s.console()
	for _, name := range []string{hooks, "mail"} {
		must(p.PublishOrSink(s.ctx, name, sink.Message{ID: "m"}))
		must(p.PublishOrSink(s.ctx, name, sink.Message{ID: "m", Subject: "reject"}))
		must(p.Enqueue(s.ctx, name, sink.Message{ID: "m"}))
	}
	for _, sinks := range [][]string{{"mail"}, {"mail", "another"}} {
		var places []string
		for _, m := range must(p.Find(s.ctx, "m", sinks...)).Matches {
			places = append(places, m.Sink+" "+string(m.State))
		}
		equal(s, "found", places, "[mail waiting mail dead_lettered mail delivered]")
		equal(s, "deliveries", must(p.Deliveries(s.ctx, sinks...)).All.Total.Delivered, "1")
	}
	id := must(p.Find(s.ctx, "m", hooks)).Matches[0].ID
	equal(s, "cancelled", must(p.Outbox().Cancel(s.ctx, []string{"m", id}, "mail")), "{1 ["+id+"]}")
	equal(s, "left", must(p.Outbox().Count(s.ctx, hooks, dlq.Filter{})), "1")
}
