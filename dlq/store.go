package dlq

import (
	"context"
	"time"

	"github.com/parsec/parsec/retrier"
)

// Store is storage for a Queue: one ordered log of immutable records for each
// sink, plus a lease and a note for each lineage. Package conformance checks
// an implementation against this contract.
//
// A lineage is a first record together with the records that name it in
// Lineage. It is known by the first record's id, and exists while any of its
// records does. When the last is removed or trimmed, its lease and note go too.
//
// Every method may be called concurrently, and from many processes if the
// storage is shared. Each call but Scan, Stat and a Get of several ids is
// atomic. A write is as durable as the storage allows before it returns,
// except that a crash of the storage may forget leases. A call whose context
// has ended changes nothing and returns the context's error, and no call
// outlasts its deadline by much. A call that fails may have taken effect, and
// is safe to repeat.
//
// A store whose disk is nearly gone may keep the rest for Remove and Lease,
// and answer ErrOverflow to a Settle that grows a note.
//
// A store keeps no slice that it is given. One that it has returned is the
// caller's, who may overwrite it. A store may assume valid sink names, no repeated ids in a batch, and
// batches of 1 to MaxBatch. To a call that names a sink, another sink's ids do
// not exist. Durations run on the store's own clock. After reopening, a lease
// either still holds or counts as run out.
type Store interface {
	// Add appends records to one sink's log and returns their ids, in order.
	// Ids grow within a sink, in the order in which records become visible,
	// even if the clock steps back. They are unique across sinks, never reused.
	//
	// At capacity Add keeps the records that fit, and returns their ids with
	// Retention.Full. Storage that is itself full is also ErrOverflow. If
	// the storage can never take one of the records, Add writes none and
	// returns ErrInvalidArgument.
	Add(context.Context, AddRequest) ([]ID, error)

	// Get finds records by id alone, in the order asked. It leaves out ids
	// that do not exist.
	Get(context.Context, []ID) ([]Entry, error)

	// Scan reads one sink's records in id order. It returns at least one if
	// the range has any. More is false only if the range has no others.
	Scan(context.Context, ScanRequest) (records []Record, more bool, err error)

	// Lease gives a holder sole use of lineages for a time. It works on a full store.
	Lease(context.Context, LeaseRequest) ([]Grant, error)

	// Settle renews or releases leases, and returns the lineages that it left
	// alone because they are not leased to the holder. A lease that has run out
	// is still the holder's until someone takes it. It works on a full store.
	Settle(context.Context, SettleRequest) (lost []ID, err error)

	// Remove deletes records, leased or not, and ignores those that do not
	// exist. It works on a full store.
	Remove(context.Context, RemoveRequest) error

	// Stat describes the store and one sink or, given "", every sink that has
	// ever had a record. Its cost does not grow with the number of records.
	Stat(ctx context.Context, sink string) (Stats, error)

	// Close releases what the store opened itself. Later calls fail, except
	// Close, which does nothing.
	Close() error
}

// MaxBatch is the most records, ids or lineages in one call of a Store.
const MaxBatch = 1000

// Record is an item as a store sees it: a few fields that a person can read in
// the storage, and the encoded message.
type Record struct {
	ID   ID     // set by the store
	Sink string // set by the store
	// At is in UTC, in whole microseconds, from 1970 to 9999. It need not
	// follow id order.
	At       time.Time
	Attempts int // from 0 to math.MaxInt32
	Reason   Reason
	Error    string // valid UTF-8 with no NUL
	// Lineage is zero in a first record. Otherwise it is an older id of the
	// same sink, whose record may be gone.
	Lineage ID
	// Data is opaque, and may be any bytes. If a store cannot parse what it
	// holds, it returns ID, Sink and the raw bytes as Data, and no error.
	Data []byte
	// Note is the lineage's note, which Settle writes. Add ignores it.
	Note []byte
}

// Reason says why a message was parked. Package retrier lists the reasons.
type Reason = retrier.Reason

// Root returns the id by which r's lineage is known.
func (r *Record) Root() ID {
	if r.Lineage.IsZero() {
		return r.ID
	}
	return r.Lineage
}

// Entry is a record, with its Note, and the rest of its lineage.
type Entry struct {
	Record
	// Members are the lineage's existing records, this one too, oldest first.
	Members []ID
}

