package attempt

import (
	"context"
	"sync/atomic"
	"time"
)

type (
	putOffKey  struct{}
	waitingKey struct{}
)

// WithPutOff marks a caller that would rather come back later than wait. A sink
// of a Parsec then returns a *Refusal at once for a pause or an open breaker.
func WithPutOff(ctx context.Context) context.Context {
	return context.WithValue(ctx, putOffKey{}, true)
}

// PutsOff reports whether ctx came from WithPutOff.
func PutsOff(ctx context.Context) bool { return ctx.Value(putOffKey{}) != nil }

// WithWaitLimit returns a context for the attempts on one message, whose waits
// between attempts and for pauses may add up to limit.
func WithWaitLimit(ctx context.Context, limit time.Duration) context.Context {
	left := &atomic.Int64{}
	left.Store(int64(limit))
	return context.WithValue(ctx, waitingKey{}, left)
}

// SpendWait takes d from the context's limit on waits, if it has one, and
// reports false if there is not that much left.
func SpendWait(ctx context.Context, d time.Duration) bool {
	left, limited := ctx.Value(waitingKey{}).(*atomic.Int64)
	return !limited || left.Add(-int64(d)) >= 0
}
