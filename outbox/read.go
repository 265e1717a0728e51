package outbox

// ReadRequest is the argument of Store.Read.
type ReadRequest struct {
	Sink   string
	Ranges []Range
	// Now bounds the timed queues: a row whose Due is later is not returned.
	Now Time
	// MaxBytes is above zero. The ranges are served in order, and the Data of all
	// rows but the very last add up to less. Ranges past that return no rows.
	MaxBytes int
}

// Range asks for rows from one queue of a lane, in the order of their Position.
type Range struct {
	Tenant string
	Part   uint8
	// Timed chooses the timed queue in place of the fresh one.
	Timed bool
	// After is not in the range. Zero is the start of the queue.
	After Position
	// Newest asks for the end of the range, last row first. Timed is then false.
	Newest bool
	// Skip has the Seq of rows to leave out, as if they were not there.
	Skip []int64
	// Limit is at least 1. The limits of a request add up to at most 4×MaxBatch.
	Limit int
	// MaxBytes is above zero. The Data of the range's rows but its last add up to less.
	MaxBytes int
}

// RangeResult answers one Range.
type RangeResult struct {
	Rows []Row
	// More is set exactly when the range has other rows, due or not. NextDue is
	// then the Due of the first of them.
	More    bool
	NextDue Time
}

// ScanRequest is the argument of Store.Scan. A row must match all that is set.
// At most one of Seqs, IDHashes, Tenant and Holds is, and the cost does not grow
// with the rows that it leaves out.
type ScanRequest struct {
	// Sink may be empty, for every sink, only with Seqs or IDHashes.
	Sink     string
	Seqs     []int64
	IDHashes []int64
	Tenant   *string
	// Holds asks for holds. Without it, only Seqs finds them.
	Holds bool

	// After and Before bound Seq, and are not in the range. Zero is no bound.
	After, Before int64
	// Reverse reads newest first.
	Reverse bool
	// Limit bounds the number of rows, from 1 to MaxBatch.
	Limit int
	// MaxBytes bounds Data as in Range. If it is zero, no Data is read.
	MaxBytes int
}
