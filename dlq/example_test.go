package dlq_test

import (
	"context"
	"fmt"
	"log"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/memdlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// Find the most frequent cause, and replay only its items.
func Example() {
	ctx := context.Background()
	store, err := memdlq.New()
	if err != nil {
		log.Fatal(err)
	}
	orders := sink.Func("orders", func(context.Context, sink.Message) error { return nil })
	q, err := dlq.New(store, dlq.Options{Sinks: []sink.Sink{orders}, Audit: func(dlq.AuditEvent) {}})
	if err != nil {
		log.Fatal(err)
	}
	for _, text := range []string{"status 503 for order 7", "status 401 for order 8", "status 503 for order 9"} {
		if _, err := q.Park(ctx, "orders", sink.Message{}, dlq.Failure{Reason: retrier.Exhausted, Attempts: 5, Error: text}); err != nil {
			log.Fatal(err)
		}
	}

	found, err := q.Causes(ctx, "orders", dlq.Filter{})
	if err != nil {
		log.Fatal(err)
	}
	top := found.Causes[0]
	fmt.Println(top.Count, "like:", top.Example)

	summary, err := q.ReplayAll(ctx, dlq.Bulk{Sink: "orders", Filter: dlq.Filter{Cause: top.Key}})
	fmt.Println(summary.Delivered, "delivered", err, q.Close())
	// Output:
	// 2 like: status 503 for order 7
	// 2 delivered <nil> <nil>
}