// AddRequest is the argument of Store.Add.
type AddRequest struct {
	Sink    string
	Key     Key
	Records []Record
	// Holder is set for the records of failed replays, which all have a
	// Lineage. They are accepted on a full store and trim nothing. But one
	// whose lineage is not leased to Holder is left out, with a zero ID, so
	// that a stalled replay cannot bring back what was discarded.
	Holder string
}

// Key makes Add safe to repeat. A writer has one Add in flight at a time, and
// numbers them upwards from 1, perhaps with gaps. So a store need keep only the
// last Seq and result of each writer on each sink. It keeps them for at least
// KeyLifetime, and not for ever.
//
// An Add that repeats the last Seq writes nothing and returns the same ids, and
// Retention.Full if they are fewer than its records. One with a lower Seq has
// arrived late: it writes nothing and fails. An Add that wrote nothing need not be
// remembered.
type Key struct {
	Writer string // up to 64 letters and digits
	Seq    int64
}

// KeyLifetime is how long a store remembers a writer after its last Add.
const KeyLifetime = 10 * time.Minute

// ScanRequest is the argument of Store.Scan.
type ScanRequest struct {
	Sink string
	// After and Before bound the range, and are not in it. Zero is no bound.
	After, Before ID
	// Reverse reads newest first.
	Reverse bool
	// Limit bounds the number of records, from 1 to MaxBatch.
	Limit int
	// MaxBytes is above zero. The Data of all records but the last add up to less.
	MaxBytes int
	// Notes asks for each record's Note. Without it a store may leave them out.
	Notes bool
	// Room is empty. The store may append its result to it, which spares an
	// allocation for each page.
	Room []Record
}

// LeaseRequest is the argument of Store.Lease.
type LeaseRequest struct {
	Sink string
	// Holder is up to 64 letters and digits.
	Holder string
	// TTL is at least a millisecond.
	TTL time.Duration
	// IDs asks for the lineages of these records of Sink. There is one Grant for
	// each id that exists, in order. Leasing what Holder already has renews it.
	IDs []ID
}

// Grant is the answer to a request for one lease.
type Grant struct {
	// Entry need only have its ID, Lineage, Note and Members.
	Entry
	// Busy means that another holder's lease has not run out. Nothing changed.
	Busy bool
}

// SettleRequest is the argument of Store.Settle.
type SettleRequest struct {
	Sink    string
	Holder  string
	Changes []Change
}

// Change renews or releases the lease on one lineage.
type Change struct {
	Lineage ID
	Release bool
	// For is how long from now a renewed lease lasts. A release ignores it.
	For time.Duration
	// Note, unless empty, replaces the lineage's note. It is any bytes, up to 256 KiB.
	Note []byte
}

// RemoveRequest is the argument of Store.Remove. Either list may be empty.
type RemoveRequest struct {
	Sink string
	// IDs are single records.
	IDs []ID
	// Lineages are removed whole, even if their first record is already gone.
	Lineages []ID
	// Trim is set when the IDs have passed Retention.MaxAge. A store should add the
	// records that it removes to Trimmed. One that ignores it only counts too few.
	Trim bool
}

// Stats describes a store.
type Stats struct {
	// Backend is the kind of store, such as "bolt".
	Backend string
	// Location tells a person which store this is. It holds no secret.
	Location string
	// Identity is equal for two stores exactly when they share their records.
	Identity  string
	Retention Retention
	// Sinks is sorted by name, bytewise. A sink that never had a record may be left out.
	Sinks []SinkStats
	// Warnings are risks to the stored data. Stat of one sink may leave them out.
	Warnings []string
}

// SinkStats describes one sink's log.
type SinkStats struct {
	Name  string
	Count int64
	// Oldest is the At of the record with the lowest id, or zero if there is none.
	Oldest time.Time
	// Trimmed counts the records that Retention.MaxLen or MaxAge has ever deleted.
	Trimmed int64
	// Hourly counts the records added, whether or not they remain, by the hour
	// of their At (Unix seconds / 3600). It is exact for the present hour and
	// the 24 before it. Other hours, past or future, may be missing, and do not pile up.
	Hourly map[int64]int64
}
