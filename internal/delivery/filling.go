package delivery

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/work"
	"github.com/parsec/parsec/outbox"
)

// minFillLease keeps a short LeaseTTL from ending a long restore at a brief stall of the store.
const minFillLease = 5 * time.Second

// ErrFilling refuses a restore or migration while another runs.
var ErrFilling = errcode.Busy.Errorf("another restore or migration is running; wait for it to end")

var errFillLeaseLost = errcode.Unavailable.Errorf("the store did not answer for so long that another restore or migration may have begun; run this one again")

// Fill runs a restore or migration under a lease that only one process can hold,
// since two would each write every message. It waits out the lease of a process
// that was killed. If it cannot renew its own, it cancels fill.
func (e *Engine) Fill(ctx context.Context, fill func(context.Context) error) error {
	if e.Outbox == nil {
		return fill(ctx)
	}
	lease := fillLease{shared: e.shared, ttl: max(e.LeaseTTL, minFillLease)}
	if err := lease.take(ctx); err != nil {
		return err
	}
	filling, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The lease outlasts ctx, since a write that has begun is seen through.
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	var holder sync.WaitGroup
	holder.Go(func() {
		if !lease.hold(holding) {
			cancel(errFillLeaseLost)
		}
	})
	defer holder.Wait()
	defer release()
	err := fill(filling)
	if err != nil && errors.Is(context.Cause(filling), errFillLeaseLost) {
		return errFillLeaseLost
	}
	return err
}

// fillLease is an entry that has a TTL while it is held, and none once it has been given up.
type fillLease struct {
	shared *shared
	ttl    time.Duration
	// safeUntil is short of the lease's end, to leave time for the holder's last
	// writes. Before it, nobody else can have taken the lease.
	safeUntil time.Time
}

// write reports whether the entry had the version, and so was written.
func (l *fillLease) write(ctx context.Context, version int64, ttl time.Duration) (bool, error) {
	began := time.Now()
	written, err := l.shared.write(ctx, volatile(outbox.Write{Entry: outbox.Entry{Name: entryName(fillEntry), Version: version, TTL: ttl}}))
	if written != 0 {
		l.safeUntil = began.Add(ttl - ttl/4)
	}
	return written != 0, err
}

// take refuses if another holder shows any sign of life, even that of finishing:
// its messages may be sent by then, and the store look empty again.
func (l *fillLease) take(ctx context.Context) error {
	name := entryName(fillEntry)
	if err := l.shared.refresh(ctx); err != nil {
		return err
	}
	seen := l.shared.version(name)
	for !seen.lapses.IsZero() {
		if seen.lapsedBy(time.Now()) {
			seen.version = 0
			break
		}
		work.Sleep(ctx, idlePoll)
		if err := cmp.Or(ctx.Err(), l.shared.refresh(ctx)); err != nil {
			return err
		}
		if now := l.shared.version(name); now.version != 0 && now.version != seen.version {
			return ErrFilling
		}
	}
	if taken, err := l.write(ctx, seen.version, l.ttl); taken || err != nil {
		return err
	}
	return ErrFilling
}

// hold renews the lease until ctx ends, and then gives it up. It returns false as
// soon as the lease may be another's.
func (l *fillLease) hold(ctx context.Context) bool {
	for ttl := l.ttl; ttl != 0; {
		if !work.Sleep(ctx, min(l.ttl/8, time.Until(l.safeUntil))) {
			ttl = 0
		}
		if !time.Now().Before(l.safeUntil) {
			return false
		}
		limited, cancel := context.WithDeadline(context.WithoutCancel(ctx), l.safeUntil)
		_, _ = l.write(limited, outbox.AnyVersion, ttl) // a failure leaves safeUntil as it was
		cancel()
	}
	return true
}
