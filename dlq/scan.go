package dlq

import (
	"cmp"
	"context"
	"iter"
	"sync"

	"github.com/parsec/parsec/internal/work"
)

// readAheadAfter is how many pages a reader takes before the next is read ahead of it.
const readAheadAfter = 2

// recordBatches yields records a batch at a time. An error ends them.
type recordBatches = iter.Seq2[[]Record, error]

// pages yields all the records in req's range, a call of the store at a time.
// An error ends them.
func (q *Queue) pages(ctx context.Context, req ScanRequest) iter.Seq2[[]Record, error] {
	req.Limit, req.MaxBytes = cmp.Or(req.Limit, MaxBatch), batchBytes
	return func(yield func([]Record, error) bool) {
		more := true
		// next yields one page, and reports whether to go on.
		next := func(yield func([]Record, error) bool) bool {
			var page []Record
			req.Room = q.spare.take()
			err := q.once(ctx, "reading items", func(ctx context.Context) (err error) {
				page, more, err = q.store.Scan(ctx, req)
				return err
			})
			if err != nil {
				yield(nil, err)
			}
			if err != nil || len(page) == 0 {
				return false
			}
			if last := page[len(page)-1].ID; req.Reverse {
				req.Before = last
			} else {
				req.After = last
			}
			return yield(page, nil) && more
		}
		for range readAheadAfter {
			if !next(yield) {
				return
			}
		}
		work.Ahead(func(yield func([]Record, error) bool) {
			for going := true; going; {
				going = next(yield)
			}
		})(yield)
	}
}

// records is pages, a record at a time. The Record is reused after each step, but
// what its fields point to may be kept.
func (q *Queue) records(ctx context.Context, req ScanRequest) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for page, err := range q.pages(ctx, req) {
			if err != nil {
				yield(nil, err)
			}
			for i := range page {
				if !yield(&page[i], nil) {
					q.spare.put(page)
					return
				}
			}
			q.spare.put(page)
		}
	}
}

// reread yields those of the entries that are still stored, up to size at a time.
func (q *Queue) reread(ctx context.Context, entries []entryRef, size int) recordBatches {
	return func(yield func([]Record, error) bool) {
		for rest := entries; len(rest) > 0; {
			var ids []ID
			for bytes := 0; len(rest) > 0 && len(ids) < size && bytes < batchBytes; rest = rest[1:] {
				ids, bytes = append(ids, rest[0].id), bytes+rest[0].size
			}
			found, err := q.get(ctx, ids...)
			records := make([]Record, len(found))
			for i := range found {
				records[i] = found[i].Record
			}
			if !yield(records, err) || err != nil {
				return
			}
		}
	}
}

// sparePages keeps the slices of pages that have been read, for the next to use.
type sparePages struct{ pool sync.Pool }

func (s *sparePages) take() []Record {
	if page, ok := s.pool.Get().(*[]Record); ok {
		return *page
	}
	return nil
}

func (s *sparePages) put(page []Record) {
	clear(page)
	s.pool.Put(new(page[:0]))
}
