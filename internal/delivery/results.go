package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/history"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

var (
	errGone = errors.New("the message has left the outbox")
	errLate = errors.New("another process has got further with the message")
)

// result is an outbox.Change, less the row that its job has.
type result struct {
	action outbox.Action
	due    outbox.Time
	note   []byte
}

// queueResult hands a job over to the sender's goroutine, which stores its change and finishes it.
func (s *sender) queueResult(j *job, r result) {
	j.result, j.tried = r, 0
	if j.stored == nil {
		j.stage = storing
	}
	s.results = append(s.results, j)
	keyIsBusy := j.OrderKey != "" && j.Due != 0 // it had to wait, so others probably do
	if j.stored != nil || keyIsBusy || j.tenant.ready.len() > 0 || s.turns.len() > 0 || s.starved.len() > 0 {
		s.hurry()
	} else if len(s.results) == 1 {
		s.wake.Send()
	}
}

// gatherFor is the least time from one write of results to the next, unless
// something waits for it. A write costs a store as much as dozens of its rows.
const gatherFor = 5 * time.Millisecond

// hurry has the results stored at once, since another send may be waiting for that.
func (s *sender) hurry() {
	if len(s.results) > 0 {
		s.gatherUntil = time.Time{}
		s.wake.Send()
	}
}

// gathering returns until when the results that are waiting are left, or zero.
func (s *sender) gathering() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.results) == 0 {
		return time.Time{}
	}
	return s.gatherUntil
}

// storeAndWait stores a change to a job that then goes on. It returns errGone or errLate if the store left the row alone.
func (s *sender) storeAndWait(j *job, r result) error {
	stored := make(chan error, 1)
	s.mu.Lock()
	if s.abandoned {
		s.mu.Unlock()
		return ErrClosed
	}
	j.stored = stored
	s.queueResult(j, r)
	s.mu.Unlock()
	return <-stored
}

// abandonResults gives up on a store that does not answer, at the end. What was
// delivered will be again.
func (s *sender) abandonResults() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = true
	for _, j := range s.results {
		if j.stored != nil {
			j.stored <- ErrClosed
		}
	}
	s.results = nil
}

// storeResults stores the results that are waiting, and reports whether there
// were any. It keeps those that it could not store, so that they are not sent again.
func (s *sender) storeResults(context.Context) (bool, error) {
	s.mu.Lock()
	if len(s.results) == 0 || s.ctx.Err() == nil && time.Now().Before(s.gatherUntil) {
		s.mu.Unlock()
		return false, nil
	}
	n, size := 0, 0
	for n < min(len(s.results), outbox.MaxBatch) && size < batchBytes {
		n, size = n+1, size+len(s.results[n].result.note)
	}
	jobs := s.results[:n:n]
	if s.results = s.results[n:]; len(s.results) == 0 {
		s.gatherUntil = time.Now().Add(gatherFor)
	}
	s.mu.Unlock()
	err := s.settle(jobs)
	if errcode.Of(err) == errcode.Overflow {
		return true, s.settleWithoutRoom(jobs)
	}
	if err != nil {
		s.keep(jobs)
	}
	return true, err
}

// settleWithoutRoom is for storage that is full: removals free some, and the
// other changes can do without their notes.
func (s *sender) settleWithoutRoom(jobs []*job) (err error) {
	if s.e.keeper.giveWay(s.e.detached) {
		s.keep(jobs)
		return nil
	}
	var removals, others []*job
	for _, j := range jobs {
		switch j.result.action {
		case outbox.Remove:
			removals = append(removals, j)
		case outbox.Annotate:
			j.result.note = nil // which still says whether the row is there
			removals = append(removals, j)
		case outbox.Postpone, outbox.MakeHold:
			j.result.note = nil
			others = append(others, j)
		}
	}
	if len(removals) > 0 {
		if err = s.settle(removals); err != nil {
			s.keep(removals)
		}
	}
	if len(others) > 0 && s.settle(others) != nil {
		// They are offered again by themselves, so that removals need not wait with them.
		s.jobs.Go(func() {
			work.Sleep(s.ctx, storePause)
			s.keep(others)
			s.wake.Send()
		})
	}
	return err
}

