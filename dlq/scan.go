package dlq

import (
	"cmp"
	"context"
	"iter"
	"sync"

	"github.com/parsec/parsec/internal/work"
)

// sweepAfter is how many pages a reader must want before it is taken to want them all.
const sweepAfter = 2

// pages yields all the records in req's range, a call of the store at a time.
// An error ends them. In a sweep, the store reads the next page meanwhile.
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
		for range sweepAfter {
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

// records is pages, a record at a time. Each Record is good until the next, and its fields for ever.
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
