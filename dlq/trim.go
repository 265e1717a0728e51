package dlq

import (
	"cmp"
	"context"
	"time"

	"github.com/parsec/parsec/internal/work"
)

const (
	// firstTrimWait is how long New waits for the first trim, so that a short
	// command does not show what has passed its age.
	firstTrimWait = 500 * time.Millisecond
	// The start of each log is looked at ten times in a MaxAge, within these bounds.
	minTrimEvery = 100 * time.Millisecond
	maxTrimEvery = time.Minute
	// An imported item can be older than those before it, so whole logs are read this often.
	maxWholeTrimEvery = time.Hour
)

// startTrimming applies the store's Retention.MaxAge, if it has one, until Close.
func (q *Queue) startTrimming() {
	ctx, end, _ := q.work.Begin(context.Background())
	trimmed := work.NewSignal()
	go func() {
		defer end()
		defer trimmed.Send()
		// Stat of one sink is the cheapest way to ask for the retention.
		stats, err := q.stat(ctx, "any")
		for err != nil {
			if trimmed.Send(); !work.Sleep(ctx, maxTrimEvery) {
				return
			}
			stats, err = q.stat(ctx, "any")
		}
		if maxAge := stats.Retention.MaxAge; maxAge > 0 {
			q.keepTrimming(ctx, maxAge, trimmed)
		}
	}()
	trimmed.Sleep(ctx, firstTrimWait)
}

func (q *Queue) keepTrimming(ctx context.Context, maxAge time.Duration, trimmed work.Signal) {
	var nextWhole time.Time
	for failing := false; ; {
		whole := !time.Now().Before(nextWhole)
		err := q.trim(ctx, time.Now().Add(-maxAge), whole)
		if err != nil && !failing && ctx.Err() == nil {
			q.opts.Logger.Error("cannot delete the items that are older than max_age", "error", err)
		}
		if failing = err != nil; whole {
			nextWhole = time.Now().Add(min(maxAge/10, maxWholeTrimEvery))
		}
		if trimmed.Send(); !work.Sleep(ctx, min(max(maxAge/10, minTrimEvery), maxTrimEvery)) {
			return
		}
	}
}

// trim deletes the records from before cutoff: all of them or, without whole,
// those at the start of each log.
func (q *Queue) trim(ctx context.Context, cutoff time.Time, whole bool) error {
	stats, err := q.stat(ctx, "")
	for _, s := range stats.Sinks {
		if s.Count > 0 && (whole || s.Oldest.Before(cutoff)) {
			err = cmp.Or(err, q.trimSink(ctx, s.Name, cutoff, whole))
		}
	}
	return err
}

func (q *Queue) trimSink(ctx context.Context, sinkName string, cutoff time.Time, whole bool) error {
	for page, err := range q.pages(ctx, ScanRequest{Sink: sinkName}) {
		if err != nil {
			return err
		}
		req := RemoveRequest{Sink: sinkName, Trim: true}
		for i := range page {
			// A record that the store cannot parse has a time only in its id.
			if r := &page[i]; r.At.Before(cutoff) && (!r.At.IsZero() || r.ID.MS < cutoff.UnixMilli()) {
				req.IDs = append(req.IDs, r.ID)
			}
		}
		if len(req.IDs) > 0 {
			err = q.persist(ctx, "deleting old items", func(ctx context.Context) error { return q.store.Remove(ctx, req) })
		}
		if err != nil || !whole && len(req.IDs) < len(page) {
			return err
		}
	}
	return nil
}
