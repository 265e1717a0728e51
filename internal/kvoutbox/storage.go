// Package kvoutbox is outbox.Store on ordered key-value storage that one process
// owns. The memory store and the bolt store each supply the storage.
package kvoutbox

import (
	"context"
	"iter"
)

// Storage is a set of tables with transactions.
type Storage interface {
	// View runs read on a snapshot.
	View(ctx context.Context, read func(Tx)) error

	// Update runs write, and makes its changes durable. Size is about how many
	// bytes it stores. A write that returns an error has changed nothing, so the
	// storage need not roll back. It may be run again, and after ctx has ended.
	Update(ctx context.Context, size int, write func(Tx) error) error
}

// Tx is a transaction. What it returns is valid only until it ends, and must not
// be changed. It may keep the slices that it is given.
type Tx interface {
	// Get returns nil if there is no such key.
	Get(t Table, key []byte) []byte
	Put(t Table, key, value []byte)
	Delete(t Table, key []byte)

	// Ascend yields the keys that are at least from and less than to, with their
	// values. The table must not change meanwhile.
	Ascend(t Table, from, to []byte) iter.Seq2[[]byte, []byte]
	// Descend yields the same in reverse.
	Descend(t Table, from, to []byte) iter.Seq2[[]byte, []byte]

	// Reserve makes sure of room for size more bytes, of which the largest value
	// is given, or returns dlq.ErrOverflow.
	Reserve(purpose Purpose, size, largest int) error
}

// Purpose is what room is wanted for. Storage that is filling up refuses the
// purposes in this order.
type Purpose int

// The purposes.
const (
	ForReceipts Purpose = iota
	ForMessages
	ForNotes
	ForDueTimes
)

// Table names a table. README.md describes their keys and values.
type Table int

// The tables.
const (
	stateTable Table = iota
	rowsTable
	DataTable
	notesTable
	sinksTable
	bySinkTable
	lanesTable
	keysTable
	idsTable
	uniquesTable
	uniqueEndsTable
	writersTable
	entriesTable
	batchesTable
	batchDataTable
	batchesBySinkTable
	TableCount
)

func (t Table) String() string {
	return [TableCount]string{
		"state", "rows", "data", "notes", "sinks", "by-sink", "lanes", "keys", "ids",
		"uniques", "unique-ends", "writers", "entries", "batches", "batch-data", "batches-by-sink",
	}[t]
}
