package kvoutbox

import (
	"context"
	"math"
	"slices"

	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

func (s *store) Scan(ctx context.Context, req outbox.ScanRequest) (rows []outbox.Row, more bool, err error) {
	if req.Before == 0 {
		req.Before = math.MaxInt64
	}
	err = s.read(ctx, func(tx *txn) {
		size := 0
		for _, r := range tx.find(req) {
			if more = len(rows) == req.Limit || req.MaxBytes > 0 && size >= req.MaxBytes; more {
				return
			}
			row := tx.export(&r, req.MaxBytes > 0)
			if r.OrderKey != "" {
				_, rank := tx.front(&r)
				row.Held = rank == outbox.Hold
			}
			rows, size = append(rows, row), size+len(row.Data)
		}
	})
	if err != nil {
		return nil, false, err
	}
	return rows, more, nil
}

// find returns the rows that match, in order: all of them, or more than req.Limit.
func (tx *txn) find(req outbox.ScanRequest) (rows []row) {
	if len(req.Seqs) > 0 {
		return tx.rowsOf(req, inScanOrder(slices.Clone(req.Seqs), req.Reverse))
	}
	table, prefixes := tx.scanPrefixes(req)
	// It takes a second round only if some rows are damaged.
	for len(rows) <= req.Limit {
		seqs := tx.firstSeqs(table, prefixes, req)
		rows = append(rows, tx.rowsOf(req, seqs)...)
		if len(seqs) <= req.Limit {
			break
		}
		if last := seqs[len(seqs)-1]; req.Reverse {
			req.Before = last
		} else {
			req.After = last
		}
	}
	return rows
}

func (tx *txn) rowsOf(req outbox.ScanRequest, seqs []int64) []row {
	rows := make([]row, 0, len(seqs))
	for _, seq := range seqs {
		if r, found := tx.row(seq); found && seq > req.After && seq < req.Before && (req.Sink == "" || r.Sink == req.Sink) {
			rows = append(rows, r)
		}
	}
	return rows
}

// scanPrefixes returns an index, and the prefixes in it that are followed by the Seq of a row that matches.
func (tx *txn) scanPrefixes(req outbox.ScanRequest) (table Table, prefixes []kv.Key) {
	switch {
	case len(req.IDHashes) > 0:
		for _, hash := range slices.Compact(slices.Sorted(slices.Values(req.IDHashes))) {
			prefixes = append(prefixes, tx.idPrefixes(hash, req.Sink)...)
		}
		return idsTable, prefixes
	case req.Tenant != nil:
		for part := range uint8(outbox.Parts) {
			prefixes = append(prefixes, lanePrefixes(outbox.Lane{Sink: req.Sink, Tenant: *req.Tenant, Part: part})...)
		}
		return lanesTable, prefixes
	}
	return bySinkTable, []kv.Key{sinkPrefix(req.Sink, req.Holds)}
}

// idPrefixes returns the prefix of a hash in a sink or, with no sink, in each that has it.
func (tx *txn) idPrefixes(hash int64, sink string) (prefixes []kv.Key) {
	if sink != "" {
		return []kv.Key{idPrefix(hash, sink)}
	}
	from, end := intKey(hash), intKey(hash).Byte(0xff)
	for {
		k := firstKey(tx.Ascend(idsTable, from, end))
		if k == nil {
			return prefixes
		}
		prefix := kv.Key(k[:len(k)-kv.IntLen]).Copy()
		prefixes, from = append(prefixes, prefix), prefix.End()
	}
}

// firstSeqs merges the Seqs under the prefixes, and returns the first req.Limit+1.
func (tx *txn) firstSeqs(table Table, prefixes []kv.Key, req outbox.ScanRequest) (seqs []int64) {
	walk := tx.Ascend
	if req.Reverse {
		walk = tx.Descend
	}
	for _, prefix := range prefixes {
		taken := 0
		for k := range walk(table, prefix.Copy().Int(req.After+1), prefix.Copy().Int(req.Before)) {
			seqs = append(seqs, kv.LastInt(k))
			if taken++; taken > req.Limit {
				break
			}
		}
		if len(seqs) <= req.Limit {
			continue
		}
		// The remaining prefixes need not be read past the last Seq that can still be returned.
		seqs = inScanOrder(seqs, req.Reverse)[:req.Limit+1]
		if req.Reverse {
			req.After = seqs[req.Limit]
		} else {
			req.Before = seqs[req.Limit]
		}
	}
	return inScanOrder(seqs, req.Reverse)
}

func inScanOrder(seqs []int64, reverse bool) []int64 {
	slices.Sort(seqs)
	if reverse {
		slices.Reverse(seqs)
	}
	return seqs
}
