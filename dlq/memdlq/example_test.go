package memdlq_test

import (
	"context"
	"fmt"
	"log"

	"github.com/parsec/parsec/dlq/memdlq"
)

func Example() {
	store, err := memdlq.New(memdlq.WithCapacity(500))
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	stats, err := store.Stat(context.Background(), "")
	fmt.Println(stats.Backend, stats.Retention.Capacity, err)
	// Output: memory 500 <nil>
}
