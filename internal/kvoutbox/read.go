package kvoutbox

import (
	"context"
	"slices"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

func (s *store) Read(ctx context.Context, req outbox.ReadRequest) ([]outbox.RangeResult, error) {
	results := make([]outbox.RangeResult, len(req.Ranges))
	err := s.read(ctx, func(tx *txn) {
		left := req.MaxBytes
		for i, r := range req.Ranges {
			r.MaxBytes = min(r.MaxBytes, left)
			var size int
			results[i], size = tx.readRange(req.Sink, r, req.Now)
			left -= size
		}
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// readRange also returns the size of the Data that it read.
func (tx *txn) readRange(sink string, r outbox.Range, now outbox.Time) (result outbox.RangeResult, size int) {
	lane := outbox.Lane{Sink: sink, Tenant: r.Tenant, Part: r.Part}
	from, firstTimed := outbox.Position{Due: r.After.Due, Seq: r.After.Seq + 1}, outbox.Position{Due: 1}
	to := queueKey(lane, firstTimed)
	if r.Timed {
		to = laneKey(lane, queueSection).End()
		if from.Due == 0 {
			from = firstTimed
		}
	}
	walk := tx.Ascend
	if r.Newest {
		walk = tx.Descend
	}
	skip := slices.Sorted(slices.Values(r.Skip))
	for k := range walk(lanesTable, queueKey(lane, from), to) {
		due, seq := outbox.Time(kv.IntAt(k[len(k)-2*kv.IntLen:])), kv.LastInt(k)
		if _, skipped := slices.BinarySearch(skip, seq); skipped {
			continue
		}
		stored, readable := tx.row(seq)
		if !readable {
			continue
		}
		if len(result.Rows) == r.Limit || size >= r.MaxBytes || due > now {
			result.More, result.NextDue = true, due
			break
		}
		row := tx.export(&stored, true)
		result.Rows, size = append(result.Rows, row), size+len(row.Data)
	}
	return result, size
}
