package parsecv1_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"connectrpc.com/connect"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	parsecv1 "github.com/parsec/parsec/proto/parsec/v1"
	"github.com/parsec/parsec/proto/parsec/v1/parsecv1connect"
)

func Example() {
	ctx := context.Background()
	p, err := parsec.New(ctx, parsec.Options{DLQURL: "memory:"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	handler, err := admin.New(p, admin.Options{Token: "a long random token"})
	if err != nil {
		log.Fatal(err)
	}
	defer handler.Close()
	server := httptest.NewServer(handler)
	defer server.Close()

	client := parsecv1connect.NewParsecServiceClient(server.Client(), server.URL)
	request := connect.NewRequest(&parsecv1.StatusRequest{})
	request.Header().Set("Authorization", "Bearer a long random token")
	status, err := client.Status(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.Msg.DlqBackend, status.Msg.Healthy)
	// Output: memory true
}
