package dispatch

import (
	"context"
	"fmt"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
)

const (
	// maxDeaths is how many times in a row a message may kill its process.
	maxDeaths = 3
	// A spent message waits about as long as the DLQ has been refusing, within these bounds.
	minParkWait = 5 * time.Second
	maxParkWait = time.Minute
)

// deliver makes a job's next attempt and stores the result. Every wait between
// attempts is spent in the outbox, where a death costs the message nothing.
func (l *lane) deliver(ctx context.Context, job *dlq.Job, alone bool) error {
	item := &job.Item
	switch {
	case item.Damaged:
		item.Reason = retrier.Terminal
	case job.Deaths >= maxDeaths && item.Reason == "":
		for range maxDeaths {
			job.Fail(fmt.Errorf("the process died while sending this message alone, %d times in a row", maxDeaths))
		}
		item.Reason = retrier.Crashed
	}
	if item.Reason != "" {
		return l.park(ctx, job)
	}

	p, refusal := l.gate.admit(ctx, &item.Message)
	if refusal != nil {
		if refusal.Partial {
			return l.putOff(job, refusal.Wait)
		}
		return l.putOff(job, 0) // the whole lane waits
	}
	if ctx.Err() != nil || !job.Held() || alone && !l.accuse(job) {
		l.gate.cancel(p)
		return l.putOff(job, 0)
	}

	traced, end := job.Trace(ctx)
	err := l.gate.attempt(traced, p, &item.Message)
	job.Deaths = 0
	if err == nil {
		end("")
		return job.Done()
	}
	wait, reason := l.gate.retry.Next(item.Attempts+1, err)
	if ctx.Err() != nil {
		end(retrier.Interrupted)
		return job.Defer(0) // a clean stop charges no attempt
	}
	job.Fail(err)
	if item.Reason = reason; reason == "" {
		end("retrying")
		return l.putOff(job, wait)
	}
	end(reason)
	return l.park(ctx, job)
}

// accuse stores a death in advance. Surviving the send takes it back.
func (l *lane) accuse(job *dlq.Job) bool {
	job.Deaths++
	if job.Save() != nil || !job.Held() {
		job.Deaths--
		return false
	}
	return true
}

// park moves a spent message to the DLQ. Until that works it stays in the
// outbox, with its reason, so that it is not sent again.
func (l *lane) park(ctx context.Context, job *dlq.Job) error {
	wait, offer := l.turnToPark()
	if offer {
		parked, err := job.MoveTo(context.WithoutCancel(ctx), l.dlq)
		l.mu.Lock()
		if parked {
			l.refusedSince = time.Time{}
		} else if l.refusedSince.IsZero() {
			l.refusedSince, l.offerAt = time.Now(), time.Now().Add(wait)
			l.logger.Error("the DLQ cannot take spent messages; they stay in the outbox", "error", err)
		}
		l.mu.Unlock()
		if parked {
			return err
		}
	}
	return l.putOff(job, wait)
}

// turnToPark lets only one message at a time try a DLQ that is refusing, or
// they would fill the lane's slots while they wait for it.
func (l *lane) turnToPark() (wait time.Duration, offer bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusedSince.IsZero() {
		return minParkWait, true
	}
	wait = min(max(time.Since(l.refusedSince), minParkWait), maxParkWait)
	if offer = time.Until(l.offerAt) <= 0; offer {
		l.offerAt = time.Now().Add(wait)
	}
	return wait, offer
}
