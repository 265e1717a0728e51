package outbox

import "context"

// Arrival is a message that was committed in a sender's own transaction.
type Arrival struct {
	Sink string
	// Data is the encoded message, as in a Row.
	Data     []byte
	Accepted Time
	// SendAt is zero if the message has no send time.
	SendAt Time
}

// Inbox is where a database keeps arrivals until they become rows. Of the
// built-in stores, only Postgres has one.
type Inbox interface {
	// MoveArrivals takes the oldest arrivals, of every sink, and puts in their
	// place the rows that req.Rows makes of them, as Store.Put would and in one
	// atomic step. They are taken in the order in which they were added, and each
	// by one caller only.
	//
	// If more is false, every arrival that had committed before the call is a row
	// by now. Every process calls it several times a second, so with no arrivals it
	// is one cheap round trip, and writes nothing.
	MoveArrivals(ctx context.Context, req MoveRequest) (more bool, err error)
}

// MoveRequest is the argument of Inbox.MoveArrivals.
type MoveRequest struct {
	// Rows returns one row for each arrival, with its Accepted and with Force set. It is given up to
	// MaxBatch arrivals and a few MiB, or one larger arrival, and never none.
	Rows func([]Arrival) []NewRow
	// Now is as in a PutRequest.
	Now Time
	// MaxBodyBytes, unless zero, becomes the limit for senders who call the
	// database directly. It seldom changes.
	MaxBodyBytes int
}
