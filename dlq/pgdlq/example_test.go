package pgdlq_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec/dlq/pgdlq"
)

// A store can share the application's pool.
func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()

	store, err := pgdlq.New(ctx, pool, pgdlq.WithSchema("billing_dlq"), pgdlq.WithCapacity(5_000_000))
	if err != nil {
		log.Print(err)
		return
	}
	defer store.Close()
}

// The script starts with the rights that the application's role will need.
func ExampleSQL() {
	script, err := pgdlq.SQL("billing")
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(script) {
		if grant, ok := strings.CutPrefix(line, "-- GRANT"); ok {
			fmt.Print("GRANT", grant)
		}
	}
	// Output:
	// GRANT USAGE ON SCHEMA "billing", "billing_outbox" TO app;
	// GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "billing", "billing_outbox" TO app;
}
