package console

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

// The bulk actions.
const (
	actionReplay  = "replay"
	actionDiscard = "discard"
	actionCancel  = "cancel"
	actionSendNow = "send-now"
)

// job is an action on ticked rows, or else on what a filter selects.
type job struct {
	Query  query
	Action string
	IDs    []string
	bulk   dlq.Bulk
}

func readJob(r *http.Request) (*job, error) {
	q, err := readQuery(r, "action", "all", "id", "through")
	j := &job{Query: q, Action: q.Get("action"), IDs: q.values["id"], bulk: dlq.Bulk{
		Sink: q.Sink, Filter: q.Filter, All: q.Get("all") == "true", Through: q.Get("through"),
	}}
	j.Query.Outbox = j.Action == actionCancel || j.Action == actionSendNow
	switch {
	case err != nil:
	case !j.Query.Outbox && j.Action != actionReplay && j.Action != actionDiscard:
		err = errcode.InvalidArgument.Errorf("the action is %.64q; it must be replay, discard, cancel or send-now", j.Action)
	case len(j.IDs) > 0 && (j.bulk.All || !q.Filter.IsZero()):
		err = errcode.InvalidArgument.Errorf("a bulk action takes ids or a filter, not both")
	case len(j.IDs) > dlq.DefaultPageSize:
		err = errcode.InvalidArgument.Errorf("%d items are selected, over the limit of %d; use a filter", len(j.IDs), dlq.DefaultPageSize)
	}
	return j, err
}

type confirmation struct {
	*job
	Matched int64
	// Run is the URL that does what was counted, and no more.
	Run  string
	Rate int
	// Example is the last error of the newest match, which says more than a cause's key.
	Example string
}

// confirm counts what a job would touch, and changes nothing.
func (c *console) confirm(w http.ResponseWriter, r *http.Request) error {
	j, err := readJob(r)
	if err != nil {
		return err
	}
	v := confirmation{job: j, Rate: dlq.DefaultRate}
	if len(j.IDs) > 0 {
		ids, err := c.present(r.Context(), j)
		if err != nil {
			return err
		}
		v.Matched, v.Run = int64(len(ids)), link("run", url.Values{"action": {j.Action}, "id": ids})
	} else {
		j.bulk.DryRun = true
		counted, err := c.perform(r.Context(), j)
		if err != nil {
			return err
		}
		v.Matched = counted.Matched
		if j.Query.Filter.Cause != "" {
			newest, err := c.service.List(r.Context(), j.Query.Selection, 1, "")
			if err != nil {
				return err
			}
			for _, item := range newest.Items {
				v.Example = item.LastError
			}
		}
		v.Run = j.Query.pinned().Link("run", "action", j.Action, "all", j.Query.Get("all"), "through", counted.Through)
	}
	p := page{Template: "bulk", Title: "Confirm " + j.Action, Tab: "items", Data: v}
	if j.Query.Outbox {
		p.Tab = "outbox"
	}
	return c.render(w, r, p)
}

