package delivery

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/tracing"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/retrier"
)

// crashRule counts the deaths that were recorded, which the first never is. So a
// message is sent alone after two in a row, and parked after three more.
func crashRule() attempt.CrashRule { return attempt.CrashRule{AloneAfter: 1, GiveUpAfter: 4} }

// suspectHeadStart returns how long the send of a suspect, a message that was in
// flight when a process died, keeps other suspects waiting. Most did not cause
// the crash, and those that hang must not hold up the rest. So
// only the send whose death would park the message has no limit.
func suspectHeadStart(deaths int) time.Duration {
	switch deaths {
	case crashRule().AloneAfter:
		return 5 * time.Millisecond
	case crashRule().GiveUpAfter - 1:
		return math.MaxInt64
	}
	return 250 * time.Millisecond
}

var errGoexit = fmt.Errorf("%w: the sink called runtime.Goexit", attempt.ErrPanic)

// deliver makes a job's next attempt and has the result stored. Every wait
// between attempts is spent in the outbox, where a death costs the message nothing.
func (s *sender) deliver(j *job, route *Route) {
	j.progress = ProgressOf(&j.Row)
	p := &j.progress
	j.untried = j.Due == 0 || len(p.History) == 0
	var content record.Content
	sound := content.Decode(j.Data, "")
	alone, crashed := crashRule().Judge(p.Deaths)
	switch {
	case p.Reason != "":
	case !sound:
		p.Reason, p.LastError = attempt.Terminal, "the stored message is damaged and cannot be decoded"
	case crashed:
		deaths := crashRule().GiveUpAfter - crashRule().AloneAfter
		p.Reason, p.LastError = attempt.Crashed, fmt.Sprintf("the process died while sending this message alone, %d times in a row", deaths)
		for range deaths {
			p.Attempts, p.History = p.Attempts+1, record.AddAttempt(p.History, retrier.Attempt{At: time.Now(), Error: p.LastError})
		}
	}
	if p.Reason != "" {
		s.park(j, route)
		return
	}
	if alone {
		release, ok := s.awaitSuspectTurn(p.Deaths)
		if !ok {
			s.giveBack(j)
			return
		}
		defer release()
	}
	content.Tenant = j.Tenant
	s.send(j, route, &content, alone)
}

// awaitSuspectTurn keeps two messages that may each have killed a process from being charged for each other.
func (s *sender) awaitSuspectTurn(deaths int) (release func(), ok bool) {
	select {
	case s.e.suspectTurn <- struct{}{}:
	case <-s.ctx.Done():
		return nil, false
	}
	endTurn := sync.OnceFunc(func() { <-s.e.suspectTurn })
	timer := time.AfterFunc(suspectHeadStart(deaths), endTurn)
	return func() { timer.Stop(); endTurn() }, true
}

// prepare does what must come before a send and may take time. If it reports
// true, the job has a place in the guard's limits.
func (s *sender) prepare(j *job, guard *Guard, record bool) bool {
	if j.probe && !s.claimProbe(s.ctx, j.tenant) || guard.awaitLimits(s.ctx) != nil {
		return false
	}
	if record {
		// Count a death before the send, and undo that if the process survives.
		dying := j.progress
		dying.Deaths++
		if err := s.storeAndWait(j, result{action: outbox.Annotate, note: dying.Encode()}); errors.Is(err, errGone) {
			guard.freeSlot()
			return false
		}
		j.careful = true
		work.Sleep(s.ctx, s.paceAgain(j))
	}
	if s.ctx.Err() != nil || (j.probe || record || guard.limited()) && !s.stillWanted(j) {
		guard.freeSlot()
		return false
	}
	return true
}

// turnLasts is how long after its turn a send may begin without taking another.
const turnLasts = 250 * time.Millisecond

// paceAgain returns how long a job that waited for the store must wait for a new turn
// of the rates. Otherwise all that started during an outage would be sent together.
func (s *sender) paceAgain(j *job) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	if now.Sub(j.began) <= turnLasts {
		return 0
	}
	s.pace.giveBack(j.sinkPace, now)
	j.tenant.pace.giveBack(j.tenantPace, now)
	turn := max(now, s.pace.next, j.tenant.pace.next)
	s.pace.take(now, s.share.Rate)
	j.tenant.pace.take(turn, s.route.TenantRate)
	return turn.Sub(now)
}

// stillWanted reports whether nothing has happened, while a job waited, that should keep it from being sent.
func (s *sender) stillWanted(j *job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.began = s.e.Now()
	r := s.receiverOf(j.tenant)
	return !j.recalled && !s.paused && !j.tenant.paused && s.e.leases.mayStart() &&
		(r.trouble == nil || r.trouble.Until <= j.began)
}

