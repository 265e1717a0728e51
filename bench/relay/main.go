// Relay is the baseline of BenchmarkWholePath. It forwards each POST to one URL,
// with no token, store or signature, and answers when the receiver has.
//
//	relay HOST:PORT URL
package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"os"
	"runtime"
	"time"
)

func main() {
	floor := make([]byte, 16<<20) // as parsec has, so that both collect garbage as seldom
	address, url := os.Args[1], os.Args[2]
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}}
	forward := func(r *http.Request) error {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(r.Context(), http.MethodPost, url, bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header["Content-Type"] = r.Header["Content-Type"]
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
	server := &http.Server{Addr: address, ReadHeaderTimeout: 5 * time.Second}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := forward(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	})
	err := server.ListenAndServe()
	runtime.KeepAlive(floor)
	log.Fatal(err)
}