// present returns those of a job's ids that are still there, oldest first. For
// a replay it keeps only the newest of each lineage, so that none is sent twice.
func (c *console) present(ctx context.Context, j *job) ([]string, error) {
	kept, show := map[string]dlq.ID{}, c.service.Show
	if j.Query.Outbox {
		show = c.service.ShowWaiting
	}
	for _, text := range j.IDs {
		id, err := dlq.ParseID(text)
		if err != nil {
			return nil, err
		}
		shown, err := show(ctx, text)
		if errors.Is(err, dlq.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		key := shown.Item.ID
		if j.Action == actionReplay {
			key = cmp.Or(shown.Item.ReplayOf, key)
		}
		if id.Compare(kept[key]) > 0 {
			kept[key] = id
		}
	}
	var ids []string
	for _, id := range slices.SortedFunc(maps.Values(kept), dlq.ID.Compare) {
		ids = append(ids, id.String())
	}
	return ids, nil
}

func (c *console) perform(ctx context.Context, j *job) (dlq.Summary, error) {
	switch {
	case len(j.IDs) > 0 && j.Query.Outbox:
		return c.performWaiting(ctx, j)
	case len(j.IDs) > 0:
		return c.performEach(ctx, j)
	case j.Action == actionReplay:
		return c.service.ReplayAll(ctx, j.bulk)
	case j.Action == actionCancel:
		return c.service.CancelAll(ctx, j.bulk)
	case j.Action == actionSendNow:
		return c.service.SendNowAll(ctx, j.bulk)
	}
	return c.service.DiscardAll(ctx, j.bulk)
}

// performWaiting acts on ticked rows of the outbox, in one call.
func (c *console) performWaiting(ctx context.Context, j *job) (_ dlq.Summary, err error) {
	total := dlq.Summary{Matched: int64(len(j.IDs))}
	if j.Action == actionCancel {
		var result outbox.Cancelled
		result, err = c.service.Cancel(ctx, j.IDs, nil)
		total.Cancelled = result.Cancelled
	} else {
		var result outbox.SentNow
		result, err = c.service.SendNow(ctx, j.IDs, nil)
		total.SentNow = result.SentNow
	}
	if total.Done = total.Cancelled + total.SentNow; err != nil && !errors.Is(err, dlq.ErrNotFound) {
		return total, err
	}
	total.Done, total.Skipped = total.Matched, total.Matched-total.Done
	return total, nil
}

// performEach acts on ticked rows, and reports as a run by filter does.
func (c *console) performEach(ctx context.Context, j *job) (dlq.Summary, error) {
	calls, running := errgroup.WithContext(ctx)
	pace := rate.NewLimiter(rate.Inf, 1)
	calls.SetLimit(1) // two discards in one lineage would find each other busy
	// Moves to the outbox stay one at a time too, so that they keep their order.
	if j.Action == actionReplay && !j.bulk.Async {
		calls.SetLimit(dlq.DefaultConcurrency)
		if j.bulk.Rate != dlq.Unlimited {
			pace.SetLimit(rate.Limit(j.bulk.Rate))
		}
	}
	var mu sync.Mutex
	total := dlq.Summary{Matched: int64(len(j.IDs))}
	for _, id := range j.IDs {
		if !work.Sleep(running, pace.Reserve().Delay()) {
			break
		}
		calls.Go(func() error {
			if running.Err() != nil {
				return nil
			}
			one, err := c.performOne(running, j, id)
			mu.Lock()
			defer mu.Unlock()
			total.Delivered += one.Delivered
			total.Failed += one.Failed
			total.Skipped += one.Skipped
			total.Discarded += one.Discarded
			total.Queued += one.Queued
			total.Done = total.Delivered + total.Queued + total.Failed + total.Skipped + total.Discarded
			total.LastError = cmp.Or(one.LastError, total.LastError)
			j.bulk.Progress(total)
			return err
		})
	}
	err := calls.Wait()
	if ctx.Err() != nil && total.Done < total.Matched && (err == nil || errors.Is(err, ctx.Err())) {
		total.Stopped, err = dlq.StopInterrupted, nil
	}
	return total, err
}

func (c *console) performOne(ctx context.Context, j *job, id string) (dlq.Summary, error) {
	var sent dlq.Replayed
	var err error
	switch {
	case j.Action == actionDiscard:
		_, err = c.service.Discard(ctx, id, false)
	case j.bulk.Async:
		sent, err = c.service.ReplayAsync(ctx, id, nil)
	default:
		sent, err = c.service.Replay(ctx, id, nil)
	}
	switch code := errcode.Of(err); {
	case code == errcode.NotFound, code == errcode.Busy, code == errcode.InvalidArgument:
		return dlq.Summary{Skipped: 1, LastError: err.Error()}, nil
	case err != nil, sent.Reason == retrier.Interrupted:
		return dlq.Summary{}, err
	case j.Action == actionDiscard:
		return dlq.Summary{Discarded: 1}, nil
	case sent.Outcome == dlq.Delivered:
		return dlq.Summary{Delivered: 1}, nil
	case sent.Outcome == dlq.Queued:
		return dlq.Summary{Queued: 1}, nil
	case sent.Attempts == 0:
		return dlq.Summary{Skipped: 1, LastError: sent.LastError}, nil
	}
	return dlq.Summary{Failed: 1, LastError: sent.LastError}, nil
}
