//go:build unix

package customstore

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func Example() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "customstore")
	check(err)
	defer os.RemoveAll(folder)
	orders := sink.Func("orders", func(_ context.Context, m sink.Message) error {
		fmt.Printf("sent %s\n", m.Body)
		return nil
	})

	store, err := Open(filepath.Join(folder, "dlq.journal"), dlq.Retention{Capacity: 10_000})
	check(err)
	defer store.Close()
	queue, err := dlq.New(store, dlq.Options{Sinks: []sink.Sink{orders}})
	check(err)
	defer queue.Close()

	id, err := queue.Park(ctx, "orders", sink.Message{Body: []byte("order 88")}, dlq.Failure{Reason: retrier.Exhausted})
	check(err)
	result, err := queue.Replay(ctx, id)
	check(err)
	fmt.Println(result.Outcome)
	// Output:
	// sent order 88
	// delivered
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
