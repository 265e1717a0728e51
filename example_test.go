package parsec_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

// A message fails, is parked in a file, and is delivered by a replay.
func Example() {
	defer func() { _ = os.Remove("dlq.db") }()
	ctx, calls := context.Background(), 0
	send := func(context.Context, sink.Message) error {
		if calls++; calls <= 2 {
			return errors.New("the receiver is down")
		}
		return nil
	}

	p, err := parsec.New(ctx, parsec.Options{
		DLQURL:    "bolt:dlq.db", // or redis://…, postgres://…
		Sinks:     []sink.Sink{sink.Func("orders", send)},
		SinkRetry: retrier.Config{MaxAttempts: 2},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	res, err := p.PublishOrSink(ctx, "orders", sink.Message{Body: []byte(`{"order":88}`)})
	fmt.Println(res.Outcome, err) // a nil error means delivered, or safely parked
	replayed, err := p.DLQ().Replay(ctx, res.ItemID)
	fmt.Println(replayed.Outcome, err)
	// Output:
	// dead_lettered <nil>
	// delivered <nil>
}

// A customer's message is stored in a file, and delivered from there.
func Example_enqueue() {
	defer func() { _ = os.Remove("parsec.db") }()
	ctx, received := context.Background(), make(chan string, 1)
	send := func(_ context.Context, m sink.Message) error {
		received <- m.Tenant
		return nil
	}

	p, err := parsec.New(ctx, parsec.Options{
		DLQURL: "bolt:parsec.db", // or redis://…, postgres://…
		Sinks:  []sink.Sink{sink.Func("orders", send)},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	res, err := p.Enqueue(ctx, "orders", sink.Message{Tenant: "cus_42", Body: []byte(`{"order":88}`)})
	fmt.Println(res.Outcome, err) // a nil error means safely stored
	fmt.Println(<-received)
	// Output:
	// queued <nil>
	// cus_42
}

// Enqueue returns once the message is stored, and workers deliver it.
func ExampleParsec_Enqueue() {
	ctx, received := context.Background(), make(chan string, 1)
	p, err := parsec.New(ctx, parsec.Options{
		DLQURL: "memory:",
		Sinks: []sink.Sink{sink.Func("orders", func(_ context.Context, m sink.Message) error {
			received <- m.Subject
			return nil
		})},
		PerSink: map[string]parsec.SinkOptions{
			"orders": {Rate: 100, Breaker: &parsec.Breaker{}, AutoReplay: &parsec.AutoReplay{}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	res, err := p.Enqueue(ctx, "orders", sink.Message{Subject: "Order 88"})
	fmt.Println(res.Outcome, err, <-received)
	// Output: queued <nil> Order 88
}
