package delivery

import (
	"context"
	"time"

	"github.com/parsec/parsec/outbox"
)

// noticedSetback is the least step back of the store's clock that is made up for.
const noticedSetback = time.Second

// clockSetBack keeps the waits that have begun from growing by a step of the
// store's clock. Send times are times of day, and so follow the clock.
func (s *sender) clockSetBack(by time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.whole.setBack(by)
	setBack(by, &s.pace.next, &s.feedAt, &s.share.measured)
	for i := range s.rereads.items {
		setBack(by, &s.rereads.items[i].at)
	}
	for _, t := range s.tenants {
		t.receiver.setBack(by)
		setBack(by, &t.pace.next, &t.progressed, &t.alarm) // all alarms move alike, so they are still a heap
	}
	s.timerAt, s.setBackFrom = never, max(s.setBackFrom, s.e.Now().Add(by))
	s.rescheduleAll()
	s.dispatch(s.e.Now())
}

func (r *receiver) setBack(by time.Duration) {
	setBack(by, &r.cut, &r.takenSince)
	if r.trouble != nil {
		r.trouble.setBack(by)
	}
	if r.slow != nil {
		setBack(by, &r.slow.next, &r.slow.since, &r.slow.lastStart)
	}
}

func (t *Trouble) setBack(by time.Duration) { setBack(by, &t.Until, &t.NextProbe, &t.At) }

// setBack moves the times that are set.
func setBack(by time.Duration, times ...*outbox.Time) {
	for _, t := range times {
		if *t != 0 {
			*t = max(t.Add(-by), 1)
		}
	}
}

// inFuture reports whether something that has happened is dated later than now.
func inFuture(happened, now outbox.Time) bool { return happened.Sub(now) >= noticedSetback }

// rescheduling is a pass over a sink's rows, for the due times that were stored
// before the clock was set back. Each of their waits begins anew, unless it would end sooner as it is.
type rescheduling struct {
	// again asks for a pass from the first row, once any that is running has ended.
	running, again bool
	after          int64
}

func (s *sender) rescheduleAll() {
	s.rescheduling.again = true
	s.wake.Send()
}

// rescheduleRows takes the next page of the pass, and reports whether there is one.
func (s *sender) rescheduleRows(ctx context.Context) (bool, error) {
	s.mu.Lock()
	if !s.rescheduling.running {
		s.rescheduling = rescheduling{running: s.rescheduling.again}
	}
	pass := s.rescheduling
	s.mu.Unlock()
	if !pass.running {
		return false, nil
	}
	rows, more, err := s.e.Scan(ctx, outbox.ScanRequest{Sink: s.name, After: pass.after, Limit: outbox.MaxBatch})
	if err != nil {
		return false, err
	}
	changes := s.soonerDues(rows)
	if len(changes) > 0 {
		_, err = s.e.Settle(ctx, outbox.SettleRequest{Sink: s.name, Changes: changes})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	for _, c := range changes { // a call that failed may yet have made them
		t := s.tenant(c.Row.Tenant, now)
		s.expect(t, c.Row.Part, outbox.Position{Due: c.Due})
		s.review(t, now)
	}
	if err == nil {
		if s.rescheduling.running = more; more {
			s.rescheduling.after = rows[len(rows)-1].Seq
		}
	}
	s.dispatch(now)
	return true, err
}

// soonerDues returns a change for each of the sender's rows that is due later than its wait explains.
func (s *sender) soonerDues(rows []outbox.Row) (changes []outbox.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	for _, row := range rows {
		if row.Due <= now || s.inHand[row.Seq] != nil || !s.share.Slices.has(firstSlice(row.Tenant)+row.Part) {
			continue
		}
		due := row.Due
		switch p := ProgressOf(&row); {
		case p.Reason != "":
			due = now.Add(minParkWait)
		case len(p.History) > 0:
			due = now.Add(s.route.Policy.Backoff(p.Attempts + p.Throttled))
		case row.OrderKey != "":
			due = now // it has come to the front of its key
		}
		if due < row.Due {
			changes = append(changes, outbox.Change{Row: row, Action: outbox.Postpone, Due: due})
		}
	}
	return changes
}
