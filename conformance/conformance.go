// Package conformance checks a [dlq.Store] or an outbox.Store against its
// contract. For an outbox, see [RunOutbox].
//
// One call of [Run] from a test applies every case, first to the store alone
// and then through a [dlq.Queue]. No case is optional. A failure prints the
// rule that was broken and what the store did instead.
//
// Some of the contract cannot be seen through the interface in a short test,
// and is left to a store's own tests: what survives a crash, a clock that steps
// back, storage that is full, stalled or garbled, how long a [dlq.Key] is
// remembered, and what calls cost.
package conformance

import (
	"context"
	"slices"
	"testing"

	"github.com/parsec/parsec/dlq"
)

// Harness tells the suite how to make the stores under test.
type Harness struct {
	// New makes empty storage that shares no records with any other, and
	// removes it with t.Cleanup. Stores opened on it have the given retention,
	// where zero is no bound. Each case calls New at least once.
	New func(t testing.TB, retention dlq.Retention) Storage
}

// Storage is one place that holds records, such as a file or a schema. The
// suite closes every store that it gets from one.
type Storage struct {
	// Open opens a store. After that store is closed, Open may be called
	// again, and must give a working store with the same records.
	Open func(context.Context) (dlq.Store, error)

	// Join gives the store that a second user of the storage would get while
	// first is open. If it is nil, Open is called. Storage that admits one
	// opener at a time returns first itself.
	Join func(ctx context.Context, first dlq.Store) (dlq.Store, error)
}

// Second returns another handle on the storage while first is open.
func (s Storage) Second(ctx context.Context, first dlq.Store) (dlq.Store, error) {
	if s.Join != nil {
		return s.Join(ctx, first)
	}
	return s.Open(ctx)
}

// Run checks the harness's stores against the whole contract. Each case is a
// subtest with storage of its own, so "go test -run" can pick one or a topic.
func Run(t *testing.T, h Harness) {
	t.Helper()
	for _, c := range allCases() {
		t.Run(c.name, func(t *testing.T) {
			if err := c.check(t, h); err != nil {
				t.Errorf("\nrule:  %s\nfound: %v", c.rule, err)
			}
		})
	}
}

// testCase checks one rule.
type testCase struct {
	name      string
	rule      string
	retention dlq.Retention
	run       func(*fixture)
}

func allCases() []testCase {
	return slices.Concat(
		addCases(), keyCases(), scanCases(), lineageCases(), leaseCases(),
		retentionCases(), statCases(), lifecycleCases(), raceCases(), queueCases(), replayCases(),
	)
}
