package admin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/sink"
)

func Example() {
	orders := sink.Func("orders", func(context.Context, sink.Message) error { return nil })
	p, err := parsec.New(context.Background(), parsec.Options{DLQURL: "memory:", Sinks: []sink.Sink{orders}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	handler, err := admin.New(p, admin.Options{Token: "a long random token"})
	if err != nil {
		log.Fatal(err)
	}
	defer handler.Close()
	mux := http.NewServeMux() // serve it with admin.NewServer(mux)
	mux.Handle("/admin/", http.StripPrefix("/admin", handler))

	request := httptest.NewRequest(http.MethodPost, "/admin/parsec.v1.ParsecService/DlqCount", strings.NewReader(`{"sink": "orders"}`))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer a long random token")
	response := httptest.NewRecorder()
	mux.ServeHTTP(response, request)
	fmt.Print(response.Body)
	// Output: {"sink":"orders","count":0}
}
