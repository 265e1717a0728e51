package consumer

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A command that carries a very large message can outlast the client's timeout
// on every try. Such commands get extra time, or the message would stop its
// subscription for good.
const (
	largeWrite   = 8 << 20
	timePerMiB   = 250 * time.Millisecond
	maxExtraTime = 4 * time.Minute
	// A read that fails sooner than this did not fail for lack of time.
	quickFailure = 100 * time.Millisecond
)

// timeToWrite is the extra time for a write of this many bytes.
func timeToWrite(bytes int) time.Duration {
	if bytes < largeWrite {
		return 0
	}
	return time.Duration(bytes>>20) * timePerMiB
}

// timeToReread is the extra time for a read whose last try failed after took.
func timeToReread(took time.Duration) time.Duration {
	if took < quickFailure {
		return 0
	}
	return 2 * took
}

// allowing returns a client for key whose timeouts are longer by extra. It
// shares client's connections and must not be closed.
func allowing(ctx context.Context, client redis.UniversalClient, key string, extra time.Duration) redis.UniversalClient {
	if extra == 0 {
		return client
	}
	master, err := masterOf(ctx, client, key)
	if err != nil || master.Options().ReadTimeout <= 0 {
		return client
	}
	return master.WithTimeout(max(master.Options().ReadTimeout, master.Options().WriteTimeout) + min(extra, maxExtraTime))
}
