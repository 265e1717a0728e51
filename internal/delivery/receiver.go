package delivery

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/outbox"
)

const (
	// firstPause is the wait before the first probe, and after throttling that names none. Both double.
	firstPause = 100 * time.Millisecond
	// throttlesBeforePause is how many times in a row a receiver that names no pause is only slowed.
	throttlesBeforePause = 3
	// probeTTL is how long the store remembers a receiver whose probe has not ended.
	probeTTL       = 10 * time.Minute
	maxTroubleText = 512
	// mostDoublings takes firstPause past any ProbeAfter.
	mostDoublings = 30
)

// receiver is the health of where one tenant's messages go or, on a sink with
// one address, all of them.
type receiver struct {
	// trouble is shared with the other processes, and is nil if there is none.
	trouble *Trouble
	version int64
	slow    *slowdown
	// cut is when it last throttled or recovered. Sends that began earlier say nothing new.
	cut outbox.Time
	// failures counts the messages in a row that failed their first attempt, and
	// throttles the times in a row that it throttled.
	failures, throttles int32
	// taken counts its deliveries in the second that began at takenSince.
	taken      int32
	takenSince outbox.Time
	expiry     *expiry
	probing    bool
	// publishing is set while its state is being stored, and stale if it has changed since.
	publishing, stale bool
}

func (r *receiver) down() bool { return r.trouble != nil && r.trouble.Down }

// opensAt returns when the receiver takes the next send, unless it is down.
func (r *receiver) opensAt() (at outbox.Time) {
	if r.trouble != nil {
		at = r.trouble.Until
	}
	if r.slow != nil {
		at = max(at, r.slow.next)
	}
	return at
}

func (s *sender) receiverOf(t *tenant) *receiver {
	if s.route.Guard.traits.OneAddress {
		return &s.whole
	}
	return &t.receiver
}

// probeAt returns when a receiver that is down may next be probed.
func (s *sender) probeAt(r *receiver, now outbox.Time) outbox.Time {
	switch prober := r.trouble.Prober; {
	case r.probing:
		return never
	case prober != "" && prober != s.e.leases.id && s.e.shared.alive(prober):
		return now.Add(time.Second) // to see whether it is still alive
	}
	return max(r.trouble.NextProbe, r.trouble.Until)
}

func (s *sender) growingPause(times int) time.Duration {
	return min(firstPause<<min(times, mostDoublings), s.route.ProbeAfter)
}

// observe takes what a send says of its receiver, and of its tenant's window.
func (s *sender) observe(j *job, err error, verdict attempt.Verdict, now outbox.Time) {
	t, r := j.tenant, s.receiverOf(j.tenant)
	t.progressed = now
	failed := err != nil && verdict.Reason != attempt.Terminal
	s.setSick(t, failed && t.failed || now.Sub(j.began) > slowAfter)
	t.failed = failed
	switch {
	case err == nil:
		t.window = min(t.window+1, s.windowLimit(t))
		s.delivered(t, r, j, now)
	case verdict.Throttled:
		s.throttled(t, r, j, verdict.Pause, now)
	case verdict.Reason == attempt.Terminal || verdict.Reason == attempt.Panic:
		// The fault is the message's own.
	default:
		if timedOut(err) {
			t.window = max(t.window/2, 1)
		}
		s.failed(t, r, j, now)
	}
	if j.probe {
		s.endProbe(t, r)
	}
}

func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

func (s *sender) delivered(t *tenant, r *receiver, j *job, now outbox.Time) {
	r.failures = 0
	if now.Sub(r.takenSince) > time.Second {
		r.taken, r.takenSince = 0, now
	}
	r.taken++
	if j.began >= r.cut {
		r.throttles = 0
	}
	if r.slow != nil {
		if r.slow.succeeded(); r.slow.limit(now) == 0 {
			r.slow = nil
		}
	}
	if r.down() {
		s.recovered(t, r, now)
	}
}

