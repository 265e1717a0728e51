package dlq

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
)

// The pace of a bulk replay.
const (
	// DefaultRate is in messages a second.
	DefaultRate = 50
	// Unlimited, as a Rate, is as fast as the sink goes.
	Unlimited = -1
	// DefaultConcurrency is the number of sends in flight.
	DefaultConcurrency = 16
	maxConcurrency     = 1000
)

// Bulk selects the lineages of a bulk replay or discard: those of Sink with an
// entry that matches Filter and was there when the run began.
type Bulk struct {
	Sink   string
	Filter Filter
	// All must be set in place of a Filter, so that a filter left empty by
	// mistake changes nothing.
	All bool
	// Through is the Through of an earlier Summary. It keeps the run to the
	// items that a dry run counted.
	Through string
	// DryRun only counts.
	DryRun bool

	// Async makes a replay move the items to the outbox, as ReplayAsync does, in
	// place of sending them. Rate, Concurrency and KeepGoing then do not apply.
	Async bool
	// Rate is in messages a second, or Unlimited. Default DefaultRate.
	Rate float64
	// Concurrency is at most 1,000. Default DefaultConcurrency.
	Concurrency int
	// KeepGoing turns off the early stop on a sink that is still down.
	KeepGoing bool

	// Progress is called at the start and then up to ten times a second, never
	// concurrently. The run waits for it.
	Progress func(Summary)
}

// Summary says how far a bulk run got. All but Discarded count lineages.
type Summary struct {
	Matched int64 `json:"matched"`
	// Done is how many of those the run has dealt with, in any way.
	Done      int64 `json:"done"`
	Delivered int64 `json:"delivered"`
	Failed    int64 `json:"failed"`
	// Queued were moved to the outbox.
	Queued int64 `json:"queued"`
	// Skipped were in someone else's hands, damaged, refused by a breaker, behind
	// an older item of their order key, or had an entry discarded by an operator.
	Skipped int64 `json:"skipped"`
	// Discarded counts entries.
	Discarded int64 `json:"discarded"`
	// Cancelled and SentNow count the messages of an outbox that were removed, or made due.
	Cancelled int64 `json:"cancelled,omitempty"`
	SentNow   int64 `json:"sent_now,omitempty"`
	// Through is the newest item that the run covers.
	Through string `json:"through"`
	// Stopped is set if the run ended early, and LastError is the sink's latest.
	Stopped   Stop   `json:"stopped,omitempty"`
	LastError string `json:"last_error,omitempty"`
}

// Stop is why a bulk run ended early.
type Stop string

// The ways to end early, besides an error.
const (
	StopInterrupted Stop = "interrupted" // the context ended, or the queue was closed
	StopSinkDown    Stop = "sink_down"   // failure followed failure
)

// bulkProgress is how far a bulk action of any kind has got.
type bulkProgress struct {
	Bulk
	q *Queue

	mu       sync.Mutex
	summary  Summary
	reported time.Time
}

// bulkRun is the state that a bulk replay, bulk discard and automatic replay share.
type bulkRun struct {
	bulkProgress
	holder *holder
	match  func(*Record) bool
	// scan is the range of the run. Its Before is just past the newest item at the start.
	scan  ScanRequest
	order *keyOrder
	// onDelivery, if set, is called with each delivered lineage, under the mutex.
	onDelivery func(root ID)
	// met holds the lineages that the scan will come across again. The mutex guards it.
	met map[ID]struct{}
}

// bulk validates b, counts what it selects, and then runs act, with an audit
// line before and after.
func (q *Queue) bulk(ctx context.Context, action string, b Bulk, act func(context.Context, *bulkRun) error) (Summary, error) {
	ctx, end, ok := q.work.Begin(ctx)
	if !ok {
		return Summary{}, errClosed
	}
	defer end()
	run, err := q.newBulkRun(ctx, b)
	if err == nil {
		defer run.holder.close()
		err = run.count(ctx, action == "replay" && !b.DryRun)
	}
	if err != nil {
		return b.notBegun(ctx, err)
	}
	return run.perform(ctx, action, func() error { return act(ctx, run) })
}

// notBegun is the result of a run that ended before it had counted.
func (b *Bulk) notBegun(ctx context.Context, err error) (Summary, error) {
	if errors.Is(err, ctx.Err()) && !b.DryRun {
		return Summary{Stopped: StopInterrupted}, nil
	}
	return Summary{}, err
}

