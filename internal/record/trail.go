package record

import (
	"context"
	"slices"
	"time"

	"github.com/parsec/parsec/retrier"
)

// Trail gathers the attempts on a message that is sent outside the outbox, for
// its dead letter or its receipt. The sinks of a Parsec add to the one in their context.
type Trail struct {
	// Accepted is when the message was first handed over, if that is known.
	Accepted time.Time
	// Attempts counts those made so far, by any route, and History has the first
	// and the newest of them, without the message's credentials.
	Attempts int
	History  []retrier.Attempt
}

type trailKey struct{}

// WithTrail returns a context for the attempts on one message.
func WithTrail(ctx context.Context, t *Trail) context.Context {
	return context.WithValue(ctx, trailKey{}, t)
}

// TrailOf returns the context's Trail, or nil.
func TrailOf(ctx context.Context) *Trail {
	t, _ := ctx.Value(trailKey{}).(*Trail)
	return t
}

// AddAttempt appends to a history, which keeps its first attempt and the newest.
func AddAttempt(history []retrier.Attempt, a retrier.Attempt) []retrier.Attempt {
	if extra := len(history) + 1 - retrier.MaxHistory; extra > 0 {
		history = slices.Delete(history, 1, 1+extra)
	}
	return append(history, a)
}
