package retrier_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func Example() {
	down := sink.Func("orders", func(context.Context, sink.Message) error {
		return errors.New("connection refused")
	})
	r, err := retrier.New(down, retrier.Config{MaxAttempts: 3, BaseBackoff: time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}

	err = r.Send(context.Background(), sink.Message{Body: []byte("order 88")})
	if failure, ok := errors.AsType[*retrier.Error](err); ok {
		fmt.Println(failure.Reason, len(failure.History))
	}
	fmt.Println(err)
	// Output:
	// exhausted 3
	// exhausted after attempt 3: connection refused
}

func ExampleConfig_Backoff() {
	cfg := retrier.Config{JitterFraction: retrier.NoJitter}
	fmt.Println(cfg.Backoff(1), cfg.Backoff(2), cfg.Backoff(5), cfg.Backoff(6))
	// Output: 1s 2s 16s 30s
}
