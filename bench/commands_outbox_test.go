package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/sink"
)

// perTenant is how many of the waiting messages each tenant has.
const perTenant = 10

// outboxCommands are for an outbox of the given size, which perTenant divides.
func outboxCommands(s *scope, size int) []command {
	ctx, all := s.ctx, dlq.Bulk{Sink: topic, All: true}
	refill := func(f *fixture) {
		must(f.parsec.Outbox().CancelAll(ctx, all))
		enqueueMany(f.scope, f.parsec, size, func(i int) sink.Message {
			return sink.Message{Tenant: fmt.Sprint("cus_", i%(size/perTenant))}
		}, parsec.After(24*time.Hour))
		f.analyze()
	}
	waiting := func(field func(dlq.Item) string) func(*fixture, int) []string {
		return func(f *fixture, n int) (ids []string) {
			refill(f)
			for _, item := range must(f.parsec.Outbox().List(ctx, topic, dlq.ListOptions{Limit: n})).Items {
				ids = append(ids, field(item))
			}
			return ids
		}
	}
	byID := waiting(func(item dlq.Item) string { return item.ID })
	byMessageID := waiting(func(item dlq.Item) string { return item.Message.ID })
	byTenant := func(f *fixture, n int) (tenants []string) {
		refill(f)
		for i := range n {
			tenants = append(tenants, fmt.Sprint("cus_", i))
		}
		return tenants
	}
	body := text(bodyBytes)
	cancelled, sentNow := func(p payload) int { return p.Cancelled }, func(p payload) int { return p.SentNow }

	return []command{{
		name: "enqueue", want: 1, targets: byTenant,
		call: func(svc service.Service, tenant string) int {
			m := sink.Message{Tenant: tenant, OrderKey: "k", Body: body}
			return one(must(svc.Publish(ctx, service.Target{Sink: topic, Async: true}, m)).Outcome == dlq.Queued)
		},
		line: "publish SINK --tenant ID --order-key k --body " + string(body), read: func(p payload) int { return one(p.Outcome == dlq.Queued) },
	}, {
		name: "find", want: 1, items: size, targets: byMessageID,
		call: func(svc service.Service, id string) int { return len(must(svc.Find(ctx, id, nil)).Matches) },
		line: "find ID", read: func(p payload) int { return len(p.Matches) },
	}, {
		name: "list-tenant", want: perTenant, targets: byTenant,
		call: func(svc service.Service, tenant string) int {
			return len(must(svc.List(ctx, service.Selection{Sink: topic, Outbox: true, Filter: dlq.Filter{Tenant: tenant}}, pageSize, "")).Items)
		},
		line: "dlq list SINK --outbox --tenant ID --limit PAGE", read: func(p payload) int { return len(p.Items) },
	}, {
		name: "tenants", want: pageSize, targets: byTenant,
		call: func(svc service.Service, _ string) int {
			return len(must(svc.Tenants(ctx, topic, outbox.TenantOptions{Limit: pageSize})).Tenants)
		},
		line: "tenants SINK --limit PAGE", read: func(p payload) int { return len(p.Tenants) },
	}, {
		name: "history", want: pageSize,
		targets: func(f *fixture, n int) []string {
			refill(f) // the next cancels these, which leaves receipts
			return byID(f, n)
		},
		call: func(svc service.Service, _ string) int {
			return len(must(svc.History(ctx, outbox.ReceiptOptions{Limit: pageSize})).Receipts)
		},
		line: "history --limit PAGE", read: func(p payload) int {
			var receipts []json.RawMessage
			check(json.Unmarshal(p.Receipts, &receipts))
			return len(receipts)
		},
	}, {
		name: "send-now", want: 1, targets: byID,
		call: func(svc service.Service, id string) int {
			return int(must(svc.SendNow(ctx, []string{id}, nil)).SentNow)
		},
		line: "send-now ID", read: sentNow,
	}, {
		name: "cancel", want: 1, targets: byID,
		call: func(svc service.Service, id string) int {
			return int(must(svc.Cancel(ctx, []string{id}, nil)).Cancelled)
		},
		line: "cancel ID", read: cancelled,
	}, {
		name: "send-now-all", want: size, items: size, prepare: refill,
		call: func(svc service.Service, _ string) int { return int(must(svc.SendNowAll(ctx, all)).SentNow) },
		line: "send-now SINK --all --yes", read: sentNow,
	}, {
		name: "cancel-all", want: size, items: size, prepare: refill,
		call: func(svc service.Service, _ string) int { return int(must(svc.CancelAll(ctx, all)).Cancelled) },
		line: "cancel SINK --all --yes", read: cancelled,
	}, {
		name: "erase", want: perTenant, items: size, targets: byTenant,
		call: func(svc service.Service, tenant string) int {
			return int(must(svc.Erase(ctx, outbox.EraseOptions{Tenant: tenant})).Outbox)
		},
		line: "erase --tenant ID --yes", read: func(p payload) int { return p.Outbox },
	}, {
		name: "backup", want: size, items: size, targets: byTenant,
		call: func(svc service.Service, _ string) int {
			return int(must(svc.Backup(ctx, io.Discard, parsec.BackupOptions{})).Outbox)
		},
		line: "backup FILE", read: func(p payload) int { return p.Outbox },
	}, {
		name: "replay-async", want: size, items: size, prepare: func(f *fixture) { f.fill(size) },
		call: func(svc service.Service, _ string) int {
			return int(must(svc.ReplayAll(ctx, dlq.Bulk{Sink: topic, All: true, Async: true})).Queued)
		},
		line: "dlq replay --sink SINK --all --async --yes", read: func(p payload) int { return p.Queued },
	}, {
		name: "pause", want: 1, targets: byTenant,
		call: func(svc service.Service, tenant string) int { return one(must(svc.Pause(ctx, topic, tenant)).Changed) },
		line: "pause SINK --tenant ID", read: func(p payload) int { return one(p.Changed) },
	}}
}
