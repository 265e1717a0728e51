package service

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// eachSink calls do with the name of every sink.
func (l *local) eachSink(ctx context.Context, do func(sinkName string) error) error {
	status, err := l.p.Status(ctx)
	if err != nil {
		return err
	}
	for _, s := range status.Sinks {
		// The DLQ refuses a sink that only the outbox knows.
		if err := do(s.Name); err != nil && !errors.Is(err, errcode.NoSink) {
			return err
		}
	}
	return nil
}

func (l *local) countEverySink(ctx context.Context, q queue, f dlq.Filter) (total int64, _ error) {
	err := l.eachSink(ctx, func(sinkName string) error {
		n, err := q.Count(ctx, sinkName, f)
		total += n
		return err
	})
	if err != nil {
		return 0, err
	}
	return total, nil
}

// listEverySink merges a page of each sink. No two items of a queue share an id,
// so one cursor serves all its sinks.
func (l *local) listEverySink(ctx context.Context, q queue, opts dlq.ListOptions, from Selection) (dlq.Page, error) {
	inOutbox := from.Outbox
	newestFirst := func(a, b dlq.Item) int { return compareIDs(b.ID, a.ID, inOutbox) }
	limit, all := cmp.Or(opts.Limit, dlq.DefaultPageSize), dlq.Page{Items: []dlq.Item{}}
	err := l.eachSink(ctx, func(sinkName string) error {
		if len(from.ListOnly) > 0 && !slices.Contains(from.ListOnly, sinkName) {
			return nil
		}
		page, err := q.List(ctx, sinkName, opts)
		if err != nil {
			return err
		}
		all.Items = append(all.Items, page.Items...)
		slices.SortFunc(all.Items, newestFirst)
		// The page must end where that of any sink did, or the next would skip that sink's items.
		if compareIDs(page.NextCursor, all.NextCursor, inOutbox) > 0 {
			all.NextCursor = page.NextCursor
		}
		all.Items = slices.DeleteFunc(all.Items, func(it dlq.Item) bool { return compareIDs(it.ID, all.NextCursor, inOutbox) < 0 })
		if len(all.Items) > limit {
			all.Items, all.NextCursor = all.Items[:limit], all.Items[limit-1].ID
		}
		return nil
	})
	if err != nil {
		return dlq.Page{}, err
	}
	return all, nil
}

// compareIDs puts an empty id first. An outbox orders its items by the second part of their ids alone.
func compareIDs(a, b string, inOutbox bool) int {
	x, _ := dlq.ParseID(a)
	y, _ := dlq.ParseID(b)
	if inOutbox {
		return cmp.Compare(x.N, y.N)
	}
	return x.Compare(y)
}
