package pgdlq_test

import (
	"context"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/test/testserver"
)

// harness opens stores on a pool with pgx's default settings, which connects to url.
func harness(t *testing.T, server *testserver.Server, url string) conformance.Harness {
	db, pool := connect(t, server.URL), connect(t, url).pool
	return conformance.Harness{New: func(t testing.TB, r dlq.Retention) conformance.Storage {
		schema := db.schema(t)
		return conformance.Storage{Open: func(ctx context.Context) (dlq.Store, error) {
			return pgdlq.New(ctx, pool, pgdlq.WithSchema(schema), pgdlq.WithCapacity(r.Capacity), pgdlq.WithMaxLen(r.MaxLen))
		}}
	}}
}

func TestConformance(t *testing.T) {
	server := testserver.Postgres(t)
	conformance.Run(t, harness(t, server, server.URL))
}

func TestConformancePgBouncer(t *testing.T) {
	server := testserver.Postgres(t)
	conformance.Run(t, harness(t, server, testserver.PgBouncer(t, server).URL))
}
