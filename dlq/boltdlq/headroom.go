package boltdlq

import (
	"slices"
	"strings"
)

// bbolt never changes a page in place, so even a deletion needs free pages. The
// file therefore claims disk ahead of its data, and refuses new records while
// there is still room to lease, replay and discard the ones it has.

const (
	minHeadroom = 128 << 10
	maxHeadroom = 32 << 20
	// The file grows by an eighth at a time, within these bounds.
	minGrowth = 64 << 10
	maxGrowth = 4 << 20
	// rowOverhead is generous for a key and bbolt's own bytes around it.
	rowOverhead = 64
	// smallNote is how much a note may grow on any disk: enough to mark a discard.
	smallNote = 32
)

// isNoSpace goes by text, because bbolt does not wrap the errors of growing the file.
func isNoSpace(err error) bool {
	return err != nil && slices.ContainsFunc(noSpaceErrors(), func(full error) bool { return strings.HasSuffix(err.Error(), full.Error()) })
}

func (f *file) freePages() int64 {
	stats := f.db.Stats()
	return int64(stats.FreePageN + stats.PendingPageN)
}

// usage returns the end of the file's pages, the bytes of those in use, and the headroom that they need.
func (tx *txn) usage() (end, used, headroom int64) {
	end = tx.bolt.Size()
	used = end - tx.file.freePages()*tx.file.pageSize
	return end, used, min(minHeadroom+used/2, maxHeadroom)
}

// The eighths of the headroom that an outbox must leave free as it works through
// messages which it cannot deliver. The rest is for operators and for retries.
const (
	leftByNotes    = 3
	leftByDueTimes = 2
)

// leftByReceipts is more than the whole headroom, so that receipts are refused before messages are.
const leftByReceipts = 10

// spare makes sure of disk for size more bytes of leases, notes or receipts, with so many eighths of the headroom left over.
func (tx *txn) spare(size int, eighths int64) error {
	end, used, headroom := tx.usage()
	claimed := tx.claimed + 2*int64(size)
	if err := tx.file.allocate(end, used+claimed+headroom*eighths/8); err != nil {
		return tx.file.explain(err)
	}
	tx.claimed = claimed
	return nil
}

// reserve makes sure of disk for size more bytes of records, the largest of
// which is given, with headroom left over. Records of failed replays may use up
// half of the headroom, and the room kept for a copy of the largest record.
func (tx *txn) reserve(size, largest int, failedReplay bool) error {
	f := tx.file
	end, used, headroom := tx.usage()
	// A page may be only half full.
	claimed := tx.claimed + 2*int64(size)
	if failedReplay {
		headroom /= 2
	} else {
		headroom += 2 * max(f.state.largest, tx.largest, int64(largest))
	}
	need := used + claimed + headroom
	if largest > maxInline {
		// A long value needs adjacent pages, which the free ones may not be. If
		// they are not and the file cannot grow, the commit fails and undoes itself.
		_ = f.allocate(end, end+claimed)
	}
	err := f.allocate(end, need)
	if !failedReplay {
		f.full.Store(isNoSpace(err))
	}
	if err != nil {
		return f.explain(err)
	}
	tx.claimed, tx.largest = claimed, max(tx.largest, int64(largest))
	return nil
}

// allocate grows the file to at least need bytes, given the end of the pages in
// use. It writes zeros, since a file that is only made longer takes no disk.
func (f *file) allocate(end, need int64) error {
	f.allocated = max(f.allocated, end)
	if f.allocated >= need {
		return nil
	}
	zeros := make([]byte, minGrowth)
	for goal := need + min(max(need/8, minGrowth), maxGrowth); f.allocated < goal; f.allocated += minGrowth {
		if _, err := f.os.WriteAt(zeros, f.allocated); err != nil {
			if f.allocated >= need {
				break
			}
			return err
		}
	}
	return nil
}
