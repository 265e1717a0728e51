package memdlq_test

import (
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq/memdlq"
)

func TestOutboxConformance(t *testing.T) {
	conformance.RunOutbox(t, conformance.OutboxHarness{New: func(t testing.TB, capacity int64) conformance.OutboxStorage {
		s, err := memdlq.New(memdlq.WithCapacity(capacity))
		if err != nil {
			t.Fatal(err)
		}
		return conformance.OutboxStorage{Open: s.Outbox}
	}})
}
