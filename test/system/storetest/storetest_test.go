package storetest_test

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/test/brokenstore"
	"github.com/parsec/parsec/test/system/storetest"
)

func TestSoundStorePasses(t *testing.T) {
	storetest.Model(t, brokenstore.Fault{}.Harness())
	storetest.Linearizable(t, brokenstore.Fault{}.Harness())
}

// A store that is slow between calls' ends and effects makes them overlap in
// every way, and is still linearizable.
func TestSlowStoreIsLinearizable(t *testing.T) {
	storetest.Linearizable(t, brokenstore.Fault{
		Add: func(ctx context.Context, s dlq.Store, req dlq.AddRequest) ([]dlq.ID, error) {
			defer time.Sleep(time.Millisecond)
			return s.Add(ctx, req)
		},
		Lease: func(ctx context.Context, s dlq.Store, req dlq.LeaseRequest) ([]dlq.Grant, error) {
			time.Sleep(time.Millisecond)
			return s.Lease(ctx, req)
		},
	}.Harness())
}

func TestModelCatchesFaults(t *testing.T) {
	shrinkTime := flag.Lookup("rapid.shrinktime").Value
	before := shrinkTime.String()
	set := func(value string) {
		if err := shrinkTime.Set(value); err != nil {
			t.Fatal(err)
		}
	}
	set("1ms")
	defer set(before)

	for name, fault := range map[string]brokenstore.Fault{
		"a repeat is written again": {Add: func(ctx context.Context, s dlq.Store, req dlq.AddRequest) ([]dlq.ID, error) {
			req.Key = dlq.Key{}
			return s.Add(ctx, req)
		}},
		"a release only renews": {Settle: func(ctx context.Context, s dlq.Store, req dlq.SettleRequest) ([]dlq.ID, error) {
			changes := req.Changes
			req.Changes = nil
			for _, c := range changes {
				c.Release = false
				req.Changes = append(req.Changes, c)
			}
			return s.Settle(ctx, req)
		}},
		"only a lineage's first record is removed": {Remove: func(ctx context.Context, s dlq.Store, req dlq.RemoveRequest) error {
			return s.Remove(ctx, dlq.RemoveRequest{Sink: req.Sink, IDs: append(req.Lineages, req.IDs...)})
		}},
		"leases never run out": {Lease: func(ctx context.Context, s dlq.Store, req dlq.LeaseRequest) ([]dlq.Grant, error) {
			req.TTL = time.Hour
			return s.Lease(ctx, req)
		}},
		"one record too many is trimmed": {Retention: func(r dlq.Retention) dlq.Retention {
			r.MaxLen = max(r.MaxLen-1, 0)
			return r
		}},
	} {
		t.Run(name, func(t *testing.T) {
			wantFailure(t, storetest.Model, fault.Harness(), "the store and the model disagree")
		})
	}
}

// The store is sound for a lone caller, so only the concurrent check can tell.
func TestLinearizableCatchesABatchThatIsNotAtomic(t *testing.T) {
	wantFailure(t, storetest.Linearizable, brokenstore.LeasesOneByOne().Harness(), "not linearizable")
}

func wantFailure(t *testing.T, check func(testing.TB, conformance.Harness), h conformance.Harness, want string) {
	t.Helper()
	r := &recorder{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { check(r, h) })
	wg.Wait()
	if !strings.Contains(r.failure, want) {
		t.Fatalf("the check reported %q, want a failure with %q", r.failure, want)
	}
}

// recorder keeps a failure in place of failing the test.
type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Log(...any)                        {}
func (r *recorder) Logf(string, ...any)               {}
func (r *recorder) Failed() bool                      { return r.failure != "" }
func (r *recorder) FailNow()                          { runtime.Goexit() }
func (r *recorder) Errorf(format string, args ...any) { r.failure += fmt.Sprintf(format, args...) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	r.FailNow()
}