func (s *sender) keep(jobs []*job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range jobs {
		j.tried++
	}
	s.results = append(s.results, jobs...)
}

func (s *sender) settle(jobs []*job) error {
	s.settling = slices.Grow(s.settling, len(jobs))
	req := outbox.SettleRequest{Sink: s.name, Changes: s.settling[:len(jobs)], Now: s.e.Now()}
	defer clear(req.Changes)
	var receipts history.Batch
	kept := !s.e.HistorySettings().Off
	s.mu.Lock()
	for i, j := range jobs {
		c := &req.Changes[i]
		*c = outbox.Change{Row: j.Row, Action: j.result.action, Due: j.result.due, Note: j.result.note}
		if c.Row.Data, c.Row.Note = nil, nil; j.erased {
			j.receipt = nil
		}
	}
	s.mu.Unlock()
	for i, j := range jobs {
		if j.receipt != nil && kept {
			receipts.Expect(len(jobs) - i)
			receipts.Add(j.receipt)
		}
	}
	if req.Receipts = receipts.Receipts(); req.Receipts != nil {
		req.Keep = s.e.keeper.added(receipts.Bytes())
	}
	var results []outbox.ChangeResult
	if err := s.e.store.call(s.e.detached, "storing results in the outbox", func(ctx context.Context) (err error) {
		results, err = s.e.Outbox.Settle(ctx, req)
		return err
	}); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	// With no removal, the store took the call for a repeat, and left the receipts out.
	removed := slices.ContainsFunc(jobs, func(j *job) bool { return j.tried > 0 })
	for i, j := range jobs {
		removed = removed || results[i].Found && j.result.action == outbox.Remove
	}
	// The tenants whose rows may be another process's by now are announced.
	var elsewhere []string
	unsure := !s.e.leases.mayStart() || slices.ContainsFunc(jobs, func(j *job) bool { return j.tried > 0 })
	for i, j := range jobs {
		if !removed && j.receipt != nil {
			s.e.keeper.writeBehind(j.receipt)
		}
		if (unsure || !s.owns(j.tenant, j.Part)) && j.stored == nil && !slices.Contains(elsewhere, j.Tenant) {
			elsewhere = append(elsewhere, j.Tenant)
		}
		s.stored(j, results[i], req.Now, now)
	}
	if len(elsewhere) > 0 {
		s.e.shared.submitUntilWritten(changeWrite(change{Sink: s.name, Tenants: elsewhere}))
	}
	s.dispatch(now)
	return nil
}

// stored follows a change that was made at the given time.
func (s *sender) stored(j *job, answer outbox.ChangeResult, at, now outbox.Time) {
	j.recalled = j.recalled || answer.Late
	if waiter := j.stored; waiter != nil {
		switch j.stored = nil; {
		case !answer.Found:
			waiter <- errGone
		case answer.Late:
			waiter <- errLate
		default:
			waiter <- nil
		}
		return
	}
	if inFuture(j.began, now) && (j.result.action == outbox.Postpone || answer.Advanced) {
		s.rescheduleAll()
	}
	switch t := j.tenant; {
	case j.result.action == outbox.Postpone && answer.Found:
		s.expect(t, j.Part, outbox.Position{Due: j.result.due, Seq: j.Seq})
	case j.OrderKey != "" && !answer.Found:
		s.expect(t, j.Part, outbox.Position{Due: 1}) // whoever removed it brought the next to the front
	case answer.Advanced:
		s.expect(t, j.Part, outbox.Position{Due: at})
	}
	if j.result.action == outbox.MakeHold {
		s.e.holds.wake.Send()
	}
	s.finish(j, now)
}
