package delivery

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/outbox"
)

const (
	expiryPage = 256
	// maxExpiring bounds the rows of a sink that are in hand only to be parked.
	maxExpiring = 2 * expiryPage
)

// expiry parks the messages that pass their age while a receiver is down or
// throttled, and so never get to fail. It reads from the oldest row to the first
// that is too young, and then sleeps until that one's time.
type expiry struct {
	receiver *receiver
	tenant   *tenant // nil for a sink with one address
	// at is when the next pass begins or, during one, the earliest time that it has found for the next.
	at     outbox.Time
	after  int64
	queued bool
}

func (x *expiry) running() bool { return x != nil && x.queued }

func (r *receiver) stalled(now outbox.Time) bool {
	return r.trouble != nil && (r.trouble.Down || r.trouble.Throttled(now))
}

// planExpiry begins a pass if one is due, and returns when to look again.
func (s *sender) planExpiry(r *receiver, t *tenant, now outbox.Time) outbox.Time {
	if !r.stalled(now) || r.expiry.running() {
		return never
	}
	if r.expiry == nil {
		// Most trouble is over long before any message is old.
		r.expiry = &expiry{receiver: r, tenant: t, at: now.Add(s.route.Policy.MaxAge / 256)}
	}
	x := r.expiry
	if now < x.at {
		return x.at
	}
	x.at, x.after, x.queued = now.Add(s.route.Policy.MaxAge), 0, true
	s.expiries.push(x)
	s.wake.Send()
	return never
}

// expireRows takes one page of one pass, and reports whether there was one.
func (s *sender) expireRows(ctx context.Context) (bool, error) {
	s.mu.Lock()
	if s.expiries.len() == 0 || s.expiring >= maxExpiring || s.expiringBytes > batchBytes {
		s.mu.Unlock()
		return false, nil
	}
	x, changes := s.expiries.pop(), s.changes
	s.mu.Unlock()

	req := outbox.ScanRequest{Sink: s.name, After: x.after, Limit: expiryPage}
	if x.tenant != nil {
		req.Tenant = &x.tenant.name
	}
	rows, more, err := s.e.Scan(ctx, req)
	s.mu.Lock()
	seqs, last, more := s.chooseExpired(x, rows, more)
	s.mu.Unlock()
	if rows = nil; len(seqs) > 0 {
		var cutShort bool
		rows, cutShort, err = s.e.Scan(ctx, outbox.ScanRequest{Sink: s.name, Seqs: seqs, Limit: len(seqs), MaxBytes: batchBytes})
		if cutShort {
			last, more = rows[len(rows)-1].Seq, true
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	if err != nil || s.changes != changes {
		s.expiries.push(x)
		return true, err
	}
	for _, row := range rows {
		s.expire(row, x.receiver, now)
	}
	if x.after = last; more {
		s.expiries.push(x)
		return true, nil
	}
	x.queued, x.at = false, max(x.at, now.Add(s.route.Policy.MaxAge/1000+time.Millisecond))
	if x.tenant != nil {
		s.review(x.tenant, now)
	}
	s.dispatch(now)
	return true, nil
}

// chooseExpired returns the rows of a page that are to be parked, and how far the pass has got.
func (s *sender) chooseExpired(x *expiry, rows []outbox.Row, more bool) (seqs []int64, last int64, _ bool) {
	now, maxAge := s.e.Now(), s.route.Policy.MaxAge
	if s.paused || !x.receiver.stalled(now) {
		x.at = now
		return nil, x.after, false
	}
	last = x.after
	for i := range rows {
		row := &rows[i]
		if expires := row.Accepted.Add(maxAge); expires > now {
			x.at = min(x.at, expires)
			return seqs, last, false
		}
		last = row.Seq
		_, pause := s.e.shared.pausesOf(s.name, row.Tenant)
		if row.Behind || pause.Paused || !s.share.Slices.has(firstSlice(row.Tenant)+row.Part) {
			continue
		}
		progress := ProgressOf(row)
		expires := max(progress.Since, s.e.resumedAt(s.name, row.Tenant)).Add(maxAge)
		if progress.Reason != "" {
			expires = row.Due // it is waiting for the DLQ
		}
		if expires > now || s.inHand[row.Seq] != nil || s.share.handed[row.Seq] {
			x.at = min(x.at, expires)
		} else {
			seqs = append(seqs, row.Seq)
		}
	}
	return seqs, last, more
}

func (s *sender) expire(row outbox.Row, r *receiver, now outbox.Time) {
	t := s.tenant(row.Tenant, now)
	defer s.review(t, now)
	if s.ctx.Err() != nil || !r.stalled(now) || s.inHand[row.Seq] != nil || !s.owns(t, row.Part) ||
		row.OrderKey != "" && s.keysSent[tenantKey{t, row.OrderKey}] {
		return
	}
	j := &job{Row: row, tenant: t, progress: ProgressOf(&row), expired: true}
	state := "throttled"
	if r.down() {
		state = "down"
	}
	p := &j.progress
	p.Reason = cmp.Or(p.Reason, attempt.Exhausted)
	p.LastError = cmp.Or(p.LastError, fmt.Sprintf("not sent: the receiver was %s until max_age had passed: %s", state, r.trouble.LastError))
	s.hold(j)
	s.activate(j, parking)
	s.expiring, s.expiringBytes = s.expiring+1, s.expiringBytes+j.size
	route := s.route
	s.jobs.Go(func() { s.park(j, route) })
}
