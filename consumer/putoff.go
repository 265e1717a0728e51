package consumer

import (
	"hash/crc32"
	"sync"
	"time"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/tenant"
)

const (
	// A closed sink is asked again at least this often, since an operator may resume it at any time.
	minClosedWait, maxClosedWait = 10 * time.Millisecond, time.Second
	// Messages that are put off come back at one for each returnSpacing at most.
	// Each bytesPerSpacing of a message counts as one more.
	returnSpacing   = 500 * time.Microsecond
	bytesPerSpacing = 4 << 10
	// returnStep is what their due times are rounded up to, so that they come back in batches.
	returnStep = 250 * time.Millisecond
	// tenantBuckets bounds the memory kept for tenants. Those that share a bucket share its rate.
	tenantBuckets = 1024
)

// putOff decides where a message waits that a relay's sink refused to attempt.
func (r *runner) putOff(d *delivery, refusal *attempt.Refusal) verdict {
	r.state.noteError(errorText(refusal, d.metadata()))
	// One that runs alone must not wait in hand: any crash would be blamed on it.
	if !refusal.Partial && !d.alone {
		d.delay = min(max(refusal.Wait, minClosedWait), maxClosedWait)
		return sinkClosed
	}
	return r.putOffFor(d, refusal.Wait)
}

// putOffFor has a message wait in Redis for at least wait, with no delivery counted.
func (r *runner) putOffFor(d *delivery, wait time.Duration) verdict {
	m := d.metadata()
	d.putOff, d.delay = true, max(wait, r.spacer.next(tenant.Of(&m, true), d.size, time.Since(r.began)))
	return retry
}

// spacer spreads out the returns of messages that are put off. A sink that
// cannot tell when a pause will end asks for short waits, and a large backlog
// would otherwise be read and put off again without rest. Tenants share the
// rate equally, so that one's backlog does not delay another's few messages.
type spacer struct {
	mu sync.Mutex
	// last is each bucket's latest return. Times are counted from the start of the run.
	last [tenantBuckets]time.Duration
}

// next returns the least time that a tenant's message of this size must wait.
func (s *spacer) next(tenantName string, size int, now time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	bucket, sharing := int(crc32.ChecksumIEEE([]byte(tenantName))%tenantBuckets), 1
	for other, last := range &s.last {
		if last > now && other != bucket {
			sharing++
		}
	}
	s.last[bucket] = max(s.last[bucket], now) + time.Duration(sharing)*time.Duration(1+size/bytesPerSpacing)*returnSpacing
	return s.last[bucket].Truncate(returnStep) + returnStep - now
}
