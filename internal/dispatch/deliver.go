package dispatch

import (
	"context"
	"fmt"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
)

// maxDeaths is how many times in a row a message may kill its process.
const maxDeaths = 3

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
		return l.insist(ctx, job, job.Done())
	}
	verdict := l.gate.retry.Judge(attempt.Rules{}, attempt.Failure{Err: err, Charged: item.Attempts})
	wait, reason := verdict.Wait, verdict.Reason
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

// insist follows a job's Done. If that failed, it tries until the outbox takes it,
// since a message that stayed there would be sent or parked again.
func (l *lane) insist(ctx context.Context, job *dlq.Job, err error) error {
	for err != nil && work.Sleep(ctx, storePause) {
		l.complain(job, err)
		err = job.Done()
	}
	return err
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
