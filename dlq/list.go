package dlq

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/sinkname"
)

// The size of a page, and of a body in one.
const (
	DefaultPageSize = 50
	MaxPageSize     = 1000
	listBodyBytes   = 4 << 10
)

// ListOptions selects a page. The zero value is the first page of everything.
type ListOptions struct {
	// Limit is at most MaxPageSize. Default DefaultPageSize.
	Limit int
	// Cursor is the NextCursor of the page before.
	Cursor string
	Filter Filter
}

// Page is a part of a sink's queue.
type Page struct {
	Items []Item `json:"items"`
	// NextCursor is empty exactly when no older item matches.
	NextCursor string `json:"next_cursor,omitempty"`
}

// List returns a page of a sink's items, newest first, with credentials masked
// and bodies cut to 4 KiB. A page of very large items ends early. Items that
// are added or removed between pages never make others repeat or go missing.
func (q *Queue) List(ctx context.Context, sinkName string, opts ListOptions) (Page, error) {
	return q.ownView().List(ctx, sinkName, opts)
}

// List is as Queue.List.
func (v *View) List(ctx context.Context, sinkName string, opts ListOptions) (Page, error) {
	if err := sinkname.Check(sinkName); err != nil {
		return Page{}, err
	}
	if opts.Limit < 0 || opts.Limit > MaxPageSize {
		return Page{}, errcode.InvalidArgument.Errorf("the limit is %d; it must be from 1 to %d", opts.Limit, MaxPageSize)
	}
	selected, err := v.selection(opts.Filter)
	if err != nil {
		return Page{}, err
	}
	limit := cmp.Or(opts.Limit, DefaultPageSize)
	req := ScanRequest{Sink: sinkName, Reverse: true}
	if selected.matcher.IsZero() && opts.Filter.State == "" {
		req.Limit = min(limit+1, MaxBatch)
	}
	if opts.Cursor != "" {
		if req.Before, err = ParseID(opts.Cursor); err != nil || req.Before.IsZero() {
			return Page{}, errcode.InvalidArgument.Errorf("%.64q is not a cursor; use the next_cursor of the page before", opts.Cursor)
		}
	}

	page, size := Page{Items: make([]Item, 0, limit)}, 0
	for r, err := range selected.scan(ctx, req) {
		if err != nil {
			return Page{}, err
		}
		if len(page.Items) == limit || size > 4*batchBytes {
			page.NextCursor = page.Items[len(page.Items)-1].ID
			break
		}
		r.Note = nil
		page.Items = page.Items[:len(page.Items)+1]
		item := &page.Items[len(page.Items)-1]
		r.decode(item)
		size += len(r.Data) - len(item.Body)
		item.abridge()
	}
	if len(page.Items) == 0 {
		return page, v.checkKnown(ctx, sinkName)
	}
	return page, nil
}

// abridge masks the item and cuts its body, for a list.
func (it *Item) abridge() {
	it.Mask()
	if len(it.Body) > listBodyBytes {
		it.FullBodyBytes, it.Body = len(it.Body), bytes.Clone(record.Cut(it.Body, listBodyBytes))
	}
}

// Count returns how many of a sink's items match. With the zero Filter it reads none.
func (q *Queue) Count(ctx context.Context, sinkName string, f Filter) (int64, error) {
	return q.ownView().Count(ctx, sinkName, f)
}

// Count is as Queue.Count.
func (v *View) Count(ctx context.Context, sinkName string, f Filter) (count int64, _ error) {
	if err := sinkname.Check(sinkName); err != nil {
		return 0, err
	}
	selected, err := v.selection(f)
	if err != nil {
		return 0, err
	}
	if f.IsZero() {
		count, err = v.source.Count(ctx, sinkName)
	} else {
		count, err = selected.count(ctx, ScanRequest{Sink: sinkName})
	}
	if count == 0 && err == nil {
		err = v.checkKnown(ctx, sinkName)
	}
	return count, err
}

func (s *Stats) count(sinkName string) int64 {
	if i := slices.IndexFunc(s.Sinks, func(s SinkStats) bool { return s.Name == sinkName }); i >= 0 {
		return s.Sinks[i].Count
	}
	return 0
}

// Get returns one whole item, with credentials masked.
func (q *Queue) Get(ctx context.Context, id string) (Item, error) {
	entry, err := q.entry(ctx, id)
	if err != nil {
		return Item{}, err
	}
	item := entry.item()
	item.Mask()
	return item, nil
}

// Lineage returns the item with the given id and the other entries of its
// lineage, oldest first, as List shows them.
func (q *Queue) Lineage(ctx context.Context, id string) ([]Item, error) {
	entry, err := q.entry(ctx, id)
	if err != nil {
		return nil, err
	}
	var items []Item
	for _, member := range entry.Members {
		entries, err := q.get(ctx, member) // one at a time, since each may be large
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			item := e.item()
			item.abridge()
			items = append(items, item)
		}
	}
	return items, nil
}
