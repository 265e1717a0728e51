package stores_test

import (
	"context"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/system/outboxtest"
)

func TestOutboxModel(t *testing.T)        { onEachOutbox(t, outboxtest.Model) }
func TestOutboxLinearizable(t *testing.T) { onEachOutbox(t, outboxtest.Linearizable) }

func onEachOutbox(t *testing.T, test func(context.Context, [2]outbox.Store) error) {
	onEachStore(t, func(t testing.TB, h conformance.Harness) {
		storage := h.New(t, dlq.Retention{})
		first, err := storage.Open(t.Context())
		check(t, err)
		defer first.Close()
		second, err := storage.Second(t.Context(), first)
		check(t, err)
		defer second.Close()
		var handles [2]outbox.Store
		for i, store := range []dlq.Store{first, second} {
			handles[i], err = store.(outbox.Opener).Outbox(t.Context())
			check(t, err)
			defer handles[i].Close()
		}
		check(t, test(t.Context(), handles))
	})
}
