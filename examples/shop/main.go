// Shop is a small web shop that tells its warehouse of each order through
// Parsec, and mounts the console under /admin/.
//
//	PARSEC_TOKEN=change-me go run ./examples/shop
//
// Open the address that it prints, close the warehouse and place an order. Once
// its three attempts have failed, the order is in the console. Open the
// warehouse again, and replay it.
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

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/retrier"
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
	address := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	store := flag.String("dlq", "bolt:shop.db", "URL of the store")
	flag.Parse()
	token := os.Getenv("PARSEC_TOKEN")
	if token == "" {
		return errors.New("set PARSEC_TOKEN to the token that the console should ask for")
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	fmt.Printf("The shop is at http://%s/\n", listener.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return serve(ctx, listener, *store, token)
}

// serve runs the shop until ctx ends.
func serve(ctx context.Context, listener net.Listener, store, token string) error {
	hook, err := webhooksink.New("warehouse", webhooksink.Config{URL: "http://" + listener.Addr().String() + "/warehouse/orders"})
	if err != nil {
		return err
	}
	defer hook.Close()
	p, err := parsec.New(ctx, parsec.Options{
		DLQURL:    store,
		Sinks:     []sink.Sink{hook},
		SinkRetry: retrier.Config{MaxAttempts: 3, BaseBackoff: 200 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	defer p.Close()
	operators, err := admin.New(p, admin.Options{Token: token})
	if err != nil {
		return err
	}

	s := newShop(p)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.show)
	mux.HandleFunc("POST /orders", s.placeOrder)
	mux.HandleFunc("POST /warehouse/orders", s.warehouse.receive)
	mux.HandleFunc("POST /warehouse/door", s.warehouse.toggle)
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
