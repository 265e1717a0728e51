package outbox

import "encoding/binary"

// SettleRequest is the argument of Store.Settle. Any part may be empty.
type SettleRequest struct {
	Sink    string
	Changes []Change
	// Now is the caller's time. A message that comes to the front of its key,
	// because the row before it is removed, has its Due raised to Now.
	Now Time

	// Receipts, unless nil, is added to the history under Sink. It is left out if
	// the request removes rows and none of them exists, so that a repeated call
	// adds it once. It is also left out, with no error, if the storage is full.
	Receipts *Receipts
	// Rewrite changes or removes batches of receipts.
	Rewrite []Rewrite
	// Keep, unless nil, drops the oldest batches of the whole store.
	Keep *Keep
}

// Change is what to do with one row. A row that does not exist, or is another
// sink's, is left alone.
type Change struct {
	// Row is as the store returned it, but that Data and Note may be missing, and
	// Due and Rank out of date. Seq identifies it; the rest may spare a look-up.
	Row    Row
	Action Action
	// Due is for Postpone, and above zero.
	Due Time
	// Note, unless empty, replaces the row's note. If its step is lower than that
	// note's, an Annotate, or a Postpone of a message, is Late and changes nothing.
	// So a process that has stalled cannot undo what another has done since.
	Note []byte
}

// StepOf returns a note's step: the first four of its last eight bytes, most
// significant first. That of a shorter note is zero.
func StepOf(note []byte) uint32 {
	if len(note) < 8 {
		return 0
	}
	return binary.BigEndian.Uint32(note[len(note)-8:])
}

// Action is a kind of Change.
type Action uint8

// The actions.
const (
	// Remove deletes the row.
	Remove Action = iota
	// Postpone sets the Due of a message, earlier or later. It leaves a hold alone.
	Postpone
	// Annotate changes only the note.
	Annotate
	// MakeHold turns a row with an OrderKey into a hold: it keeps its Seq and loses its Data.
	MakeHold
)

// ChangeResult answers one Change.
type ChangeResult struct {
	// Found is set if the row existed. A store that sent the call twice, and so
	// cannot tell, returns an error.
	Found bool
	// Late is set if the row was Found, and left alone because of its note's step.
	Late bool
	// Advanced may be set for any Remove of a row with a key. For each message
	// that the call brought to the front of its key, it is set on one such change.
	Advanced bool
}

// Receipts is a batch of receipts of one sink.
type Receipts struct {
	// ID is set by the store. It is above zero, and higher than that of any batch
	// whose Settle had returned before this one's began.
	ID   int64
	Sink string // set by the store
	At   Time
	// Keys is what History searches, and Data the encoded receipts. Both are any
	// bytes, and not empty.
	Keys, Data []byte
}

// Rewrite replaces the Keys and Data of a batch, or removes it if there is no Data.
// It is ignored if the batch is gone or its Keys are not Was, so that what one
// caller has taken out of a batch is not written back by another.
type Rewrite struct {
	ID              int64
	Was, Keys, Data []byte
}

// Keep bounds the history. A call may leave some work to the next, but drops at
// least a thousand batches if that many are over the bounds.
type Keep struct {
	// Since drops batches, oldest first, until it meets one whose At is not earlier.
	Since Time
	// Bytes drops batches until Stats.HistoryBytes, which counts their Keys, Data
	// and the storage's own overhead, is no more. Zero drops all.
	Bytes int64
}

// HistoryRequest is the argument of Store.History.
type HistoryRequest struct {
	// Sink is empty for every sink.
	Sink string
	// Contains, unless empty, selects the batches whose Keys contain these bytes.
	Contains []byte
	// Before is not in the range of ids. Zero is no bound.
	Before int64
	// Limit bounds the number of batches, from 1 to MaxBatch.
	Limit int
}
