// Package history encodes receipts in batches, as an outbox stores them.
//
// A batch's Keys have 14 bytes for each receipt: 7 of the hash of its message
// id, and 7 of its tenant's. Its Data is sealed as package record seals a
// message, around each receipt's id, tenant, 1 if cancelled, two times,
// attempts and history.
package history

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

const (
	keyBytes = 7
	// MaxIDBytes is the length to which a receipt cuts its message's id.
	MaxIDBytes = 1024
	// maxErrorBytes is how much of each attempt's error a receipt keeps.
	maxErrorBytes = 320
)

// IDKey returns what the Keys of a batch contain if it has a receipt for the message.
func IDKey(messageID string) []byte { return appendKey(nil, record.Cut(messageID, MaxIDBytes), 0) }

// TenantKey returns what the Keys of a batch contain if it has a receipt for the tenant.
func TenantKey(tenant string) []byte { return appendKey(nil, tenant, 1<<32) }

func appendKey(b []byte, text string, kind uint64) []byte {
	return binary.BigEndian.AppendUint64(b, xxhash.Sum64String(text)+kind)[:len(b)+keyBytes]
}

// Batch gathers the receipts of one sink. The zero value is empty.
type Batch struct {
	keys, data []byte
	at         outbox.Time
}

// Expect makes room in an empty batch for so many receipts of the usual size.
func (b *Batch) Expect(receipts int) {
	if b.data == nil {
		b.keys, b.data = make([]byte, 0, 2*keyBytes*receipts), make([]byte, 0, 96*receipts)
	}
}

// Add appends a receipt.
func (b *Batch) Add(r *outbox.Receipt) {
	if len(b.data) == 0 {
		b.data = append(b.data, record.Format)
	}
	id, cancelled := record.Cut(r.MessageID, MaxIDBytes), 0
	if r.Cancelled {
		cancelled = 1
	}
	b.keys = appendKey(appendKey(b.keys, id, 0), r.Tenant, 1<<32)
	b.data = record.AppendNumber(record.AppendString(record.AppendString(b.data, id), r.Tenant), cancelled)
	b.data = record.AppendNumber(record.AppendTime(record.AppendTime(b.data, r.AcceptedAt), r.At), r.Attempts)
	b.data = record.AppendHistory(b.data, shortened(r.History), "")
	b.at = max(b.at, outbox.TimeOf(r.At))
}

func shortened(history []retrier.Attempt) []retrier.Attempt {
	if !slices.ContainsFunc(history, func(a retrier.Attempt) bool { return len(a.Error) > maxErrorBytes }) {
		return history
	}
	history = slices.Clone(history)
	for i := range history {
		history[i].Error = record.Cut(history[i].Error, maxErrorBytes)
	}
	return history
}

// Bytes is the size of the batch so far.
func (b *Batch) Bytes() int { return len(b.keys) + len(b.data) }

// Receipts returns the batch as a store takes it, or nil if it is empty.
func (b *Batch) Receipts() *outbox.Receipts {
	if len(b.data) == 0 {
		return nil
	}
	return &outbox.Receipts{At: b.at, Keys: b.keys, Data: record.Seal(b.data)}
}

// Decode returns a batch's receipts, oldest first. A damaged batch has none.
func Decode(batch *outbox.Receipts) []outbox.Receipt {
	var receipts []outbox.Receipt
	for r := record.Open(batch.Data); r.More(); {
		receipts = append(receipts, outbox.Receipt{
			Sink: batch.Sink, MessageID: r.Text(), Tenant: r.Text(), Cancelled: r.Number() != 0,
			AcceptedAt: r.Time(), At: r.Time(), Attempts: int(r.Number()), History: r.History(""),
		})
		if r.Failed() {
			return nil
		}
	}
	return receipts
}
