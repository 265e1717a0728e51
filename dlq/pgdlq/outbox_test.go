package pgdlq_test

import (
	"context"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/outbox"
	"github.com/parsec/parsec/test/testserver"
)

func outboxHarness(t *testing.T, server *testserver.Server, url string) conformance.OutboxHarness {
	db, pool := connect(t, server.URL), connect(t, url).pool
	return conformance.OutboxHarness{New: func(t testing.TB, capacity int64) conformance.OutboxStorage {
		schema := db.schema(t)
		return conformance.OutboxStorage{Open: func(ctx context.Context) (outbox.Store, error) {
			store, err := pgdlq.New(ctx, pool, pgdlq.WithSchema(schema), pgdlq.WithCapacity(capacity))
			if err != nil {
				return nil, err
			}
			defer store.Close()
			return store.Outbox(ctx)
		}}
	}}
}

func TestOutboxConformance(t *testing.T) {
	server := testserver.Postgres(t)
	conformance.RunOutbox(t, outboxHarness(t, server, server.URL))
}

func TestOutboxConformancePgBouncer(t *testing.T) {
	server := testserver.Postgres(t)
	conformance.RunOutbox(t, outboxHarness(t, server, testserver.PgBouncer(t, server).URL))
}
