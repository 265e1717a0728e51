package dlq

import (
	"net/url"
	"strconv"

	"github.com/parsec/parsec/internal/errcode"
)

// DefaultCapacity bounds each sink's queue in the stores that live in memory.
const DefaultCapacity = 1_000_000

// Retention bounds each sink's queue in a store. At most one field is set;
// with neither, there is no bound.
type Retention struct {
	// Capacity is the count at which a queue refuses further records.
	Capacity int64
	// MaxLen is the count above which a queue trims its oldest records. It may
	// keep up to 200 more, never fewer.
	MaxLen int64
}

// RetentionFromURL takes the options capacity and max_len out of a store URL's query.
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
	return r, r.Validate()
}

// Validate refuses a negative bound, and both bounds at once.
func (r Retention) Validate() error {
	switch {
	case r.Capacity < 0 || r.MaxLen < 0:
		return errcode.ConfigInvalid.Errorf("capacity is %d and max_len is %d; neither may be negative", r.Capacity, r.MaxLen)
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
