package slacksink_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/slacksink"
)

func Example() {
	slack := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var post struct{ Text string }
		_ = json.NewDecoder(r.Body).Decode(&post)
		fmt.Println(post.Text)
	}))

	ops, err := slacksink.New("ops", slacksink.Config{URL: slack.URL})
	if err != nil {
		log.Fatal(err)
	}
	defer slack.Close()
	defer ops.Close()

	fmt.Println(ops.Send(context.Background(), sink.Message{Subject: "Disk", Body: []byte("free < 5%")}))
	// Output:
	// Disk
	// free &lt; 5%
	// <nil>
}
