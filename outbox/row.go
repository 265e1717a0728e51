package outbox

import "cmp"

// Parts is the number of lanes of a tenant. Each may belong to another process,
// which lets one tenant use several.
const Parts = 4

// Lane is a share of one tenant's messages for one sink.
type Lane struct {
	Sink string
	// Tenant is up to 256 of any bytes, or none. Two that differ share nothing.
	Tenant string
	// Part is from 0 to Parts−1. The rows of one key all have the same.
	Part uint8
}

// Row is an enqueued message, or a hold that stands in for a parked one.
//
// Rows with the same sink, tenant and OrderKey, if that is not empty, form a
// key. A key's rows stand in line by Rank, and then by Seq. All but the first
// are behind. A row that is neither behind nor a hold is in one of its lane's
// two queues: the fresh queue if its Due is zero, and otherwise the timed queue.
// A row that is displaced from the front of its key leaves its queue and keeps
// its Due.
type Row struct {
	// Seq is set by the store: above zero, below 2^53, unique across sinks and
	// never reused. Within a sink it grows in the order in which rows become
	// visible, and within a Put in the order given.
	Seq int64
	Lane
	// OrderKey is up to 256 of any bytes.
	OrderKey string
	Rank     Rank
	// IDHash stands for the message's id. Many rows may share one.
	IDHash   int64
	Accepted Time
	// Due is when the row is next to be sent. It is zero in a new message with no send time.
	Due Time
	// Data is the encoded message: any bytes, written once and never rewritten.
	// A hold has none. If a store cannot read a row's Data, it returns the row
	// with what bytes it has, and no error.
	Data []byte
	// Note is what has happened to the message so far: any bytes, up to 256 KiB.
	// A store looks only at its step: see Change.
	Note []byte

	// Behind and Held are set by Scan. Held means that the key's first row is a hold.
	Behind, Held bool
}

// Rank orders the rows of a key, lowest first. A row with no key is Ordinary.
type Rank int8

// The ranks.
const (
	Hold     Rank = -2 // not a message: it keeps the key's messages waiting
	Replay   Rank = -1 // a message that has come back from the DLQ
	Ordinary Rank = 0
)

// Position is a place in a queue.
type Position struct {
	Due Time
	Seq int64
}

// Position returns the row's place in its queue.
func (r *Row) Position() Position { return Position{r.Due, r.Seq} }

// Compare returns -1, 0 or 1 as p comes before, at or after other.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Due, other.Due), cmp.Compare(p.Seq, other.Seq))
}
