package boltdlq_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/parsec/parsec/dlq/boltdlq"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	store, err := boltdlq.Open(ctx, filepath.Join(dir, "dlq.db"), boltdlq.WithCapacity(100_000))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer store.Close()

	stats, err := store.Stat(ctx, "")
	fmt.Println(stats.Backend, stats.Retention.Capacity, err)
	// Output: bolt 100000 <nil>
}
