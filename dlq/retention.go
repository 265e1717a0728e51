package dlq

import (
	"net/url"
	"strconv"
	"time"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/when"
)

// DefaultCapacity bounds each sink's queue in the stores that live in memory.
const DefaultCapacity = 1_000_000

// Retention bounds each sink's queue in a store. A zero field is no bound, and
// at most one of Capacity and MaxLen is set.
type Retention struct {
	// Capacity is the count at which a queue refuses further records.
	Capacity int64
	// MaxLen is the count above which a queue trims its oldest records. It may
	// keep up to 200 more, never fewer.
	MaxLen int64
	// MaxAge is how long after its At a record is deleted. A store only reports it
	// in Stats, and a Queue does the deleting.
	MaxAge time.Duration
}

// RetentionFromURL takes the options capacity, max_len and max_age out of a store URL's query.
func RetentionFromURL(query url.Values) (Retention, error) {
	var r Retention
	for name, field := range map[string]*int64{"capacity": &r.Capacity, "max_len": &r.MaxLen} {
		if !query.Has(name) {
			continue
		}
		n, err := strconv.ParseInt(query.Get(name), 10, 64)
		if err != nil || n < 1 || len(query[name]) > 1 {
			return r, errcode.ConfigInvalid.Errorf("store option %s must be given once, as a whole number above zero", name)
		}
		*field = n
		query.Del(name)
	}
	if query.Has("max_age") {
		var err error
		if r.MaxAge, err = when.Delay(query.Get("max_age")); err != nil || r.MaxAge <= 0 || len(query["max_age"]) > 1 {
			return r, errcode.ConfigInvalid.Errorf("store option max_age must be given once, as an age above zero such as 30d or 12h")
		}
		query.Del("max_age")
	}
	return r, r.Validate()
}

// Validate refuses a negative bound, and Capacity beside MaxLen.
func (r Retention) Validate() error {
	switch {
	case r.Capacity < 0 || r.MaxLen < 0:
		return errcode.ConfigInvalid.Errorf("capacity is %d and max_len is %d; neither may be negative", r.Capacity, r.MaxLen)
	case r.MaxAge < 0:
		return errcode.ConfigInvalid.Errorf("max_age is %s; it must be above zero", r.MaxAge)
	case r.Capacity > 0 && r.MaxLen > 0:
		return errcode.ConfigInvalid.Errorf("capacity refuses new items and max_len trims old ones; set only one")
	}
	return nil
}

// Room returns how many of n new records fit in a queue that holds count.
func (r Retention) Room(count int64, n int) int {
	if r.Capacity == 0 {
		return n
	}
	return int(max(0, min(int64(n), r.Capacity-count)))
}

// Full is the error with which a store refuses a record at Capacity.
func (r Retention) Full(sink string) error {
	return errcode.Overflow.Errorf("the queue of sink %q is at its capacity of %d items; replay or discard some, or raise capacity", sink, r.Capacity)
}
