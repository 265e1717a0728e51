package consumer

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/dlq"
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
	// watch rings the bell when take may have something, until its context ends.
	watch(context.Context)
	// take reads up to n messages without blocking. After an error, messages
	// that the caller never saw may be held in its name, until release.
	take(ctx context.Context, n int) (haul, error)
	// abandoned reports whether a dead worker holds a message. With claim it
	// also takes that one, and marks it in Redis as about to be run alone.
	abandoned(ctx context.Context, claim bool) (haul, error)
	// renew keeps messages from being recovered, and flags those that already were.
	renew(context.Context, []*delivery) error
	ack(context.Context, []*delivery) error
	// retry has each message delivered again after its delay.
	retry(context.Context, []*delivery) error
	// bury writes each message's letter to a place of the source's form, and acknowledges it.
	bury(ctx context.Context, to Source, ds []*delivery) error
	// release gives back, uncharged, what this worker holds apart from keep.
	// Those of unfinished are among them.
	release(ctx context.Context, keep, unfinished []*delivery) error
}

// haul is the result of a read.
type haul struct {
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
	// crashed means that it was being run alone when a worker died.
	crashed bool
	started bool
	// taken means that another worker has it now.
	taken atomic.Bool
	// settled is closed when a recovered message leaves this worker's hands.
	settled chan struct{}

	// The rest is set when a delivery fails.
	delay   time.Duration
	reason  retrier.Reason
	failure string
	letter  fields // packed
	// offered means that a write of the letter has been tried.
	offered bool
	parking *dlq.Parking
}

// newDelivery opens a message that Redis has handed out count times.
func newDelivery(source Source, ref string, e envelope, count int) *delivery {
	d := &delivery{envelope: e, ref: ref, count: count, size: e.footprint()}
	d.id, _ = e.own.get(idField)
	reader, before := e.address(source.key)
	d.reader, d.Source, d.Attempt = reader, source, before+min(count, 1<<maxCountBits-1)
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
	return d.Source.form.pack(d.with(countField, strconv.Itoa(d.Attempt), keyField, d.Source.key, readerField, reader))
}

// alternator is true on every other read, so that neither retries nor new messages starve.
type alternator bool

func (a *alternator) next() bool {
	*a = !*a
	return bool(*a)
}

// bell wakes one waiter, and remembers one ring.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// sleep waits for d or for wake, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// faultBackoff is the pause after this many failures in a row of Redis or the DLQ.
func faultBackoff(failures int) time.Duration {
	return retrier.Config{BaseBackoff: 50 * time.Millisecond, MaxBackoff: 2 * time.Second}.Backoff(failures)
}
