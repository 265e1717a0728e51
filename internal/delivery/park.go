package delivery

import (
	"errors"
	"sync"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

const (
	// A spent message waits about as long as the DLQ has been refusing, within these bounds.
	minParkWait = 5 * time.Second
	maxParkWait = time.Minute
)

// parker knows whether the DLQ is taking a sink's spent messages.
type parker struct {
	mu sync.Mutex
	// While the DLQ refuses: since when, and when to offer it the next.
	refusedSince, offerAt time.Time
	// unconfirmed counts the messages that the DLQ may or may not have taken.
	unconfirmed int
}

// turn lets only one message at a time try a DLQ that is refusing, or they would
// fill the memory while they wait for it. None tries while an
// unconfirmed message is still asking.
func (p *parker) turn() (wait time.Duration, offer bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refusedSince.IsZero() {
		return minParkWait, true
	}
	wait = min(max(time.Since(p.refusedSince), minParkWait), maxParkWait)
	if offer = time.Until(p.offerAt) <= 0 && p.unconfirmed == 0; offer {
		p.offerAt = time.Now().Add(wait)
	}
	return wait, offer
}

// answered takes the DLQ's answer, and reports whether it has just begun to refuse.
func (p *parker) answered(err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	began := err != nil && p.refusedSince.IsZero()
	if err == nil {
		p.refusedSince = time.Time{}
	} else if began {
		p.refusedSince, p.offerAt = time.Now(), time.Now().Add(minParkWait)
	}
	return began
}

func (p *parker) addUnconfirmed(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unconfirmed += n
}

// park moves a spent message to the DLQ. Until that works it stays in the
// outbox, with its reason, so that it is not sent again.
func (s *sender) park(j *job, route *Route) {
	s.mu.Lock()
	j.stage = parking
	if j.probe { // it was not sent, so another is probed
		j.probe = false
		s.endProbe(j.tenant, s.receiverOf(j.tenant))
	}
	s.mu.Unlock()

	j.progress.advance()
	note := j.progress.Encode()
	wait, offer := s.parker.turn()
	end := result{action: outbox.Postpone, note: note}
	if offer {
		// A cancel or erase waits at least so long for this job, and then clears the DLQ.
		awaitedUntil := s.e.leases.mayStartUntil.Load()
		// The write also finds out whether the message has been cancelled, or taken further by another process.
		switch err := s.storeAndWait(j, result{action: outbox.Annotate, note: note}); {
		case errors.Is(err, errGone):
			end = result{action: outbox.Remove}
		case err == nil:
			switch id, parked := s.moveToDLQ(j); {
			case !parked:
			case s.e.leases.passed(awaitedUntil) && s.withdrawn(j):
				s.takeBack(id)
				end = result{action: outbox.Remove}
			case j.OrderKey != "" && route.HoldKeys:
				end = result{action: outbox.MakeHold, note: s.e.holds.noteFor(s.e.detached, id)}
			default:
				end = result{action: outbox.Remove}
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if end.action == outbox.Postpone {
		end.due = s.e.Now().Add(wait)
	}
	s.queueResult(j, end)
}

// moveToDLQ keeps trying while the DLQ may have taken the message without saying
// so. Only this job can find that out, so any other would park it again.
func (s *sender) moveToDLQ(j *job) (id string, parked bool) {
	s.mu.Lock()
	s.leaveWindow(j) // a silent DLQ must not keep other messages from being sent
	s.review(j.tenant, s.e.Now())
	s.dispatch(s.e.Now())
	s.mu.Unlock()

	parking := s.e.dlq.ParkingOf(ItemOf(&j.Row, &j.progress), j.Seq)
	for tries := 0; ; tries++ {
		id, err := parking.Try(s.e.detached)
		if s.parker.answered(err) {
			s.logger.Error("the DLQ cannot take spent messages; they stay in the outbox", "error", err)
		}
		if err == nil || !parking.Unconfirmed() {
			return id, err == nil
		}
		if tries == 0 {
			s.parker.addUnconfirmed(1)
			defer s.parker.addUnconfirmed(-1)
		}
		if !work.Sleep(s.ctx, storePause) {
			return "", false
		}
	}
}

// withdrawn reports whether a job's message has been cancelled or erased. That its row
// is gone does not show it: another process may have parked it, or the store lost it.
func (s *sender) withdrawn(j *job) bool {
	if !errors.Is(s.storeAndWait(j, result{action: outbox.Annotate}), errGone) {
		return false
	}
	for s.e.shared.refresh(s.ctx) != nil {
		if !work.Sleep(s.ctx, storePause) {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return j.cancelled || j.erased
}

// takeBack discards the dead letter of a message that was withdrawn.
func (s *sender) takeBack(id string) {
	for {
		_, err := s.e.dlq.DiscardLineage(s.e.detached, id)
		if err == nil || errors.Is(err, dlq.ErrNotFound) {
			return
		}
		if !work.Sleep(s.ctx, storePause) {
			s.logger.Error("cannot discard a dead letter whose message was cancelled or erased", "id", id, "error", err)
			return
		}
	}
}

// ItemOf returns a row as an item with no id, credentials and all.
func ItemOf(row *outbox.Row, p *Progress) dlq.Item {
	item := dlq.Item{
		Sink: row.Sink, At: row.Accepted.Time(), AcceptedAt: row.Accepted.Time(),
		Attempts: p.Attempts, Reason: p.Reason, LastError: p.LastError, History: p.History,
	}
	var content record.Content
	if !content.Decode(row.Data, "") {
		item.Damaged, item.Raw = true, row.Data
	}
	item.Message, item.Traceparent = content.Message, content.Traceparent
	item.Tenant, item.OrderKey = row.Tenant, row.OrderKey
	if !content.Accepted.IsZero() {
		item.AcceptedAt = content.Accepted
	}
	return item
}
