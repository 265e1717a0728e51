package conformance_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/parsec/parsec/conformance"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/boltdlq"
)

// fileStorage describes a store that lives in one file with one opener.
func fileStorage(folder string, retention dlq.Retention) conformance.Storage {
	option := boltdlq.WithCapacity(retention.Capacity)
	if retention.MaxLen > 0 {
		option = boltdlq.WithMaxLen(retention.MaxLen)
	}
	return conformance.Storage{
		Open: func(ctx context.Context) (dlq.Store, error) {
			return boltdlq.OpenURL(ctx, "bolt:"+filepath.Join(folder, "dlq.db"), option)
		},
		Join: func(_ context.Context, first dlq.Store) (dlq.Store, error) { return first, nil },
	}
}

func ExampleRun() {
	// In a _test.go file this is func TestConformance(t *testing.T).
	_ = func(t *testing.T) {
		conformance.Run(t, conformance.Harness{
			New: func(t testing.TB, retention dlq.Retention) conformance.Storage {
				return fileStorage(t.TempDir(), retention)
			},
		})
	}
}

// The suite opens a Storage, closes it and opens it again, as here.
func ExampleStorage() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "storage")
	check(err)
	defer func() { check(os.RemoveAll(folder)) }()
	storage := fileStorage(folder, dlq.Retention{Capacity: 5})

	for range 2 {
		store, err := storage.Open(ctx)
		check(err)
		stats, err := store.Stat(ctx, "")
		check(err)
		fmt.Println(stats.Backend, stats.Retention.Capacity)
		check(store.Close())
	}
	// Output:
	// bolt 5
	// bolt 5
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
