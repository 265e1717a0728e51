package dlq

import (
	"context"
	"iter"
)

// View applies a Queue's rules for filters, pages, masking, causes, exports and
// bulk actions to the items of a Source. Parsec's outbox is read through one;
// most programs have no need of it.
type View struct {
	q      *Queue
	source Source
	// own is set if the source is the queue's store, which applies no part of a filter.
	own bool
}

// Source holds the items of a View.
type Source interface {
	// Sinks returns the sink of that name, or an error if there is none. Given "",
	// it returns all that have items.
	Sinks(ctx context.Context, name string) ([]string, error)
	// Count returns the number of a sink's items.
	Count(ctx context.Context, sinkName string) (int64, error)
	// Scan yields the range's items that have the filter's Tenant and State. It
	// may leave out others that do not match. The request's Limit, unless zero, is
	// how many the caller expects to take. An error ends the items.
	Scan(context.Context, ScanRequest, Filter) iter.Seq2[Scanned, error]
}

// Scanned is an item of a Source, not yet decoded. It is valid until the next.
type Scanned struct {
	*Record
	// Decode, if set, makes the item in place of the Record alone.
	Decode func() Item
}

func (s Scanned) decode(it *Item) {
	if s.Decode != nil {
		*it = s.Decode()
	} else {
		s.Record.decode(it)
	}
}

// View returns a view of source, whose audit lines go where the queue's do.
func (q *Queue) View(source Source) *View { return &View{q: q, source: source} }

func (q *Queue) ownView() *View { return &View{q: q, source: storeSource{q}, own: true} }

func (v *View) checkKnown(ctx context.Context, sinkName string) error {
	_, err := v.source.Sinks(ctx, sinkName)
	return err
}

// selection is the items of a source that match a filter. It is not safe for concurrent use.
type selection struct {
	source Source
	filter Filter
	// matcher applies the part of the filter that the source does not.
	matcher *matcher
}

func (v *View) selection(f Filter) (_ *selection, err error) {
	rest := f
	if !v.own {
		if err := f.Normalize(); err != nil {
			return nil, err
		}
		rest.Tenant, rest.State = "", ""
	}
	m, err := rest.matcher()
	return &selection{source: v.source, filter: f, matcher: m}, err
}

// scan yields the matching items of a range. An error ends them.
func (s *selection) scan(ctx context.Context, req ScanRequest) iter.Seq2[Scanned, error] {
	return func(yield func(Scanned, error) bool) {
		for r, err := range s.source.Scan(ctx, req, s.filter) {
			if (err != nil || s.matcher.match(r.Record)) && !yield(r, err) {
				return
			}
		}
	}
}

func (s *selection) count(ctx context.Context, req ScanRequest) (n int64, _ error) {
	for _, err := range s.scan(ctx, req) {
		if err != nil {
			return 0, err
		}
		n++
	}
	return n, nil
}

// eachBatch calls visit with the ids of the matching items, up to MaxBatch at a time.
func (s *selection) eachBatch(ctx context.Context, req ScanRequest, visit func([]ID) error) error {
	var ids []ID
	for r, err := range s.scan(ctx, req) {
		if err != nil {
			return err
		}
		if ids = append(ids, r.ID); len(ids) == MaxBatch {
			if err := visit(ids); err != nil {
				return err
			}
			ids = nil
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return visit(ids)
}

// storeSource is a queue's own store.
type storeSource struct{ q *Queue }

func (s storeSource) Sinks(ctx context.Context, name string) ([]string, error) {
	return s.q.sinksNamed(ctx, name)
}

func (s storeSource) Count(ctx context.Context, sinkName string) (int64, error) {
	stats, err := s.q.stat(ctx, sinkName)
	return stats.count(sinkName), err
}

func (s storeSource) Scan(ctx context.Context, req ScanRequest, _ Filter) iter.Seq2[Scanned, error] {
	return func(yield func(Scanned, error) bool) {
		for r, err := range s.q.records(ctx, req) {
			if !yield(Scanned{Record: r}, err) {
				return
			}
		}
	}
}
