package dispatch

import (
	"context"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
)

const (
	// A spent message waits about as long as the DLQ has been refusing, within these bounds.
	minParkWait = 5 * time.Second
	maxParkWait = time.Minute
)

// park moves a spent message to the DLQ. Until that works it stays in the
// outbox, with its reason, so that it is not sent again. If the job is left
// Unconfirmed, confirm must follow.
func (l *lane) park(ctx context.Context, job *dlq.Job) error {
	wait, offer := l.turnToPark()
	if !offer || !job.Held() {
		return l.putOff(job, wait)
	}
	switch parked, err := l.move(ctx, job); {
	case parked:
		return l.insist(ctx, job, err)
	case job.Unconfirmed():
		l.unconfirmed.Add(1)
		return job.Save()
	}
	return l.putOff(job, wait)
}

// confirm keeps a job leased until the DLQ says whether it took it.
func (l *lane) confirm(ctx context.Context, job *dlq.Job) error {
	defer l.unconfirmed.Add(-1)
	for job.Unconfirmed() && !job.Lost() && work.Sleep(ctx, storePause) {
		if !job.Held() {
			continue
		}
		if parked, err := l.move(ctx, job); parked {
			return l.insist(ctx, job, err)
		}
	}
	return l.putOff(job, minParkWait)
}

// move offers a job to the DLQ, and notes whether the DLQ is taking any.
func (l *lane) move(ctx context.Context, job *dlq.Job) (parked bool, err error) {
	parked, err = job.MoveTo(context.WithoutCancel(ctx), l.dlq)
	l.mu.Lock()
	defer l.mu.Unlock()
	if parked {
		l.refusedSince = time.Time{}
	} else if l.refusedSince.IsZero() {
		l.refusedSince, l.offerAt = time.Now(), time.Now().Add(minParkWait)
		l.logger.Error("the DLQ cannot take spent messages; they stay in the outbox", "error", err)
	}
	return parked, err
}

// turnToPark lets only one message at a time try a DLQ that is refusing, or
// they would fill the lane's slots while they wait for it. Jobs that await
// confirmation are trying already.
func (l *lane) turnToPark() (wait time.Duration, offer bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusedSince.IsZero() {
		return minParkWait, true
	}
	wait = min(max(time.Since(l.refusedSince), minParkWait), maxParkWait)
	if offer = time.Until(l.offerAt) <= 0 && l.unconfirmed.Load() == 0; offer {
		l.offerAt = time.Now().Add(wait)
	}
	return wait, offer
}
