package conformance

import (
	"context"
	"slices"
	"testing"

	"github.com/parsec/parsec/outbox"
)

// OutboxHarness tells RunOutbox how to make the stores under test.
type OutboxHarness struct {
	// New makes empty storage that shares nothing with any other, and removes it
	// with t.Cleanup. Stores opened on it report the given capacity, or their own
	// default if it is zero. Each case calls New at least once.
	New func(t testing.TB, capacity int64) OutboxStorage
}

// OutboxStorage is one place that holds an outbox. The suite closes every store
// that it gets from one.
type OutboxStorage struct {
	// Open opens a store. After that store is closed, Open may be called again,
	// and must give a working store with the same content.
	Open func(context.Context) (outbox.Store, error)

	// Join gives the store that a second process would get while first is open.
	// If it is nil, Open is called. Storage that admits one opener at a time
	// returns first itself.
	Join func(ctx context.Context, first outbox.Store) (outbox.Store, error)
}

// Second returns another handle on the storage while first is open.
func (s OutboxStorage) Second(ctx context.Context, first outbox.Store) (outbox.Store, error) {
	if s.Join != nil {
		return s.Join(ctx, first)
	}
	return s.Open(ctx)
}

// RunOutbox checks the harness's stores against the contract of [outbox.Store].
// Each case is a subtest with storage of its own, so "go test -run" can pick one
// or a topic.
//
// It leaves to a store's own tests what survives a crash, storage that is full
// or damaged, whether what has run out is freed, and what calls cost.
func RunOutbox(t *testing.T, h OutboxHarness) {
	t.Helper()
	for _, c := range allOutboxCases() {
		t.Run(c.name, func(t *testing.T) {
			if err := c.check(t, h); err != nil {
				t.Errorf("\nrule:  %s\nfound: %v", c.rule, err)
			}
		})
	}
}

// outboxCase checks one rule.
type outboxCase struct {
	name     string
	rule     string
	capacity int64
	run      func(*outboxFixture)
}

func allOutboxCases() []outboxCase {
	return slices.Concat(
		outboxPutCases(), outboxReadCases(), outboxSettleCases(), outboxOrderCases(), outboxScanCases(),
		outboxCountCases(), outboxEntryCases(), outboxNoticeCases(), outboxHistoryCases(), outboxUniquesCases(), outboxLifecycleCases(), outboxRaceCases(),
	)
}