// abandon ends a job that was not sent, or whose send was cut short, and charges it nothing.
func (s *sender) abandon(j *job) {
	if j.careful && s.storeAndWait(j, result{action: outbox.Annotate, note: j.progress.Encode()}) != nil {
		work.Sleep(s.ctx, firstPause)
	}
	s.giveBack(j)
}

func (s *sender) send(j *job, route *Route, content *record.Content, alone bool) {
	if !s.prepare(j, route.Guard, j.careful || alone) {
		s.abandon(j)
		return
	}
	ctx, span := tracing.Start(s.ctx, s.e.Tracer, "parsec.deliver", s.name, content.ID, content.Traceparent)
	made, err := retrier.Attempt{At: time.Now(), Error: errGoexit.Error()}, errGoexit
	defer func() { tracing.End(span, s.conclude(j, route, content, made, err)) }() // also after runtime.Goexit
	made, err = route.Guard.sendEnqueued(ctx, &content.Message)
}

// conclude acts on the result of an attempt, and returns how its span ends.
func (s *sender) conclude(j *job, route *Route, content *record.Content, made retrier.Attempt, err error) attempt.Reason {
	p, now := &j.progress, s.e.Now()
	p.Deaths = 0
	if err != nil && s.ctx.Err() != nil {
		s.abandon(j) // a clean stop charges no attempt
		return attempt.Interrupted
	}
	p.History = record.AddAttempt(p.History, made)
	if err == nil {
		j.receipt = &outbox.Receipt{
			Sink: s.name, MessageID: content.ID, Tenant: j.Tenant, AcceptedAt: j.Accepted.Time(), At: now.Time(),
			Attempts: p.Attempts + 1, History: p.History,
		}
		if !content.Accepted.IsZero() {
			j.receipt.AcceptedAt = content.Accepted
		}
		route.Guard.counters.delay.add(now.Sub(max(j.Accepted, sendTime(content, p))))
		s.e.announce(j.receipt)
		s.report(j, nil, attempt.Verdict{}, &result{action: outbox.Remove})
		return ""
	}

	verdict := s.judge(j, route, err, now)
	p.advance()
	p.LastError, p.Reason = made.Error, verdict.Reason
	switch {
	case verdict.Throttled && verdict.Free:
		p.Throttled++
	case !verdict.Free:
		p.Attempts++
		p.advance()
	}
	if verdict.Reason != "" {
		s.report(j, err, verdict, nil)
		s.park(j, route)
		return verdict.Reason
	}
	s.report(j, err, verdict, &result{action: outbox.Postpone, due: now.Add(verdict.Wait), note: p.Encode()})
	return "retrying"
}

// sendTime returns when a message with no key was first due. A delay runs from then.
func sendTime(content *record.Content, p *Progress) outbox.Time {
	if content.OrderKey != "" {
		return 0
	}
	return p.Since
}

func (s *sender) judge(j *job, route *Route, err error, now outbox.Time) attempt.Verdict {
	p, policy := &j.progress, route.Policy
	if j.probe {
		policy.MaxAttempts = attempt.NoCap
	}
	age := now.Sub(max(p.Since, s.e.resumedAt(s.name, j.Tenant)))
	verdict := policy.Judge(route.Rules, attempt.Failure{Err: err, Charged: p.Attempts, Uncharged: p.Throttled, Age: age})
	if j.probe && !verdict.Throttled && verdict.Reason != attempt.Terminal && verdict.Reason != attempt.Panic {
		verdict.Free, verdict.Wait = true, 0 // it is as due as it was, and now has been tried
	}
	return verdict
}

// report tells the sender how an attempt went and, unless change is nil, hands the job over to be stored.
func (s *sender) report(j *job, err error, verdict attempt.Verdict, change *result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.e.Now()
	s.observe(j, err, verdict, now)
	j.probe = false
	if change != nil {
		if verdict.Pause > 0 && s.hasOthers(j.tenant, now) {
			// Make it due some time after the pause, so that the tenant's other messages
			// get a turn before it can cause another.
			change.due = max(change.due, now.Add(verdict.Pause+s.route.Policy.Backoff(j.progress.Throttled)))
		}
		s.queueResult(j, *change)
	}
	if err != nil {
		s.review(j.tenant, now)
		s.dispatch(now)
	}
}

// announce calls the OnDeliver hook. The message is delivered, so a panic there must not look like a failure.
func (e *Engine) announce(receipt *outbox.Receipt) {
	if e.OnDeliver == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			e.Logger.Error("the OnDeliver hook panicked", "sink", receipt.Sink, "panic", value)
		}
	}()
	e.OnDeliver(*receipt)
}
