package redisdlq_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/dlq/redisdlq"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/test/testserver"
)

// A store can share the application's client. Its items are plain stream entries.
func Example() {
	addr, stop := startRedis()
	defer stop()
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	defer client.Close()

	store, err := redisdlq.New(ctx, client, redisdlq.WithMaxLen(100_000))
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()
	queue, err := dlq.New(store, dlq.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer queue.Close()

	id, err := queue.Park(ctx, "email", sink.Message{Subject: "Invoice 88"}, dlq.Failure{Reason: "exhausted", Attempts: 5, Error: "451 try later"})
	if err != nil {
		log.Panic(err)
	}
	entry := client.XRange(ctx, "parsec:dlq:email", id, id).Val()[0]
	_, afterTime, _ := strings.Cut(fmt.Sprint(entry.Values["failure"]), " ")
	fmt.Println(afterTime)
	// Output: reason=exhausted attempts=5 error=451 try later
}

func startRedis() (addr string, stop func()) {
	var run exampleRun
	return testserver.OwnRedis(&run).Addr, func() {
		for _, cleanup := range slices.Backward(run) {
			cleanup()
		}
	}
}

// exampleRun stands in for the testing.T that an example lacks.
type exampleRun []func()

func (*exampleRun) Helper()                           {}
func (*exampleRun) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (r *exampleRun) Cleanup(cleanup func())          { *r = append(*r, cleanup) }
