package consumer

import (
	"strconv"
	"testing"
	"time"
)

func TestMessagesThatArePutOffReturnAtABoundedRate(t *testing.T) {
	const waiting = 20_000
	for _, tenants := range []int{1, 100, waiting} {
		var s spacer
		perSecond := map[time.Duration]int{}
		for i := range waiting {
			perSecond[s.next(strconv.Itoa(i%tenants), 100, 0).Truncate(time.Second)]++
		}
		for second, n := range perSecond {
			if n > 4000 {
				t.Errorf("with %d tenants, %d return in the second after %s", tenants, n, second)
			}
		}
		if wait := s.next("another", 100, 0); tenants < tenantBuckets && wait > returnStep {
			t.Errorf("behind %d tenants, another's message waits %s", tenants, wait)
		}
	}
}
