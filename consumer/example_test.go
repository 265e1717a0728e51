package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// A billing service charges payments from a stream and makes refunds from a
// list. An operator's subscriptions read what it gave up on.
func Example() {
	client, stopRedis := startRedis()
	defer stopRedis()
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	report := make(chan string, 3)
	charge := func(_ context.Context, m sink.Message) error {
		if m.ID == "payment-2" {
			return errors.New("gateway: card declined")
		}
		report <- m.ID + " charged " + string(m.Body)
		return nil
	}
	refund := func(context.Context, sink.Message) error { return errors.New("gateway: account closed") }
	review := func(_ context.Context, m sink.Message) error {
		report <- fmt.Sprintf("%s failed %s times on %s: %s", m.ID,
			m.Headers[consumer.RetryCountHeader], m.Headers[consumer.SourceHeader], m.Headers[consumer.ErrorHeader])
		return nil
	}

	payments, refunds := consumer.Stream("payments", "billing"), consumer.List("refunds")
	quickly := retrier.Config{BaseBackoff: time.Millisecond}
	c := consumer.New(client)
	c.Handle(payments, charge).MaxAttempts(5).DeadLetter("payments.dlq").Backoff(quickly)
	c.Handle(refunds, refund).MaxAttempts(3).DeadLetter("refunds.failed").Backoff(quickly)
	c.Handle(consumer.Stream("payments.dlq", "operators"), review)
	c.Handle(consumer.List("refunds.failed"), review)

	publisher := consumer.NewPublisher(client)
	err := errors.Join(
		publisher.Publish(ctx, payments,
			sink.Message{ID: "payment-1", Body: []byte("20 EUR")},
			sink.Message{ID: "payment-2", Body: []byte("35 EUR")}),
		publisher.Publish(ctx, refunds, sink.Message{ID: "refund-1", Body: []byte("5 EUR")}),
		c.Start(ctx),
	)
	if err != nil {
		fmt.Println(err)
		return
	}
	lines := []string{<-report, <-report, <-report}
	stop()
	c.Wait()

	slices.Sort(lines)
	for _, line := range lines {
		fmt.Println(line)
	}
	// Output:
	// payment-1 charged 20 EUR
	// payment-2 failed 5 times on stream:payments/billing: gateway: card declined
	// refund-1 failed 3 times on list:refunds: gateway: account closed
}

// startRedis gives the example a server of its own.
func startRedis() (client *redis.Client, stop func()) {
	var owner exampleOwner
	client = redis.NewClient(&redis.Options{Addr: testserver.OwnRedis(&owner).Addr})
	return client, func() {
		_ = client.Close()
		for _, cleanup := range slices.Backward(owner) {
			cleanup()
		}
	}
}

type exampleOwner []func()

func (*exampleOwner) Helper()                           {}
func (*exampleOwner) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (o *exampleOwner) Cleanup(f func())                { *o = append(*o, f) }
