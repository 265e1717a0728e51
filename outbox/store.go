// Package outbox is the contract for storing enqueued messages, and receipts of
// those that have left. Most programs need only parsec.Enqueue; this package is
// for those who write a store, which package conformance can check.
//
// A store holds state and changes it atomically. When to send, retry or give up
// is decided above it.
package outbox

import (
	"context"
	"time"
)

// Opener can open an outbox. Each built-in store is one, and keeps the outbox
// beside its dead letters.
type Opener interface {
	// Outbox opens the outbox, creating it if need be. Closing it leaves the Opener open.
	Outbox(context.Context) (Store, error)
}

// Store is storage for an outbox: rows, a small table of entries through which
// processes agree with each other, and receipts.
//
// Every method may be called concurrently, and from many processes if the
// storage is shared. Put, Settle and the writes of Sync and Uniques are atomic, and
// as durable as the storage allows before they return. A call whose context has
// ended changes nothing and returns the context's error, and no call outlasts
// its deadline by much. A call that fails may have taken effect, and is safe to
// repeat. Storage that is full answers dlq.ErrOverflow, but can always be read,
// remove rows and receipts, and write entries.
//
// Unless a method says otherwise, its cost grows with what it is given and what
// it returns, and not with what else the store holds or has held.
//
// A store keeps no slice that it is given, and one that it returns is the
// caller's. It may assume valid sink names, batches of at most MaxBatch, and no
// repeated Seq, lane range, entry name or added id in a batch.
type Store interface {
	// Put adds rows, of any sinks, and returns a result for each. If the storage
	// can never take one of them, it writes none and returns dlq.ErrInvalidArgument.
	Put(context.Context, PutRequest) ([]PutResult, error)

	// Read returns rows that may be sent, from one sink's lanes. It changes nothing.
	Read(context.Context, ReadRequest) ([]RangeResult, error)

	// Settle changes or removes rows of one sink, and returns a result for each
	// change. In the same step it adds to the history, or takes from it.
	Settle(context.Context, SettleRequest) ([]ChangeResult, error)

	// Scan finds rows, in the order of their Seq. It returns at least one if any
	// matches. More is false only if no other does.
	Scan(context.Context, ScanRequest) (rows []Row, more bool, err error)

	// Lanes counts the messages in each lane of a sink that has any, in the
	// bytewise order of tenants and then of parts. A page has all of a tenant's
	// lanes or none.
	Lanes(context.Context, LanesRequest) (lanes []LaneStats, more bool, err error)

	// Sync writes entries, and then says what has changed since an earlier call.
	// Every process calls it several times a second, so when nothing has changed
	// it must cost next to nothing, however many sinks there are.
	Sync(context.Context, SyncRequest) (SyncResult, error)

	// History reads batches of receipts, newest first. It returns at least one
	// if any matches. More is false only if no other does. Its cost may grow with
	// the Keys that it passes over.
	History(context.Context, HistoryRequest) (batches []Receipts, more bool, err error)

	// Uniques adds unique ids, or reads a page of them, so that a copy of the store
	// drops the same repeats. Next is empty after the last page. An id that is
	// remembered from the first page to the last is on at least one. A page may
	// be empty, and may have ids that have run out.
	Uniques(context.Context, UniquesRequest) (page []Unique, next string, err error)

	// Stat describes the store and its sinks. Its cost may grow with the number
	// of sinks, and of nothing else.
	Stat(context.Context) (Stats, error)

	// Close releases what the store opened itself. Later calls fail, except
	// Close, which does nothing.
	Close() error
}

// MaxBatch is the most rows, ranges, changes or entries in one call of a Store.
const MaxBatch = 1000

// LanesRequest is the argument of Store.Lanes.
type LanesRequest struct {
	Sink string
	// From is the first tenant that may be returned.
	From string
	// Limit bounds the number of tenants, from 1 to MaxBatch.
	Limit int
}

// LaneStats describes one lane.
type LaneStats struct {
	Lane
	// Count leaves out holds, and is above zero.
	Count int64
	// Oldest is the Accepted of the counted row with the lowest Seq.
	Oldest Time
}

// Stats describes a store.
type Stats struct {
	// Backend is the kind of store, such as "bolt".
	Backend string
	// Location tells a person which store this is. It holds no secret.
	Location string
	// Identity is equal for two stores exactly when they share their rows.
	Identity string
	// Capacity is the most messages that the user allows a sink, or zero. The
	// store only reports it: see Room.
	Capacity int64
	// Sinks has each sink with a row, sorted by name, bytewise.
	Sinks []SinkStats
	// HistorySince is the At of the oldest batch of receipts, or zero if there is
	// none. HistoryBytes is about what they all take.
	HistorySince Time
	HistoryBytes int64
	// Warnings are risks to the stored data, and say if some rows cannot be read.
	Warnings []string
}

// SinkStats describes one sink's rows.
type SinkStats struct {
	Name string
	// Count is the number of messages, and Holds the number of holds.
	Count, Holds int64
	// Oldest is the Accepted of the message with the lowest Seq, or zero.
	Oldest Time
}

// Time is Unix microseconds, from 0 to 2^53. A store only keeps and compares it.
type Time int64

// TimeOf converts t. The zero time, and any before 1970, is zero.
func TimeOf(t time.Time) Time { return Time(max(t.UnixMicro(), 0)) }

// Time converts t back, in UTC.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(t)).UTC()
}

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return min(t+Time(d.Microseconds()), 1<<53) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }
