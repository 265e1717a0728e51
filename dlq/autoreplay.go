package dlq

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Recovery is the policy of an automatic replay. A zero field takes its default.
type Recovery struct {
	// Rate is in messages a second, or Unlimited. Default DefaultRate.
	Rate float64
	// MaxRounds is how often one lineage is tried before it is left to an
	// operator. Default 100.
	MaxRounds int
	// MaxAge is how long after its first failure a lineage is tried. Default 72h.
	MaxAge time.Duration
}

// Validate names the first field whose value is not allowed.
func (r Recovery) Validate() error {
	switch {
	case checkPace(r.Rate, 0) != nil:
		return errcode.ConfigInvalid.Errorf("Rate is %v; it must be above zero, or dlq.Unlimited", r.Rate)
	case r.MaxRounds < 0:
		return errcode.ConfigInvalid.Errorf("MaxRounds is %d; it must be at least 1", r.MaxRounds)
	case r.MaxAge < 0:
		return errcode.ConfigInvalid.Errorf("MaxAge is %s; it must be above zero", r.MaxAge)
	}
	return nil
}

// covers reports whether the policy still takes a record, which has its Note.
func (r Recovery) covers(record *Record) bool {
	n := decodeNote(record.Note)
	age := max(time.Since(record.At), time.Since(time.UnixMilli(record.Root().MS)))
	return isPassing(record.Reason) && !n.discarded && n.rounds < cmp.Or(r.MaxRounds, 100) && age < cmp.Or(r.MaxAge, 72*time.Hour)
}

// probeCursors remembers, for each endpoint, the item whose probe last failed.
// The next probe takes the one after, so no single item is worn out and a
// message that can never succeed does not hide a recovery.
type probeCursors struct {
	mu    sync.Mutex // held for a whole round
	after map[string]ID
}

// Recover makes one round of automatic replay. It sends one item to each
// endpoint, once, and drains the queue of those that take it, oldest first. It
// covers lineages whose newest entry is exhausted or circuit_open. A probe that
// finds the sink still down adds no entry.
func (q *Queue) Recover(ctx context.Context, sinkName string, policy Recovery) (Summary, error) {
	r, err := q.replayer(sinkName)
	if err = cmp.Or(policy.Validate(), err); err != nil {
		return Summary{}, err
	}
	ctx, end, ok := q.work.Begin(ctx)
	if !ok {
		return Summary{}, errClosed
	}
	defer end()
	cursors := &q.state(sinkName).probes
	cursors.mu.Lock()
	defer cursors.mu.Unlock()
	run, err := q.newBulkRun(ctx, Bulk{Sink: sinkName, All: true, Rate: policy.Rate})
	if err != nil {
		return Summary{}, err
	}
	defer run.holder.close()
	run.scan.Notes, run.atNewest = true, true
	rec := &recovery{bulkRun: run, policy: policy, probes: map[string]*probe{}}
	rec.sending.SetLimit(DefaultConcurrency)
	if router, ok := r.Sink().(sink.Router); ok && router.Routes() {
		rec.router = router
	}

	err = rec.probe(ctx, r, cursors.after)
	if err == nil && len(cursors.after) > 0 && (rec.router != nil || len(rec.probes) == 0) {
		err = rec.probe(ctx, r, nil) // start over where the cursors reached the end
	}
	err = cmp.Or(rec.sending.Wait(), err)
	up := map[string]bool{}
	cursors.after = map[string]ID{}
	for endpoint, p := range rec.probes {
		if p.delivered {
			up[endpoint] = true
		} else {
			cursors.after[endpoint] = p.id
		}
	}
	if err == nil && len(up) > 0 {
		run.match = func(record *Record) bool { return policy.covers(record) && up[rec.endpoint(ctx, record)] }
		err = run.replay(ctx, r, rec.choose)
	}
	if run.summary.Delivered+run.summary.Failed == 0 {
		return Summary{}, err
	}
	return run.finish(ctx, AuditEvent{Action: "replay", Sink: sinkName}, err)
}

// recovery is one round of Recover.
type recovery struct {
	*bulkRun
	policy  Recovery
	router  sink.Router       // nil if the sink has one endpoint
	probes  map[string]*probe // by endpoint
	sending errgroup.Group
}

type probe struct {
	id        ID
	delivered bool
}

func (rec *recovery) endpoint(ctx context.Context, record *Record) string {
	if rec.router == nil {
		return ""
	}
	return rec.router.Endpoint(ctx, record.item().Message)
}

// probe tries, for each endpoint not yet probed, its first item past the cursor.
func (rec *recovery) probe(ctx context.Context, r *retrier.Retrier, after map[string]ID) error {
	once, err := retrier.New(r, retrier.Config(attempt.Policy{MaxAttempts: 1}.Or(attempt.Policy(r.Config()))))
	if err != nil {
		return err
	}
	req := rec.scan
	if rec.router == nil {
		req.After = after[""]
	}
	for page, err := range rec.q.pages(ctx, req) {
		if err != nil {
			return err
		}
		var ids []ID
		for i := range page {
			if record := &page[i]; rec.policy.covers(record) {
				endpoint := rec.endpoint(ctx, record)
				if rec.probes[endpoint] == nil && record.ID.Compare(after[endpoint]) > 0 {
					ids = append(ids, record.ID)
				}
			}
		}
		if len(ids) == 0 {
			continue
		}
		// One read tells which are their lineage's newest, sparing a lease on each.
		entries, err := rec.q.get(ctx, ids...)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.Members[len(e.Members)-1] == e.ID {
				if err := cmp.Or(rec.probeWith(ctx, once, e.Record), ctx.Err()); err != nil {
					return err
				}
			}
			if rec.router == nil && len(rec.probes) > 0 {
				return nil
			}
		}
	}
	return nil
}

// probeWith starts sending a record, unless its endpoint has been probed or it
// cannot be leased.
func (rec *recovery) probeWith(ctx context.Context, once *retrier.Retrier, record Record) error {
	endpoint := rec.endpoint(ctx, &record)
	if rec.probes[endpoint] != nil {
		return nil
	}
	leases, err := rec.lease([]Record{record})
	if err != nil {
		return err
	}
	var task *replay
	if err := rec.choose(ctx, leases, func(t *replay) bool { task = t; return true }); err != nil || task == nil {
		return err
	}
	p := &probe{id: record.ID}
	task.probe, rec.probes[endpoint] = true, p
	rec.sending.Go(func() error {
		rec.q.send(ctx, once, task)
		rec.tally(task)
		p.delivered = task.failure == nil
		return rec.q.conclude(rec.holder, []*replay{task})
	})
	return nil
}

// choose takes a lineage where the scan meets its newest entry, so one that
// keeps failing moves to the back of the queue.
func (rec *recovery) choose(_ context.Context, leases []*lease, yield func(*replay) bool) error {
	var passed []ending
	for _, l := range leases {
		task := &replay{lease: l, item: l.item(), auto: true}
		if l.newest() != l.ID || task.item.Damaged || !rec.policy.covers(&l.Record) {
			passed = append(passed, ending{lease: l})
		} else if !yield(task) {
			break
		}
	}
	return rec.holder.end(passed...)
}
