package dlq

import (
	"context"
	"errors"
	"time"

	"github.com/parsec/parsec/internal/batch"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/retrier"
)

// Worker consumes one sink's items from a Queue that serves as an outbox.
// Workers in any number of processes may share the storage. Parsec.Enqueue is
// built on it; most programs need nothing else.
type Worker struct {
	holder  *holder
	endings *batch.Group[pendingEnding]
}

type pendingEnding struct {
	ending
	err error
}

// Worker returns a Worker for a sink whose name is valid. It must be closed.
func (q *Queue) Worker(sinkName string) *Worker {
	w := &Worker{holder: q.newHolder(sinkName)}
	w.endings = batch.New(MaxBatch, batchBytes, func(_ context.Context, pending []*pendingEnding) {
		endings := make([]ending, len(pending))
		for i, p := range pending {
			endings[i] = p.ending
		}
		err := w.holder.end(endings...)
		for _, p := range pending {
			p.err = err
		}
	})
	return w
}

// Take leases up to n items that are free and due, without waiting for any.
// Each stays leased until it is ended by Done, Defer or MoveTo, or by Close.
func (w *Worker) Take(n int) ([]*Job, error) {
	leases, err := w.holder.take(LeaseRequest{Next: min(n, MaxBatch)})
	jobs := make([]*Job, len(leases))
	for i, l := range leases {
		jobs[i] = &Job{Item: l.item(), Abandoned: l.Expired, Deaths: decodeNote(l.Note).deaths, worker: w, lease: l, noted: len(l.Note) > 0}
		l.Data = nil // or its whole batch would keep every body alive
	}
	return jobs, err
}

// Close releases the items that are still leased, as they were last stored.
func (w *Worker) Close() {
	w.endings.Wait()
	w.holder.close()
}

// Job is a leased item. One goroutine uses it at a time.
type Job struct {
	// Item has its credentials, and the attempts made so far. Its Reason is
	// empty until they have ended. Changes are stored by Save and Defer.
	Item Item
	// Abandoned counts the workers in a row that died or stalled holding the item.
	Abandoned int
	// Deaths is a count that the worker keeps with the item.
	Deaths int

	worker  *Worker
	lease   *lease
	parking *Parking
	noted   bool // the store may have a note that must be replaced
}

// Held reports whether the job is still this worker's.
func (j *Job) Held() bool { return j.worker.holder.holds(j.lease) }

// Lost reports whether the job is known to be this worker's no longer. While the
// store is silent, a job can be neither held nor lost.
func (j *Job) Lost() bool {
	_, lost := j.worker.holder.known(j.lease)
	return lost
}

// Trace starts a span, linked to the one that stored the item. End it with the
// reason for a failure, or "".
func (j *Job) Trace(ctx context.Context) (_ context.Context, end func(Reason)) {
	return j.worker.holder.q.startSpan(ctx, "parsec.deliver", &j.Item)
}

// Fail adds a failed attempt to the item.
func (j *Job) Fail(err error) {
	history := record.AddAttempt(j.Item.History, retrier.Attempt{At: time.Now(), Error: err.Error()})
	j.Item.setFailure(Failure{Attempts: j.Item.Attempts + 1, Error: err.Error(), History: history})
}

// Save stores the job's progress and keeps it leased.
func (j *Job) Save() error {
	j.noted = true
	return j.worker.holder.renew([]*lease{j.lease}, j.note())
}

// Defer stores the job's progress, if there is room for it, and gives the job up
// until delay has passed.
func (j *Job) Defer(delay time.Duration) error {
	err := j.end(ending{lease: j.lease, note: j.note(), delay: delay})
	if errors.Is(err, ErrOverflow) {
		return j.end(ending{lease: j.lease, delay: delay})
	}
	return err
}

// Done removes the item. If that fails the job stays leased, so that nobody
// sends it again, and Done should be called until it works.
func (j *Job) Done() error {
	return j.end(ending{lease: j.lease, remove: true, renewUntilRemoved: true})
}

// MoveTo parks the item in another queue. Only if that succeeds is the job
// ended, by Done, whose error it returns. Further calls, with the same target,
// are tries of the same Parking.
func (j *Job) MoveTo(ctx context.Context, target *Queue) (parked bool, err error) {
	if j.parking == nil {
		j.parking = &Parking{q: target, item: j.Item}
		j.parking.item.ID, j.parking.item.At = "", stamp()
	}
	if _, err := j.parking.Try(ctx); err != nil {
		return false, err
	}
	return true, j.Done()
}

// Unconfirmed reports whether a MoveTo that failed may have parked the item all
// the same. Only this Job can find out, so another worker would park it again.
func (j *Job) Unconfirmed() bool { return j.parking != nil && j.parking.unconfirmed }

func (j *Job) note() []byte {
	if j.Deaths == 0 && j.Item.Attempts == 0 && j.Item.Reason == "" && !j.noted {
		return nil
	}
	return note{deaths: j.Deaths, progress: j.Item.failure()}.encode()
}

func (j *Job) end(e ending) error {
	pending := &pendingEnding{ending: e}
	if err := j.worker.endings.Do(context.Background(), pending, len(e.note)); err != nil {
		return err
	}
	return pending.err
}