// perform follows the count. Unless the run is dry, it calls act, with an audit line before and after.
func (run *bulkProgress) perform(ctx context.Context, action string, act func() error) (_ Summary, err error) {
	if run.DryRun {
		return run.summary, nil
	}
	event := AuditEvent{Action: action, Sink: run.Sink, Filter: &run.Filter, Outcome: "started", Counts: map[string]int64{"matched": run.summary.Matched}}
	run.q.audit(ctx, event, nil)
	run.update(func(*Summary) {})
	if run.summary.Matched > 0 {
		err = act()
	}
	return run.finish(ctx, event, err)
}

func (b *Bulk) validate() error {
	invalid := errcode.InvalidArgument.Errorf
	switch {
	case b.Filter.IsZero() && !b.All:
		return invalid("a bulk action needs a filter, or all")
	case !b.Filter.IsZero() && b.All:
		return invalid("a bulk action takes a filter or all, not both")
	}
	return cmp.Or(sinkname.Check(b.Sink), checkPace(b.Rate, b.Concurrency))
}

func checkPace(rate float64, concurrency int) error {
	switch {
	case rate != Unlimited && (rate < 0 || math.IsNaN(rate) || math.IsInf(rate, 0)):
		return errcode.InvalidArgument.Errorf("the rate is %v; it must be above zero, or unlimited", rate)
	case concurrency < 0 || concurrency > maxConcurrency:
		return errcode.InvalidArgument.Errorf("the concurrency is %d; it must be from 1 to %d", concurrency, maxConcurrency)
	}
	return nil
}

// newBulkRun fixes the range of a run. Its holder must be closed.
func (q *Queue) newBulkRun(ctx context.Context, b Bulk) (*bulkRun, error) {
	if err := b.validate(); err != nil {
		return nil, err
	}
	m, err := b.Filter.matcher()
	if err != nil {
		return nil, err
	}
	scan, through, err := q.ownView().rangeOf(ctx, &b)
	if err != nil {
		return nil, err
	}
	run := q.newRun(b)
	run.match, run.scan, run.summary.Through = m.match, scan, through.String()
	return run, nil
}

// rangeOf returns the range of a bulk action, and the newest item in it.
func (v *View) rangeOf(ctx context.Context, b *Bulk) (_ ScanRequest, through ID, err error) {
	if err = v.checkKnown(ctx, b.Sink); err == nil && b.Through != "" {
		through, err = ParseID(b.Through)
	} else if err == nil {
		for r, failure := range v.source.Scan(ctx, ScanRequest{Sink: b.Sink, Reverse: true, Limit: 1}, Filter{}) {
			if err = failure; err == nil {
				through = r.ID
			}
			break
		}
	}
	return ScanRequest{Sink: b.Sink, Before: ID{MS: through.MS, N: min(through.N, math.MaxInt64-1) + 1}}, through, err
}

// Apply runs a bulk action with the count, progress and audit of DiscardAll. It
// gives act the ids of the selected items, newest first and up to MaxBatch at a
// time, and then calls finish. The counts that act returns are added up.
func (v *View) Apply(ctx context.Context, action string, b Bulk, act func([]ID) (Summary, error), finish func() error) (Summary, error) {
	if b.Async {
		return Summary{}, errcode.InvalidArgument.Errorf("async is for a replay; %s does not take it", action)
	}
	selected, err := v.selection(b.Filter)
	if err = cmp.Or(b.validate(), err); err != nil {
		return Summary{}, err
	}
	run := &bulkProgress{Bulk: b, q: v.q}
	scan, through, err := v.rangeOf(ctx, &b)
	if scan.Reverse, run.summary.Through = true, through.String(); err == nil {
		run.summary.Matched, err = selected.count(ctx, scan)
	}
	if err != nil {
		return b.notBegun(ctx, err)
	}
	return run.perform(ctx, action, func() error {
		err := selected.eachBatch(ctx, scan, func(ids []ID) error {
			did, err := act(ids)
			run.update(func(s *Summary) {
				s.Done, s.Skipped, s.Cancelled, s.SentNow = s.Done+did.Done, s.Skipped+did.Skipped, s.Cancelled+did.Cancelled, s.SentNow+did.SentNow
			})
			return err
		})
		return cmp.Or(finish(), err)
	})
}

// newRun returns a run with no range. Its holder must be closed.
func (q *Queue) newRun(b Bulk) *bulkRun {
	b.Rate, b.Concurrency = cmp.Or(b.Rate, DefaultRate), cmp.Or(b.Concurrency, DefaultConcurrency)
	return &bulkRun{bulkProgress: bulkProgress{Bulk: b, q: q}, holder: q.newHolder(b.Sink), order: newKeyOrder(), met: map[ID]struct{}{}}
}

