package outbox

import "time"

// Entry is a named value that all processes share: a lease, a pause, or the
// state of a tenant in trouble. One whose TTL has run out does not exist, and
// the store frees its room in the course of later calls of Sync.
type Entry struct {
	// Name is 1 to 512 of any bytes, and Value up to 1 MiB of them, or none.
	Name  string
	Value []byte
	// Version is set by the store. It is above zero, and grows across all
	// entries in the order in which their writes become visible.
	Version int64
	// TTL is how long from now the entry lasts, on the store's own clock. It is
	// at least a millisecond, or zero for ever.
	TTL time.Duration
}

// Write sets an entry if nobody else has meanwhile.
type Write struct {
	// Entry has the Version that the writer last saw: zero if the entry does not
	// exist, or AnyVersion.
	Entry
	// Volatile lets a store that serves one process keep the entry in memory, so
	// that it does not exist after reopening. Such a store should.
	Volatile bool
}

// AnyVersion makes a Write unconditional.
const AnyVersion = -1

// SyncRequest is the argument of Store.Sync.
type SyncRequest struct {
	Writes []Write
	// Since asks for the entries with a higher Version.
	Since int64
	// Watch asks for Notices. Cursor is that of an earlier result, or empty to
	// start from now.
	Watch  bool
	Cursor string
	// Writer, unless empty, is that of the caller's own Puts, which need no Notices.
	Writer string
}

// SyncResult answers a SyncRequest, as things stand after its writes.
type SyncResult struct {
	// Now is the store's clock.
	Now time.Time
	// Written has the new Version of each write, or zero if it was refused.
	Written []int64
	// Entries has up to MaxBatch of those asked for, lowest Version first.
	Entries []Entry
	// Version is what to give as Since next time. If the storage has lost its
	// entries, and is at a lower version than Since or can tell otherwise, Version is lower than Since.
	Version int64

	// Notices has each lane to which Put has added a message since Cursor, if the
	// message is still there and is not Writer's. It may have others, and one lane more than once.
	Notices []Notice
	Cursor  string
	// Missed is set if the store cannot tell what was added since Cursor.
	Missed bool
	// Arrivals is set by an Inbox unless it knows that it is empty. It saves a call of MoveArrivals.
	Arrivals bool
	// More is set if entries or notices were left for the next call.
	More bool
}

// Notice says that a lane has new messages.
type Notice struct {
	Lane
	// Timed is set if any of them was put with a Due. It should otherwise be false.
	Timed bool
}
