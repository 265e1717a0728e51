package kvoutbox

import (
	"context"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

type sinkCounts struct{ messages, holds int64 }

// count notes that a row, unless nil, is being added or removed.
func (tx *txn) count(r *row, change int64) {
	if r == nil {
		return
	}
	counts := tx.sinks[r.Sink]
	if counts == nil {
		counts = new(sinkCounts)
		tx.sinks[r.Sink] = counts
	}
	if r.isHold() {
		counts.holds += change
		return
	}
	counts.messages += change
	tx.lanes[r.Lane] += change
}

// saveCounts runs after the indexes have changed, so a count that had to be
// rebuilt from them already has the change in it.
func (tx *txn) saveCounts() {
	for sink, change := range tx.sinks {
		if *change == (sinkCounts{}) {
			continue
		}
		c, rebuilt := tx.sinkCounts(sink)
		if !rebuilt {
			c = sinkCounts{c.messages + change.messages, c.holds + change.holds}
		}
		if c == (sinkCounts{}) {
			tx.Delete(sinksTable, []byte(sink))
		} else {
			tx.Put(sinksTable, []byte(sink), make(kv.Encoder, 0, 16).Int(c.messages).Int(c.holds).Finish())
		}
	}
	for lane, change := range tx.lanes {
		if change == 0 {
			continue
		}
		n, rebuilt := tx.laneCount(lane)
		if !rebuilt {
			n += change
		}
		if n == 0 {
			tx.Delete(lanesTable, laneKey(lane, countSection))
		} else {
			tx.Put(lanesTable, laneKey(lane, countSection), make(kv.Encoder, 0, 8).Int(n).Finish())
		}
	}
}

// sinkCounts rebuilds counts that are damaged.
func (tx *txn) sinkCounts(sink string) (c sinkCounts, rebuilt bool) {
	value := tx.Get(sinksTable, []byte(sink))
	if d := kv.Decode(value); d.OK || value == nil {
		return sinkCounts{d.Int(), d.Int()}, false
	}
	return sinkCounts{
		messages: countKeys(tx.prefixed(bySinkTable, sinkPrefix(sink, false))),
		holds:    countKeys(tx.prefixed(bySinkTable, sinkPrefix(sink, true))),
	}, true
}

// laneCount rebuilds a count that is damaged.
func (tx *txn) laneCount(l outbox.Lane) (n int64, rebuilt bool) {
	value := tx.Get(lanesTable, laneKey(l, countSection))
	if d := kv.Decode(value); d.OK || value == nil {
		return d.Int(), false
	}
	for _, prefix := range lanePrefixes(l) {
		n += countKeys(tx.prefixed(lanesTable, prefix))
	}
	return n, true
}

// oldest returns the Accepted of the row with the lowest Seq under the prefixes, or zero.
func (tx *txn) oldest(t Table, prefixes ...kv.Key) outbox.Time {
	var lowest int64
	for _, prefix := range prefixes {
		if seq := firstInt(tx.prefixed(t, prefix)); seq != 0 && (lowest == 0 || seq < lowest) {
			lowest = seq
		}
	}
	r, _ := tx.row(lowest)
	return r.Accepted
}

func (s *store) Lanes(ctx context.Context, req outbox.LanesRequest) (lanes []outbox.LaneStats, more bool, err error) {
	err = s.read(ctx, func(tx *txn) {
		sink := kv.Key(nil).Text(req.Sink)
		from, end := tenantKey(req.Sink, req.From, 0), sink.End()
		for tenants := 0; ; {
			k := firstKey(tx.Ascend(lanesTable, from, end))
			if k == nil {
				return
			}
			tenant, rest := kv.CutText(k[len(sink):])
			if len(lanes) == 0 || lanes[len(lanes)-1].Tenant != tenant {
				if more = tenants == req.Limit; more {
					return
				}
				tenants++
			}
			lane := outbox.Lane{Sink: req.Sink, Tenant: tenant, Part: rest[0]}
			count, _ := tx.laneCount(lane)
			lanes = append(lanes, outbox.LaneStats{Lane: lane, Count: count, Oldest: tx.oldest(lanesTable, lanePrefixes(lane)...)})
			from = laneKey(lane, otherSection).End()
		}
	})
	if err != nil {
		return nil, false, err
	}
	return lanes, more, nil
}

func (s *store) Stat(ctx context.Context) (outbox.Stats, error) {
	stats := s.owner.Describe()
	err := s.read(ctx, func(tx *txn) {
		for k := range tx.all(sinksTable) {
			name := string(k)
			c, _ := tx.sinkCounts(name)
			stats.Sinks = append(stats.Sinks, outbox.SinkStats{Name: name, Count: c.messages, Holds: c.holds, Oldest: tx.oldest(bySinkTable, sinkPrefix(name, false))})
		}
		stats.HistoryBytes = tx.loadState().historyBytes
		for k, head := range tx.all(batchesTable) {
			if b, ok := decodeBatch(kv.IntAt(k), head); ok {
				stats.HistorySince = b.At
				break
			}
		}
	})
	if err != nil {
		return outbox.Stats{}, err
	}
	stats.Warnings = append(stats.Warnings, s.warnings()...)
	return stats, nil
}