// count sets Matched. Reading newest first, it meets a lineage's first entry
// last, so it need remember only lineages that have failed replays. If the run
// is ordered, it also finds the entries of each order key, selected or not.
func (run *bulkRun) count(ctx context.Context, ordered bool) error {
	req := run.scan
	req.Reverse = true
	counted, keys, routes := map[ID]struct{}{}, map[orderKey][]entryRef{}, run.q.router(run.Sink) != nil
	for r, err := range run.q.records(ctx, req) {
		if err != nil {
			return err
		}
		if ordered {
			item := r.item()
			if key, ok := orderKeyOf(&item.Message, routes); ok {
				keys[key] = append(keys[key], refOf(r))
			}
		}
		if _, ok := counted[r.Root()]; ok {
			delete(counted, r.ID)
		} else if run.match(r) {
			run.summary.Matched++
			if !r.Lineage.IsZero() {
				counted[r.Lineage] = struct{}{}
			}
		}
	}
	for _, entries := range keys {
		run.order.addKey(entries)
	}
	return nil
}

// batches yields the matching records, oldest first, up to size at a time.
func (run *bulkRun) batches(ctx context.Context, size int) recordBatches {
	return func(yield func([]Record, error) bool) {
		for page, err := range run.q.pages(ctx, run.scan) {
			if err != nil {
				yield(nil, err)
				return
			}
			for chunk := range slices.Chunk(slices.DeleteFunc(page, func(r Record) bool { return !run.match(&r) }), size) {
				if err := ctx.Err(); err != nil {
					yield(nil, err)
					return
				}
				if !yield(chunk, nil) {
					return
				}
			}
		}
	}
}

// lease takes the lineages of records that the run has not yet met, and counts
// the busy ones as skipped. Each lease has the record that was asked for.
func (run *bulkRun) lease(records []Record) ([]*lease, error) {
	ids := make([]ID, 0, len(records))
	run.mu.Lock()
	for i := range records {
		if _, met := run.met[records[i].Root()]; !met {
			ids = append(ids, records[i].ID)
		}
	}
	run.mu.Unlock()
	if len(ids) == 0 {
		return nil, nil
	}
	leases, err := run.holder.take(ids)
	var skipped int64
	granted := leases[:0]
	for _, l := range leases {
		for records[0].ID != l.ID {
			records = records[1:]
		}
		l.Sink, l.At, l.Attempts, l.Reason, l.Error, l.Data = run.Sink, records[0].At, records[0].Attempts, records[0].Reason, records[0].Error, records[0].Data
		run.mu.Lock()
		_, met := run.met[l.Root()]
		if l.newest() != l.ID {
			run.met[l.Root()] = struct{}{}
		}
		run.mu.Unlock()
		if !l.Busy {
			granted = append(granted, l)
		} else if !met {
			skipped++
		}
	}
	run.skip(skipped)
	return granted, err
}

func (l *lease) newest() ID { return l.Members[len(l.Members)-1] }

func (run *bulkRun) skip(n int64) {
	run.update(func(s *Summary) {
		s.Skipped += n
		s.Done += n
	})
}

func (run *bulkProgress) update(change func(*Summary)) {
	run.mu.Lock()
	defer run.mu.Unlock()
	change(&run.summary)
	if run.Progress != nil && time.Since(run.reported) >= 100*time.Millisecond {
		run.reported = time.Now()
		run.Progress(run.summary)
	}
}

// finish completes the summary and writes the audit line. An interruption is
// not an error: the summary says how far the run got.
func (run *bulkProgress) finish(ctx context.Context, event AuditEvent, err error) (Summary, error) {
	s := run.summary
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || err == nil && s.Done < s.Matched) {
		s.Stopped, err = StopInterrupted, nil
	}
	event.Outcome = ""
	if s.Stopped != "" {
		event.Outcome = "stopped"
	} else if err == nil && s.Done < s.Matched {
		// The rest waited behind their key, or someone else removed them meanwhile.
		s.Skipped, s.Done = s.Skipped+s.Matched-s.Done, s.Matched
	}
	s.Matched = max(s.Matched, s.Done)
	event.Counts = map[string]int64{"matched": s.Matched, "skipped": s.Skipped}
	switch {
	case event.Action == "discard":
		event.Counts["discarded"] = s.Discarded
	case event.Action == "cancel":
		event.Counts["cancelled"] = s.Cancelled
	case event.Action == "send-now":
		event.Counts["sent_now"] = s.SentNow
	case run.Async:
		event.Counts["queued"] = s.Queued
	default:
		event.Counts["delivered"], event.Counts["failed"] = s.Delivered, s.Failed
	}
	run.q.audit(ctx, event, err)
	return s, err
}
