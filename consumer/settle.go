package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
)

// parkLimit bounds one try at parking a batch, so that a stalled store shows as a fault.
const parkLimit = 30 * time.Second

// settler writes the outcome of messages. With an error it returns those still to be written.
type settler func(context.Context, []*delivery) (left []*delivery, err error)

// drain settles a queue's messages until the queue is closed. There is no timer:
// whatever queued during one write goes into the next. A failed write is tried
// again, until closing.
func (r *runner) drain(ctx context.Context, closing work.Signal, queue <-chan *delivery, activity string, settle settler) {
	for first := range queue {
		batch := append(make([]*delivery, 0, 1+min(len(queue), maxParallel-1)), first)
		for len(batch) < cap(batch) {
			batch = append(batch, <-queue)
		}
		for failures := 1; ; failures++ {
			var err error
			batch, err = settle(ctx, batch)
			r.report(activity, err)
			if err == nil {
				break
			}
			select {
			case <-closing:
				return
			default:
				closing.Sleep(ctx, faultBackoff(failures))
			}
		}
	}
}

func (r *runner) acknowledge(ctx context.Context, ds []*delivery) ([]*delivery, error) {
	if err := r.transport.ack(ctx, ds); err != nil {
		return ds, err
	}
	r.forget(ds...)
	return nil, nil
}

func (r *runner) writeRetries(ctx context.Context, ds []*delivery) ([]*delivery, error) {
	if err := r.transport.retry(ctx, ds); err != nil {
		return ds, err
	}
	for _, d := range ds {
		if d.putOff {
			r.state.putOff.Add(1)
		} else {
			r.state.retried.Add(1)
		}
	}
	r.forget(ds...)
	r.arrived.Send() // the next retry may now be due sooner
	return nil, nil
}

func (r *runner) writeDeadLetters(ctx context.Context, ds []*delivery) ([]*delivery, error) {
	ds = slices.DeleteFunc(ds, func(d *delivery) bool {
		// After a write whose reply was lost, a message looks taken because it is settled.
		taken := d.taken.Load() && d.letter == nil
		if taken {
			r.forget(d)
		}
		return taken
	})
	if r.queue != nil {
		return r.park(ctx, ds)
	}
	return r.writeToKey(ctx, r.deadLetters(), ds)
}

func (s *Subscription) deadLetters() Source { return Source{form: s.source.form, key: s.deadLetter} }

// oversized is the key that keeps the messages which the DLQ refuses.
func (s *Subscription) oversized() Source {
	if s.source.form == streamForm {
		return Source{form: streamForm, key: s.source.own(oversizedKey)}
	}
	return List(s.source.own(oversizedKey))
}

// writeToKey writes dead letters to a key or channel, and only then acknowledges them.
func (r *runner) writeToKey(ctx context.Context, to Source, ds []*delivery) ([]*delivery, error) {
	if len(ds) == 0 {
		return nil, nil
	}
	source := r.source.String()
	for _, d := range ds {
		if r.raw {
			d.letter = d.raw(to.form)
			continue
		}
		d.letter = to.form.pack(d.with(countField, strconv.Itoa(d.Attempt), headerPrefix+SourceHeader, source,
			headerPrefix+ReasonHeader, string(d.reason), headerPrefix+ErrorHeader, d.failure))
	}
	if shareSlot(r.consumer.client, r.source.key, to.key) {
		if err := r.transport.move(ctx, to, ds); err != nil {
			return ds, err
		}
		r.noteDeadLetters(to, ds)
		r.forget(ds...)
		return nil, nil
	}
	if err := r.writeLetters(ctx, to, ds); err != nil {
		return ds, err
	}
	r.noteDeadLetters(to, ds)
	for _, d := range ds {
		r.acks <- d
	}
	return nil, nil
}

// noteDeadLetters counts dead letters that are written. It logs twenty at once
// and then one a second, so that an outage cannot flood the log.
func (r *runner) noteDeadLetters(to Source, ds []*delivery) {
	r.state.deadLettered.Add(int64(len(ds)))
	for i, d := range ds {
		if !r.deadLetterLog.Allow() {
			r.unlogged += len(ds) - i
			return
		}
		attrs := []any{"dead_letter", to.key, "message_id", oneLine(d.id), "attempts", d.Attempt, "reason", d.reason, "error", d.failure}
		if r.unlogged > 0 {
			attrs, r.unlogged = append(attrs, "others_not_logged", r.unlogged), 0
		}
		r.log.Warn("dead-lettered", attrs...)
	}
}

// writeLetters writes each message's letter and leaves the message as it is.
func (r *runner) writeLetters(ctx context.Context, to Source, ds []*delivery) error {
	letters := make([]fields, len(ds))
	for i, d := range ds {
		letters[i] = d.letter
	}
	// Another try at the same letters keeps its sequence number. Otherwise a replica that
	// stays away would have them written again on every try.
	if to.form != channelForm && slices.ContainsFunc(ds, func(d *delivery) bool { return !d.writeTried }) {
		r.writer.sequence++
		for _, d := range ds {
			d.writeTried = true
		}
	}
	unreceived, err := r.consumer.publisher.write(ctx, &r.writer, to, "", letters)
	if unreceived > 0 {
		r.state.unreceived.Add(unreceived)
		r.log.Warn("nobody received a PUBLISH", "channel", to.key, "count", unreceived)
	}
	return err
}

// park stores messages in the DLQ, all at once so that the queue can commit them together.
func (r *runner) park(ctx context.Context, ds []*delivery) (left []*delivery, err error) {
	ctx, cancel := context.WithTimeout(ctx, parkLimit)
	defer cancel()
	errs := make([]error, len(ds))
	var parking sync.WaitGroup
	for i, d := range ds {
		parking.Go(func() { errs[i] = r.tryToPark(ctx, d) })
	}
	parking.Wait()
	var refused []*delivery
	for i, d := range ds {
		switch {
		case errs[i] == nil:
			r.state.deadLettered.Add(1)
			r.acks <- d
		case errors.Is(errs[i], dlq.ErrInvalidArgument):
			text := oneLine("the DLQ refused a message, which goes to " + r.oversized().String() + " instead: " + errs[i].Error())
			r.state.noteError(text)
			r.log.Warn(text, "message_id", oneLine(d.id))
			refused = append(refused, d)
		default:
			left, err = append(left, d), errs[i]
		}
	}
	refused, keyErr := r.writeToKey(ctx, r.oversized(), refused)
	return append(left, refused...), cmp.Or(err, keyErr)
}

// tryToPark stores a message once, however many tries that takes.
func (r *runner) tryToPark(ctx context.Context, d *delivery) (err error) {
	if d.parking == nil {
		d.parking, err = r.queue.NewParking(ctx, r.sinkName, withoutBookkeeping(d.message()), dlq.Failure{
			Reason: d.reason, Attempts: d.Attempt, Error: d.failure,
			History: []retrier.Attempt{{At: time.Now(), Error: d.failure}},
		})
		if err != nil {
			return err
		}
	}
	_, err = d.parking.Try(ctx)
	return err
}
