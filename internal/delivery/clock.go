package delivery

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/parsec/parsec/outbox"
)

// never is later than any time.
const never outbox.Time = math.MaxInt64

// clock follows the store's clock, so that processes need not agree on the time.
type clock struct {
	start  time.Time
	offset atomic.Int64
}

// tolerableSkew is the error that is left uncorrected, so that the time does not jump with each reading.
const tolerableSkew = 50 * time.Millisecond

func (c *clock) now() outbox.Time { return c.at(time.Now()) }

func (c *clock) at(t time.Time) outbox.Time {
	return outbox.TimeOf(c.start).Add(t.Sub(c.start) + time.Duration(c.offset.Load()))
}

// follow takes a reading of the store's clock that was made between two times.
// It returns how far that has set this one back.
func (c *clock) follow(reading, asked, answered time.Time) time.Duration {
	at := outbox.TimeOf(reading)
	if ahead := at.Sub(c.at(answered)); ahead > tolerableSkew {
		c.offset.Add(int64(ahead))
	} else if behind := c.at(asked).Sub(at); behind > tolerableSkew {
		c.offset.Add(-int64(behind))
		return behind
	}
	return 0
}
