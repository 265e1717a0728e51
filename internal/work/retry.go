package work

import (
	"context"
	"time"

	"github.com/parsec/parsec/internal/errcode"
)

// Retry repeats a call of a store until it succeeds, is plainly refused, or ctx
// ends, so that a lost reply or a short restart of the store costs nothing.
func Retry(ctx context.Context, call func(context.Context) error) error {
	var last error
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := call(ctx)
		if code := errcode.Of(err); err == nil || code != "" && code != errcode.Unavailable {
			return err
		}
		if last == nil || ctx.Err() == nil {
			last = err // the cause says more than the deadline that followed it
		}
		if !Sleep(ctx, pause) {
			return last
		}
	}
}
