package consumer

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/retrier"
)

// transport is one form of source, for one run of one subscription. It moves
// messages and knows none of the rules. Every method is safe to repeat after an
// error. One goroutine calls take, abandoned and release; the other methods are
// called beside it.
type transport interface {
	// open prepares the source, and close undoes what needs undoing.
	open(context.Context) error
	close()
	// watch signals arrived when take may have something, until its context ends.
	watch(context.Context)
	// take reads up to n messages without blocking. After an error, messages
	// that the caller never saw may be held in its name, until release.
	take(ctx context.Context, n int) (readResult, error)
	// abandoned reports whether a dead worker holds a message. With claim it
	// also takes that one, and marks it in Redis as about to be run alone.
	abandoned(ctx context.Context, claim bool) (readResult, error)
	// renew keeps messages from being recovered, and flags those that already were.
	renew(context.Context, []*delivery) error
	ack(context.Context, []*delivery) error
	// retry has each message delivered again after its delay. One that was put
	// off returns with the same Attempt.
	retry(context.Context, []*delivery) error
	// move writes each message's letter to a place of the source's form, and acknowledges it.
	move(ctx context.Context, to Source, ds []*delivery) error
	// release gives back, uncharged, what this worker holds apart from keep.
	// Those of unfinished are among them.
	release(ctx context.Context, keep, unfinished []*delivery) error
}

// readResult is the result of a read.
type readResult struct {
	deliveries []*delivery
	// more means that another read would find something now.
	more bool
	// due is how long until the next retry, or negative if none waits.
	due time.Duration
}

// delivery is a message in this worker's hands.
type delivery struct {
	Delivery
	envelope
	// ref is how the transport finds the message in Redis.
	ref string
	// count is how often Redis has handed out this entry or value.
	count int
	size  int
	// reader is the group or subscription that a copy is for.
	reader string
	// deaths counts the workers in a row that died holding it, up to two, and
	// alone means that no other handler may run beside it.
	deaths  int
	alone   bool
	started bool
	// added is when the source got the message, and firstFailed when a delivery
	// of it first failed. Either is zero if it is not known.
	added, firstFailed time.Time
	// taken means that another worker has it now.
	taken atomic.Bool
	// settled is closed when a recovered message leaves this worker's hands.
	settled work.Signal
	// endpoint is the queue that it is sent from, in a relay that has them.
	endpoint *endpointQueue

	// The rest is set when a delivery fails.
	delay time.Duration
	// putOff means that the sink made no attempt, so this delivery does not count.
	putOff  bool
	reason  retrier.Reason
	failure string
	letter  fields // packed
	// writeTried means that a write of the letter has been tried.
	writeTried bool
	parking    *dlq.Parking
}

// newDelivery opens a message that Redis has handed out count times.
func newDelivery(source Source, ref string, e envelope, count int) *delivery {
	d := &delivery{envelope: e, ref: ref, count: count, size: e.footprint()}
	d.id, _ = e.own.get(idField)
	c := e.copyInfo(source.key)
	d.reader, d.added, d.firstFailed = c.reader, c.added, c.firstFailed
	d.Source, d.Attempt = source, c.count+min(count, 1<<maxCountBits-1)
	return d
}

func sizeOf(ds []*delivery) (bytes int) {
	for _, d := range ds {
		bytes += d.size
	}
	return bytes
}

// copyFor returns the packed copy in which a retry travels.
func (d *delivery) copyFor(reader string) fields {
	set := fields{countField, strconv.Itoa(d.charged(d.Attempt)), keyField, d.Source.key, readerField, reader}
	if !d.added.IsZero() {
		set = append(set, addedField, formatTime(d.added))
	}
	if !d.firstFailed.IsZero() {
		set = append(set, firstFailedField, formatTime(d.firstFailed))
	}
	return d.Source.form.pack(d.with(set...))
}

// charged returns a count of deliveries that includes this one, less one if it was put off.
func (d *delivery) charged(count int) int {
	if d.putOff {
		return count - 1
	}
	return count
}

// alternator is true on every other read, so that neither retries nor new messages starve.
type alternator bool

func (a *alternator) next() bool {
	*a = !*a
	return bool(*a)
}

// faultBackoff is the pause after this many failures in a row of Redis or the DLQ.
func faultBackoff(failures int) time.Duration {
	return retrier.Config{BaseBackoff: 50 * time.Millisecond, MaxBackoff: 2 * time.Second}.Backoff(failures)
}
