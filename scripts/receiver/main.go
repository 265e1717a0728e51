// Command receiver is the webhook endpoint of the install checks. It listens on
// loopback, writes its URL to the file "url", and answers 503 until the file
// "up" exists. From then on it accepts each request and prints its webhook-id
// and body on one line.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile("url", []byte("http://"+listener.Addr().String()), 0o600); err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(receive)))
}

func receive(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if _, down := os.Stat("up"); down != nil || err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	fmt.Printf("%s %s\n", r.Header.Get("webhook-id"), body)
}
