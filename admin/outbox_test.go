package admin

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

func TestLocalAndRemoteAgreeOnTheOutbox(t *testing.T) {
	ctx, tomorrow := t.Context(), time.Now().Add(24*time.Hour)
	varying := regexp.MustCompile(`\d{13}-\d+|20\d\d-[\d-]+T[\d:.]+Z`)
	duration := regexp.MustCompile(`,"duration_ms":[\d.e-]+`) // left out if under a microsecond
	var stories [][]string
	bothWays(t, func(r *rig, s service.Service) {
		var story []string
		step := func(want, got string) {
			r.t.Helper()
			if story = append(story, varying.ReplaceAllString(duration.ReplaceAllString(got, ""), "*")); !strings.Contains(got, want) {
				r.t.Errorf("want %s in %s", want, got)
			}
		}
		orders, of := service.Target{Sink: "orders"}, func(id string) sink.Message { return sink.Message{ID: id, Tenant: "cus_1"} }
		later := service.Target{Sink: "orders", Async: true, SendAt: []time.Time{tomorrow, {}, tomorrow, tomorrow}}
		step(`"matches":[]`, told(s.Find(ctx, "a", nil)))
		step(`"receipts":[]`, told(s.History(ctx, outbox.ReceiptOptions{})))
		step(`"tenants":[]`, told(s.Tenants(ctx, "orders", outbox.TenantOptions{})))
		step(`"sinks":{}`, told(s.Deliveries(ctx, nil)))
		step("only the outbox", told(s.Publish(ctx, service.Target{Sink: "orders", SendAt: later.SendAt}, of("x"))))
		step("queued", told(s.PublishBatch(ctx, later, []sink.Message{of("a"), of("b"), of("c"), of("d")})))
		step(`"state":"scheduled"`, told(s.Find(ctx, "a", nil)))
		step(`"state":"waiting"`, told(s.Find(ctx, "b", []string{"orders"})))
		parked, err := s.Publish(ctx, orders, of("p"))
		step("dead_lettered", told(parked, err))
		step(`"error":"503 try later"`, told(s.Find(ctx, "p", nil)))
		step("NOT_FOUND", told(s.ShowWaiting(ctx, parked.ID)))
		step(`"outcome":"queued"`, told(s.ReplayAsync(ctx, parked.ID, nil)))
		r.park(of("q"))
		step(`"queued":1`, told(s.ReplayAll(ctx, dlq.Bulk{Sink: "orders", All: true, Async: true})))
		step(`"changed":true`, told(s.Pause(ctx, "orders", "cus_1")))
		step(`"state":"paused","waiting":6`, told(s.Tenants(ctx, "orders", outbox.TenantOptions{})))
		status, err := s.Status(ctx)
		step("1", told(status.Sinks[0].PausedTenants, err))
		step(`"paused":false`, told(s.Resume(ctx, "orders", "cus_1")))
		step(`"sent_now":1,"skipped":0,"not_found":["z"]`, told(s.SendNow(ctx, []string{"a", "z"}, nil)))
		step(`"sent_now":2`, told(s.SendNowAll(ctx, dlq.Bulk{Sink: "orders", Filter: dlq.Filter{State: dlq.StateScheduled}})))
		step(`"not_found":["a"]} ERROR`, told(s.Cancel(ctx, []string{"a"}, []string{"stuck"})))
		step(`"cancelled":1`, told(s.Cancel(ctx, []string{"a"}, nil)))
		step(`"cancelled":1`, told(s.CancelAll(ctx, dlq.Bulk{Sink: "orders", Filter: dlq.Filter{MessageID: "b"}})))
		step(`"next_cursor"`, told(s.History(ctx, outbox.ReceiptOptions{Limit: 1})))
		r.park(of("r"))
		step(`{"outbox":4,"dlq":1,"history":2}`, told(s.Erase(ctx, outbox.EraseOptions{Tenant: "cus_1", DryRun: true})))
		step(`{"outbox":4,"dlq":1,"history":2}`, told(s.Erase(ctx, outbox.EraseOptions{Tenant: "cus_1"})))
		stories = append(stories, story)
	})
	if len(stories) == 2 && !slices.Equal(stories[0], stories[1]) {
		t.Errorf("local:\n%s\nremote:\n%s", strings.Join(stories[0], "\n"), strings.Join(stories[1], "\n"))
	}
}

func TestBadOutboxRequestsChangeNothing(t *testing.T) {
	r := newRig(t)
	r.expect(r.curl(rigToken, "Enqueue", `{"sink":"orders","tenant":"cus_1","message_id":"m"}`), 200)
	for _, c := range [][3]string{
		{"CancelAll", `{"sink":"orders"}`, "needs a filter"},
		{"CancelAll", `{"sink":"orders","filter":{"tenant":"","since":"1h"}}`, "tenant is empty"},
		{"CancelAll", `{"sink":"orders","all":true,"tenant":"cus_2"}`, "unknown field"},
		{"DlqDiscardAll", `{"sink":"orders","filter":{"message_id":"","since":"1h"}}`, "message_id is empty"},
		{"Cancel", `{"ids":["m"],"sink":"stuck"}`, "unknown field"},
		{"Cancel", `{}`, "ids"},
		{"Erase", `{}`, "tenant is empty"},
		{"Erase", `{"tenant":"cus_1","dryrun":true}`, "dryrun"},
		{"Erase", `{"tenant":"cus_1","sinks":[""]}`, "sink"},
		{"Pause", `{"sink":"orders","tenant":""}`, "tenant is empty"},
		{"Enqueue", `{"sink":"orders","send_at":"soon"}`, "send_at"},
		{"Enqueue", `{"sink":"orders","body":{"order":88}}`, "inside a string"},
	} {
		r.refused(r.curl(rigToken, c[0], c[1]), 400, parsec.ErrInvalidArgument, c[2])
	}
	r.expect(r.curl(rigReader, "Tenants", `{"sink":"orders"}`), 200, `"state":"ok","waiting":1,`)
}

func TestPagesOfEverySinkMissNothing(t *testing.T) {
	r := newRig(t)
	s := service.Local(r.p, nil)
	want := map[string][]string{}
	for i := range 30 {
		name, m := []string{"orders", "stuck"}[i%7/5], sink.Message{ID: fmt.Sprint(i)}
		_, err := r.p.Enqueue(t.Context(), name, m)
		r.check(err)
		_, err = r.p.DLQ().Park(t.Context(), name, m, dlq.Failure{Reason: "terminal"})
		r.check(err)
		want[name] = slices.Insert(want[name], 0, m.ID)
	}
	for _, from := range []service.Selection{{}, {Outbox: true}} {
		for _, limit := range []int{1, 4, 30} {
			got := map[string][]string{} // within a millisecond, two sinks' items have no order
			for cursor := ""; len(got) == 0 || cursor != ""; {
				page, err := s.List(t.Context(), from, limit, cursor)
				if r.check(err); len(page.Items) == 0 || len(page.Items) > limit {
					t.Fatalf("a page of %d has %d items", limit, len(page.Items))
				}
				for _, item := range page.Items {
					got[item.Sink] = append(got[item.Sink], item.Message.ID)
				}
				cursor = page.NextCursor
			}
			if !maps.EqualFunc(got, want, slices.Equal) {
				t.Errorf("%+v, by %d: got %v", from, limit, got)
			}
		}
		if n, err := s.Count(t.Context(), from); n != 30 || err != nil {
			t.Errorf("%+v: counted %d, %v", from, n, err)
		}
	}
}
