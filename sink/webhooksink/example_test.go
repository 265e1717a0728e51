package webhooksink_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/webhooksink"
)

func Example() {
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Println(r.Header.Get("webhook-id"), string(body))
		http.Error(w, "back at noon", http.StatusServiceUnavailable)
	}))

	orders, err := webhooksink.New("orders", webhooksink.Config{URL: receiver.URL})
	if err != nil {
		log.Fatal(err)
	}
	defer receiver.Close()
	defer orders.Close()

	fmt.Println(orders.Send(context.Background(), sink.Message{ID: "order-88", Body: []byte(`{"paid":true}`)}))
	// Output:
	// order-88 {"paid":true}
	// webhook send: 503 Service Unavailable: back at noon
}
