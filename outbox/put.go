package outbox

import "time"

// PutRequest is the argument of Store.Put.
type PutRequest struct {
	Key  Key
	Rows []NewRow
	Room Room
	// Now is the caller's time, by which unique ids run out.
	Now Time
}

// NewRow is a row to add. It may have any Rank, Due and Note.
type NewRow struct {
	Row
	// UniqueUntil, unless zero, makes the row a Duplicate if a row with the same
	// Unique was stored whose UniqueUntil is after Now, whether or not that row
	// remains, and even in the same Put. A store forgets those that have run out
	// in the course of Put and Sync, faster than they come.
	UniqueUntil Time
	Unique      [16]byte
	// Force stores the row whatever the Room. So is a hold, which takes none.
	Force bool
	// AfterArrivals is set only for a store that is an Inbox. If any arrival that
	// had committed before the call is not a row yet, the Put stores none of its
	// rows, and each is Deferred.
	AfterArrivals bool
}

// Room bounds the messages of each sink. A zero Sink is no bound. The rows of a
// Put are judged one by one, in order, and a duplicate is Duplicate even if full.
type Room struct {
	// Sink is the number of messages at which a sink takes no more.
	Sink int64
	// Once a sink has Crowded messages, it takes none for a tenant that has
	// Tenant messages or more. The empty tenant is exempt.
	Crowded, Tenant int64
}

// PutResult is what became of one row.
type PutResult struct {
	Outcome Outcome
	// Seq is set if the row was Stored.
	Seq int64
	// First may be set if the row was Stored with an OrderKey, and no row of that
	// key stood before it. A store should: the row is then sent without a Read.
	First bool
}

// Outcome says whether a row was stored.
type Outcome uint8

// The outcomes.
const (
	Stored Outcome = iota
	Duplicate
	SinkFull
	TenantFull
	Deferred
)

// Key makes Put safe to repeat. A writer has one Put in flight at a time, and
// numbers them upwards from 1, perhaps with gaps. So a store need keep only the
// last N and results of each writer. It keeps them for at least KeyLifetime, and
// not for ever.
//
// A Put that repeats the last N writes nothing and returns the same results,
// even if the storage is full. One with a lower N is a straggler: it writes
// nothing and fails.
type Key struct {
	Writer string // up to 64 letters and digits
	N      int64
}

// KeyLifetime is how long a store remembers a writer after its last Put.
const KeyLifetime = 10 * time.Minute
