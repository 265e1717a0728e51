package service

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/jsonl"
)

// Local serves p, which stays the caller's to close. If reports is not nil, it
// gives the Reporters of each Status.
func Local(p *parsec.Parsec, reports func(context.Context) []Report) Service {
	return &local{p: p, reports: reports}
}

type local struct {
	p       *parsec.Parsec
	reports func(context.Context) []Report
}

func (l *local) Status(ctx context.Context) (Status, error) {
	s := Status{Reporters: []Report{}}
	var both errgroup.Group
	both.Go(func() (err error) {
		s.Status, err = l.p.Status(ctx)
		return err
	})
	if l.reports != nil {
		s.Reporters = CompleteReports(l.reports(ctx))
	}
	if err := both.Wait(); err != nil {
		s.StoreError = errcode.Line(err)
	}
	s.Healthy = s.StoreError == "" && !slices.ContainsFunc(s.Reporters, func(r Report) bool { return !r.Healthy })
	return s, nil
}

// CompleteReports returns reports with nothing that JSON would write as null.
func CompleteReports(reports []Report) []Report {
	complete := make([]Report, len(reports))
	for i, r := range reports {
		complete[i] = r
		complete[i].Gauges, complete[i].Counters = map[string]int64{}, map[string]int64{}
		maps.Copy(complete[i].Gauges, r.Gauges)
		maps.Copy(complete[i].Counters, r.Counters)
	}
	return complete
}

func (l *local) Limits(context.Context) (Limits, error) {
	return Limits{MaxBodyBytes: l.p.DLQ().MaxBodyBytes(), MaxLineBytes: jsonl.MaxLineBytes(l.p.DLQ().MaxBodyBytes())}, nil
}

// queue is what the DLQ and the outbox have in common.
type queue interface {
	List(ctx context.Context, sinkName string, opts dlq.ListOptions) (dlq.Page, error)
	Count(ctx context.Context, sinkName string, f dlq.Filter) (int64, error)
	Causes(ctx context.Context, sinkName string, f dlq.Filter) (dlq.Causes, error)
	Export(ctx context.Context, w io.Writer, sinkName string, f dlq.Filter) (int64, error)
}

func (l *local) queue(from Selection) (queue, error) {
	if from.Outbox {
		return l.outbox()
	}
	return l.p.DLQ(), nil
}

func (l *local) List(ctx context.Context, from Selection, limit int, cursor string) (dlq.Page, error) {
	q, err := l.queue(from)
	if err != nil {
		return dlq.Page{}, err
	}
	opts := dlq.ListOptions{Limit: limit, Cursor: cursor, Filter: from.Filter}
	if from.Sink == "" {
		return l.listEverySink(ctx, q, opts, from)
	}
	return q.List(ctx, from.Sink, opts)
}

func (l *local) Count(ctx context.Context, from Selection) (int64, error) {
	q, err := l.queue(from)
	if err != nil {
		return 0, err
	}
	if from.Sink == "" {
		return l.countEverySink(ctx, q, from.Filter)
	}
	return q.Count(ctx, from.Sink, from.Filter)
}

func (l *local) Causes(ctx context.Context, from Selection) (dlq.Causes, error) {
	q, err := l.queue(from)
	if err != nil {
		return dlq.Causes{}, err
	}
	return q.Causes(ctx, from.Sink, from.Filter)
}

func (l *local) Export(ctx context.Context, w io.Writer, from Selection) (int64, error) {
	q, err := l.queue(from)
	if err != nil {
		return 0, err
	}
	return q.Export(ctx, w, from.Sink, from.Filter)
}

func (l *local) Show(ctx context.Context, id string) (Shown, error) {
	item, err := l.p.DLQ().Get(ctx, id)
	if errors.Is(err, dlq.ErrNotFound) {
		if shown, failure := l.ShowWaiting(ctx, id); !errors.Is(failure, dlq.ErrNotFound) && !errors.Is(failure, dlq.ErrConfigInvalid) {
			return shown, failure
		}
	}
	if err != nil {
		return Shown{}, err
	}
	lineage, err := l.p.DLQ().Lineage(ctx, id)
	if err != nil {
		return Shown{}, err
	}
	if len(lineage) < 2 {
		lineage = []dlq.Item{}
	}
	return Shown{Item: item, Lineage: lineage}, nil
}

func (l *local) Replay(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	if edit != nil {
		return l.p.DLQ().EditAndReplay(ctx, id, *edit)
	}
	return l.p.DLQ().Replay(ctx, id)
}

func (l *local) ReplayAsync(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error) {
	return l.p.DLQ().ReplayAsync(ctx, id, edit)
}

func (l *local) Discard(ctx context.Context, id string, lineage bool) (dlq.Discarded, error) {
	if lineage {
		return l.p.DLQ().DiscardLineage(ctx, id)
	}
	return l.p.DLQ().Discard(ctx, id)
}

func (l *local) ReplayAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return l.p.DLQ().ReplayAll(ctx, b)
}

func (l *local) DiscardAll(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) {
	return l.p.DLQ().DiscardAll(ctx, b)
}

func (l *local) Import(ctx context.Context, r io.Reader, opts dlq.CopyOptions) (dlq.Copied, error) {
	return l.p.DLQ().Import(ctx, r, opts)
}
