package stores_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/dlq/pgdlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/test/system/storetest"
	"github.com/parsec/parsec/test/testserver"
)

func TestModel(t *testing.T)        { onEachStore(t, storetest.Model) }
func TestLinearizable(t *testing.T) { onEachStore(t, storetest.Linearizable) }

func onEachStore(t *testing.T, test func(testing.TB, conformance.Harness)) {
	for name, harness := range map[string]func(*testing.T) conformance.Harness{
		"memory": memoryHarness, "bolt": boltHarness, "redis": redisHarness, "postgres": postgresHarness,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, harness(t))
		})
	}
}

// keptOpen stands in for reopening a store whose records go when it closes.
type keptOpen struct{ *memdlq.Store }

func (keptOpen) Close() error { return nil }

func memoryHarness(*testing.T) conformance.Harness {
	return conformance.Harness{New: func(t testing.TB, r dlq.Retention) conformance.Storage {
		store, err := memdlq.New(memdlq.WithCapacity(r.Capacity), memdlq.WithMaxLen(r.MaxLen))
		check(t, err)
		t.Cleanup(func() { check(t, store.Close()) })
		return conformance.Storage{Open: func(context.Context) (dlq.Store, error) { return keptOpen{store}, nil }}
	}}
}

func boltHarness(*testing.T) conformance.Harness {
	return conformance.Harness{New: func(t testing.TB, r dlq.Retention) conformance.Storage {
		path := filepath.Join(t.TempDir(), "dlq.db")
		return conformance.Storage{
			Open: func(ctx context.Context) (dlq.Store, error) {
				return boltdlq.Open(ctx, path, boltdlq.WithCapacity(r.Capacity), boltdlq.WithMaxLen(r.MaxLen))
			},
			Join: func(_ context.Context, first dlq.Store) (dlq.Store, error) { return first, nil },
		}
	}}
}

func redisHarness(t *testing.T) conformance.Harness {
	url := testserver.Redis(t).URL
	options, err := redis.ParseURL(url)
	check(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { check(t, client.Close()) })
	return conformance.Harness{New: func(t testing.TB, r dlq.Retention) conformance.Storage {
		prefix := "test:" + unique()
		t.Cleanup(func() {
			keys, err := client.Keys(context.Background(), "*"+prefix+"*").Result()
			check(t, err)
			for _, key := range keys {
				check(t, client.Unlink(context.Background(), key).Err())
			}
		})
		return conformance.Storage{Open: func(ctx context.Context) (dlq.Store, error) {
			return redisdlq.OpenURL(ctx, url, redisdlq.WithPrefix(prefix), redisdlq.WithCapacity(r.Capacity), redisdlq.WithMaxLen(r.MaxLen))
		}}
	}}
}

func postgresHarness(t *testing.T) conformance.Harness {
	db := connectPostgres(t, testserver.Postgres(t))
	return conformance.Harness{New: func(t testing.TB, r dlq.Retention) conformance.Storage {
		schema := unique()
		t.Cleanup(func() {
			_, err := db.pool.Exec(context.Background(), "DROP SCHEMA IF EXISTS "+schema+", "+schema+"_outbox CASCADE")
			check(t, err)
		})
		return conformance.Storage{Open: func(ctx context.Context) (dlq.Store, error) {
			return pgdlq.New(ctx, db.pool, pgdlq.WithSchema(schema), pgdlq.WithCapacity(r.Capacity), pgdlq.WithMaxLen(r.MaxLen))
		}}
	}}
}
