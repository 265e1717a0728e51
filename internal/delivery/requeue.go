package delivery

import (
	"cmp"
	"context"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
)

// Requeue is the DLQ's Requeue. Each item gets a fresh age and set of attempts,
// keeps its history, and goes to the front of its key.
func (e *Engine) Requeue(ctx context.Context, items []dlq.Item) (moved int, err error) {
	// One at a time would be slow, and a batch can have holes: a full tenant's rows
	// are refused, and later ones stored. So the room is looked at once, beforehand.
	stats, err := e.Stat(ctx)
	if err != nil || len(items) == 0 {
		return 0, err
	}
	sinkName, fit := items[0].Sink, int64(len(items))
	if stats.Capacity > 0 {
		room := stats.Capacity
		for _, s := range stats.Sinks {
			if s.Name == sinkName {
				room -= s.Count
			}
		}
		fit = max(min(fit, room), 0)
	}
	rows, now := make([]outbox.NewRow, fit), e.Now()
	ordered := change{Sink: sinkName}
	for i := range rows {
		item := &items[i]
		content := record.Content{Message: item.Message, Traceparent: item.Traceparent, Accepted: cmp.Or(item.AcceptedAt, item.At)}
		rows[i] = e.NewRow(sinkName, &item.Message, content.Encode(""), now, 0)
		rows[i].Force, rows[i].Note = true, (&Progress{History: item.History, LastError: item.LastError}).Encode()
		if item.OrderKey != "" {
			rows[i].Rank, ordered.Tenants = outbox.Replay, append(ordered.Tenants, rows[i].Tenant)
		}
	}
	results, err := e.Put(ctx, rows)
	if len(ordered.Tenants) > 0 {
		// A sender may have read the rows that these displace.
		e.shared.submitUntilWritten(changeWrite(ordered))
		_ = e.shared.refresh(ctx) // the items are stored, whether or not that has been said yet
	}
	if err == nil && len(results) < len(items) {
		err = errcode.Overflow.Errorf("the outbox of sink %q is at its capacity of %d messages; wait for it to drain, or raise capacity", sinkName, stats.Capacity)
	}
	return len(results), err
}
