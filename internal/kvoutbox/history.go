package kvoutbox

import (
	"bytes"
	"context"
	"math"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/kv"
	"github.com/parsec/parsec/outbox"
)

// maxDropped bounds the batches that one call drops, so that other writes do not wait long.
const maxDropped = 2 * outbox.MaxBatch

// A batch is stored as a head, which is what History searches, and its Data.
func encodeBatch(b *outbox.Receipts) []byte {
	return kv.Encoder(nil).Text(b.Sink).Int(int64(b.At)).FinishWith(b.Keys)
}

// decodeBatch returns a batch with no Data, whose Keys are part of head.
func decodeBatch(id int64, head []byte) (b outbox.Receipts, ok bool) {
	d := kv.Decode(head)
	b = outbox.Receipts{ID: id, Sink: d.Text(), At: outbox.Time(d.Int())}
	b.Keys = d.Rest
	return b, d.OK
}

func batchSize(head, data []byte) int64 { return int64(len(head) + len(data) + 2*overhead) }

func batchSinkKey(sink string, id int64) kv.Key { return kv.Key(nil).Text(sink).Int(id) }

// historyChange is the part of a SettleRequest that concerns receipts.
type historyChange struct {
	sink             string
	addHead, addData []byte           // nil if there is no batch to add
	rewrite          []outbox.Rewrite // their Data is encoded, or nil
	keep             *outbox.Keep
}

func newHistoryChange(req outbox.SettleRequest) historyChange {
	h := historyChange{sink: req.Sink}
	if b := req.Receipts; b != nil {
		h.addHead, h.addData = encodeBatch(&outbox.Receipts{Sink: req.Sink, At: b.At, Keys: b.Keys}), encodeBytes(b.Data)
	}
	for _, b := range req.Rewrite {
		next := outbox.Rewrite{ID: b.ID, Was: bytes.Clone(b.Was), Keys: bytes.Clone(b.Keys)}
		if len(b.Data) > 0 {
			next.Data = encodeBytes(b.Data)
		}
		h.rewrite = append(h.rewrite, next)
	}
	if req.Keep != nil {
		h.keep = new(*req.Keep)
	}
	return h
}

func (h *historyChange) frees() bool { return h.keep != nil || len(h.rewrite) > 0 }

func (h *historyChange) apply(tx *txn, add bool) {
	if add && h.addHead != nil && tx.Reserve(ForReceipts, int(batchSize(h.addHead, h.addData)), len(h.addData)) == nil {
		tx.state.lastBatch++
		tx.putBatch(tx.state.lastBatch, h.sink, h.addHead, h.addData)
	}
	for _, next := range h.rewrite {
		if b, _ := decodeBatch(next.ID, tx.Get(batchesTable, intKey(next.ID))); !bytes.Equal(b.Keys, next.Was) {
			continue
		}
		if b, found := tx.dropBatch(next.ID); found && next.Data != nil {
			b.Keys = next.Keys
			tx.putBatch(b.ID, b.Sink, encodeBatch(&b), next.Data)
		}
	}
	if h.keep != nil {
		tx.trimHistory(*h.keep)
	}
}

func (tx *txn) putBatch(id int64, sink string, head, data []byte) {
	tx.Put(batchesTable, intKey(id), head)
	tx.Put(batchDataTable, intKey(id), data)
	tx.Put(batchesBySinkTable, batchSinkKey(sink, id), []byte{})
	tx.state.historyBytes += batchSize(head, data)
}

// dropBatch returns the batch's Sink and At, if it existed and could be read.
func (tx *txn) dropBatch(id int64) (b outbox.Receipts, ok bool) {
	k := intKey(id)
	head := tx.Get(batchesTable, k)
	if head == nil {
		return b, false
	}
	b, ok = decodeBatch(id, head)
	tx.state.historyBytes -= batchSize(head, tx.Get(batchDataTable, k))
	tx.Delete(batchesTable, k)
	tx.Delete(batchDataTable, k)
	tx.Delete(batchesBySinkTable, batchSinkKey(b.Sink, id))
	return b, ok
}

// trimHistory reports whether it dropped anything.
func (tx *txn) trimHistory(keep outbox.Keep) bool {
	var ids []int64
	left := tx.state.historyBytes
	for k, head := range tx.all(batchesTable) {
		b, _ := decodeBatch(kv.IntAt(k), head)
		if len(ids) == maxDropped || b.At >= keep.Since && left <= keep.Bytes {
			break
		}
		ids, left = append(ids, b.ID), left-batchSize(head, tx.Get(batchDataTable, k))
	}
	for _, id := range ids {
		tx.dropBatch(id)
	}
	return len(ids) > 0
}

// MakeRoom drops the oldest receipts if size bytes of messages were refused
// because the storage is full. It reports whether to try them again.
func (o *Outbox) MakeRoom(ctx context.Context, refusal error, size int) bool {
	if errcode.Of(refusal) != errcode.Overflow {
		return false
	}
	var dropped bool
	err := o.update(ctx, 0, func(tx *txn) error {
		held := tx.state.historyBytes
		dropped = tx.trimHistory(outbox.Keep{Bytes: held - max(held/8, 2*int64(size))})
		return nil
	})
	return err == nil && dropped
}

func (s *store) History(ctx context.Context, req outbox.HistoryRequest) (batches []outbox.Receipts, more bool, err error) {
	if req.Before == 0 {
		req.Before = math.MaxInt64
	}
	err = s.read(ctx, func(tx *txn) {
		walk := tx.Descend(batchesTable, nil, intKey(req.Before))
		if req.Sink != "" {
			walk = tx.Descend(batchesBySinkTable, batchSinkKey(req.Sink, 0), batchSinkKey(req.Sink, req.Before))
		}
		for k, head := range walk {
			id := kv.LastInt(k)
			if req.Sink != "" {
				head = tx.Get(batchesTable, intKey(id))
			}
			if !bytes.Contains(head, req.Contains) {
				continue
			}
			b, ok := decodeBatch(id, head)
			if !ok || !bytes.Contains(b.Keys, req.Contains) {
				continue
			}
			if more = len(batches) == req.Limit; more {
				return
			}
			if data := kv.Decode(tx.Get(batchDataTable, intKey(id))); data.OK {
				b.Keys, b.Data = bytes.Clone(b.Keys), bytes.Clone(data.Rest)
				batches = append(batches, b)
			}
		}
	})
	if err != nil {
		return nil, false, err
	}
	return batches, more, nil
}
