package dlq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/retrier"
)

// Recovery is the policy of an automatic replay. A zero field takes its default.
type Recovery struct {
	// Rate is in messages a second, or Unlimited. Default DefaultRate.
	Rate float64
	// MaxRounds is how often one lineage may fail before it is left to an
	// operator. A probe that finds the receiver still down does not count. Default 100.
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
	return isTransient(record.Reason) && !n.discarded && n.rounds < cmp.Or(r.MaxRounds, 100) && time.Now().Before(r.expires(record))
}

// expires returns when a record's lineage becomes too old.
func (r Recovery) expires(record *Record) time.Time {
	first := time.UnixMilli(record.Root().MS)
	if record.At.Before(first) {
		first = record.At // it was imported
	}
	return first.Add(cmp.Or(r.MaxAge, 72*time.Hour))
}

// Recover makes one round of automatic replay. It sends one item to each
// endpoint, once, and drains the queue of those that take it, oldest first. It
// covers lineages whose newest entry is exhausted, interrupted or circuit_open,
// and keeps a key's order as ReplayAll does. A probe that finds the receiver
// still down adds no entry.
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
	index := &q.state(sinkName).index
	index.mu.Lock()
	defer index.mu.Unlock()
	rd := &round{bulkRun: q.newRun(Bulk{Sink: sinkName, Rate: policy.Rate}), index: index, delivered: map[ID]bool{}}
	defer rd.holder.close()
	rd.onDelivery = func(root ID) { rd.delivered[root] = true }

	if err := index.update(ctx, q, sinkName, policy); err != nil {
		return Summary{}, err
	}
	if err := index.order(ctx, q, sinkName, rd.order); err != nil {
		return Summary{}, err
	}
	rd.summary.Through = index.last.String()
	up, err := rd.probeAll(ctx, r)
	if err == nil && len(up) > 0 {
		err = rd.drain(ctx, r, up)
	}
	rd.forgetDelivered()
	if rd.summary.Delivered+rd.summary.Failed == 0 {
		return Summary{}, err
	}
	return rd.finish(ctx, AuditEvent{Action: "replay", Sink: sinkName}, err)
}

// round is one call of Recover.
type round struct {
	*bulkRun
	index     *replayIndex
	delivered map[ID]bool // by lineage; guarded by the run's mutex
}

// probeAll makes one attempt for each endpoint, and returns those that are up.
func (rd *round) probeAll(ctx context.Context, r *retrier.Retrier) (up map[endpoint]bool, _ error) {
	once, err := retrier.New(r, retrier.Config(attempt.Policy{MaxAttempts: 1}.Or(attempt.Policy(r.Config()))))
	if err != nil {
		return nil, err
	}
	choices := map[endpoint][]*candidate{}
	for _, c := range rd.index.candidates {
		if !rd.order.waits(c.root) {
			choices[c.endpoint] = append(choices[c.endpoint], c)
		}
	}
	up, failed := map[endpoint]bool{}, map[endpoint]ID{}
	// After an error no more probes start, but those in flight finish.
	probes, starting := errgroup.WithContext(ctx)
	probes.SetLimit(maxConcurrency) // so that endpoints which hang cost the round one timeout, and not one each
	reading, memory := make(chan struct{}, DefaultConcurrency), semaphore.NewWeighted(replayBytes)
	for e, candidates := range choices {
		probes.Go(func() error {
			reading <- struct{}{}
			task, err := rd.leaseProbe(starting, candidates, rd.index.probed[e])
			if task == nil {
				<-reading
				return err
			}
			size := int64(min(len(task.lease.Data), replayBytes))
			err = memory.Acquire(ctx, size)
			if <-reading; err != nil {
				return err
			}
			defer memory.Release(size)
			task.probe = true
			rd.q.send(ctx, once, task)
			rd.tally(task)
			rd.mu.Lock()
			if task.failure == nil {
				up[e] = true
				rd.order.done(task.lease.Root())
			} else {
				failed[e] = task.lease.ID
			}
			rd.mu.Unlock()
			return rd.q.storeResults(rd.holder, []*replay{task})
		})
	}
	err = probes.Wait()
	rd.index.probed = failed
	return up, err
}

// leaseProbe leases the first candidate that can be taken, starting after the
// given entry and going round. The result is nil if there is none.
func (rd *round) leaseProbe(ctx context.Context, candidates []*candidate, after ID) (task *replay, err error) {
	start := max(slices.IndexFunc(candidates, func(c *candidate) bool { return c.id.Compare(after) > 0 }), 0)
	for i := 0; i < len(candidates) && task == nil && err == nil; i++ {
		c := candidates[(start+i)%len(candidates)]
		var entries []Entry
		if entries, err = rd.q.get(ctx, c.id); len(entries) == 0 {
			c.dropped = err == nil
			continue
		}
		var leases []*lease
		if leases, err = rd.lease([]Record{entries[0].Record}); err == nil {
			err = rd.choose(ctx, leases, func(t *replay) bool { task = t; return true })
		}
		if task != nil { // the sink may have been given another address for it
			c.endpoint = endpointOf(ctx, rd.q.router(rd.Sink), &task.item.Message)
		}
	}
	return task, err
}

// drain replays the candidates of the endpoints that are up. A lineage stands
// where its newest entry does, so one that keeps failing moves to the back.
func (rd *round) drain(ctx context.Context, r *retrier.Retrier, up map[endpoint]bool) error {
	var entries []entryRef
	for _, c := range rd.index.candidates {
		if up[c.endpoint] && !c.dropped && !rd.delivered[c.root] && rd.order.admit(c.entryRef) {
			entries = append(entries, c.entryRef)
		}
	}
	source := func(ctx context.Context, size int) recordBatches { return rd.q.reread(ctx, entries, size) }
	return rd.replay(ctx, r, source, rd.choose)
}

// choose checks candidates against what their leases say, and gives up those
// that the policy no longer covers.
func (rd *round) choose(_ context.Context, leases []*lease, yield func(*replay) bool) error {
	var passed []ending
	for _, l := range leases {
		task := &replay{lease: l, item: l.item(), auto: true}
		if l.newest() != l.ID || task.item.Damaged || !rd.index.policy.covers(&l.Record) {
			rd.index.byLineage[l.Root()].dropped = true
			passed = append(passed, ending{lease: l})
		} else if !yield(task) {
			break
		}
	}
	return rd.holder.end(passed...)
}

func (rd *round) forgetDelivered() {
	for root := range rd.delivered {
		rd.index.byLineage[root].dropped = true
	}
	if len(rd.delivered) > 0 {
		rd.index.forget(func(e entryRef) bool { return rd.delivered[e.root] })
	}
}