func (s *sender) recovered(t *tenant, r *receiver, now outbox.Time) {
	s.logger.Info("a receiver is up again", "tenant", s.troubleName(t))
	r.trouble, r.cut, r.failures = &Trouble{Until: r.trouble.Until}, now, 0
	s.route.Guard.recovered.Send()
	s.publish(t, r)
}

func (s *sender) failed(t *tenant, r *receiver, j *job, now outbox.Time) {
	switch {
	case j.probe && r.down():
		r.trouble.Probes++
		r.trouble.NextProbe = now.Add(s.growingPause(r.trouble.Probes))
		r.trouble.LastError = record.Cut(j.progress.LastError, maxTroubleText)
	case !j.untried || j.began < r.cut || r.down() || s.route.DownAfter == 0:
	case int(r.failures)+1 < s.route.DownAfter:
		r.failures++
	default:
		s.markDown(t, r, 0, j.progress.LastError, now)
	}
}

// markDown begins the probes of a receiver, as if so many had already failed.
func (s *sender) markDown(t *tenant, r *receiver, probes int, why string, now outbox.Time) {
	s.logger.Warn("a receiver is down; its messages wait", "tenant", s.troubleName(t), "error", why)
	down := Trouble{Down: true, Probes: probes, NextProbe: now.Add(s.growingPause(probes)), LastError: record.Cut(why, maxTroubleText)}
	if r.trouble != nil {
		down.Until = r.trouble.Until
	}
	r.trouble, r.failures = &down, 0
	t.window = min(t.window, s.firstWindow())
	s.publish(t, r)
}

// downByDirectSend takes the opening of the breaker of direct sends, which is probed only after ProbeAfter.
func (s *sender) downByDirectSend(tenantName, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	t := s.tenant(tenantName, now)
	if r := s.receiverOf(t); !r.down() && s.route.DownAfter > 0 {
		s.markDown(t, r, mostDoublings, why, now)
	}
	s.review(t, now)
	s.dispatch(now)
}

func (s *sender) throttled(t *tenant, r *receiver, j *job, pause time.Duration, now outbox.Time) {
	if r.down() {
		s.recovered(t, r, now)
	}
	// A message that is throttled again and again backs off by itself, and does not slow the others.
	if j.began >= r.cut && (j.progress.Throttled <= 1 || r.throttles > 0 && s.hasOthers(t, now)) {
		if pause == 0 && r.throttles >= throttlesBeforePause {
			pause = s.growingPause(int(r.throttles - throttlesBeforePause))
		}
		if now.Sub(r.takenSince) > time.Second {
			r.taken = 0
		}
		r.slow, r.cut = r.slow.throttled(now, pause, int(r.taken)), now+1
		r.slow.next = now.Add(max(pause, time.Duration(float64(time.Second)/r.slow.limit(now))))
		r.throttles++
		t.window = max(min(t.window, t.sending)*3/4, 1)
	} else if pause == 0 {
		return
	}
	s.pauseReceiver(t, r, now.Add(pause), j.progress.LastError, now)
}

// hasOthers reports whether a tenant has messages due besides those that it is sending.
func (s *sender) hasOthers(t *tenant, now outbox.Time) bool {
	return t.ready.len() > 0 || t.nextDue() <= now
}

// pauseReceiver has every process leave a receiver alone until the given time.
func (s *sender) pauseReceiver(t *tenant, r *receiver, until outbox.Time, why string, now outbox.Time) {
	if r.trouble == nil {
		r.trouble = &Trouble{}
	}
	// A throttling with no pause is stored only often enough to be seen.
	if until > max(r.trouble.Until, now) || now.Sub(r.trouble.Until) > throttledFor/2 {
		r.trouble.Until, r.trouble.LastError = max(until, r.trouble.Until), record.Cut(why, maxTroubleText)
		s.publish(t, r)
	}
}

// pausedByDirectSend takes a request for a pause that answered a send outside the outbox.
func (s *sender) pausedByDirectSend(tenantName string, pause time.Duration, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	t := s.tenant(tenantName, now)
	s.pauseReceiver(t, s.receiverOf(t), now.Add(min(pause, s.route.Policy.MaxRetryAfter)), why, now)
	s.review(t, now)
	s.dispatch(now)
}
