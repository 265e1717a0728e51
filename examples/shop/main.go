// Shop stores each order and its events in one Postgres transaction. Parsec
// sends the events to the order's customer as signed webhooks, in order.
//
//	DATABASE_URL=postgres://localhost/shop PARSEC_TOKEN=change-me go run ./examples/shop
//
// Open the address that it prints, take one customer's server down, and place
// orders for both. The other's events arrive at once, and the first's when its
// server is back. An order whose card is declined sends nothing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func run() error {
	port := flag.String("port", "8080", "port to serve on, at 127.0.0.1")
	flag.Parse()
	database, token := os.Getenv("DATABASE_URL"), os.Getenv("PARSEC_TOKEN")
	if database == "" || token == "" {
		return errors.New("set DATABASE_URL to a postgres:// URL, and PARSEC_TOKEN to the token that the console should ask for")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+*port)
	if err != nil {
		return err
	}
	fmt.Printf("The shop is at http://%s/\n", listener.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return serve(ctx, listener, database, token)
}

// serve runs the shop until ctx ends.
func serve(ctx context.Context, listener net.Listener, database, token string) error {
	db, err := pgxpool.New(ctx, database)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(ctx, tables); err != nil {
		return err
	}
	s, mux := &shop{db: db}, http.NewServeMux()
	if err := addCustomers(ctx, s, mux, "http://"+listener.Addr().String()); err != nil {
		return err
	}

	// The pretend customers are on this machine, which a real shop would not allow.
	hooks, err := webhooksink.New("hooks", webhooksink.Config{Resolve: s.endpoint, AllowedNetworks: []string{"127.0.0.1"}})
	if err != nil {
		return err
	}
	defer hooks.Close()
	if s.parsec, err = parsec.New(ctx, parsec.Options{DLQURL: database, Sinks: []sink.Sink{hooks}}); err != nil {
		return err
	}
	defer s.parsec.Close()
	operators, err := admin.New(s.parsec, admin.Options{Token: token})
	if err != nil {
		return err
	}
	mux.HandleFunc("POST /orders", s.handleOrder)
	mux.Handle("/admin/", http.StripPrefix("/admin", operators))

	server := admin.NewServer(http.NewCrossOriginProtection().Handler(mux))
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	// The handler closes first, since Shutdown would wait out a bulk run.
	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(err, operators.Close(), server.Shutdown(grace))
}
