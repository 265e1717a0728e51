package smtpsink_test

import (
	"context"
	"fmt"
	"log"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/smtpsink"
)

func Example() {
	email, err := smtpsink.New("email", smtpsink.Config{Host: "localhost", From: "Shop <shop@example.com>"})
	if err != nil {
		log.Fatal(err)
	}
	defer email.Close()

	// A bad address is refused before any connection is made, and is never retried.
	err = email.Send(context.Background(), sink.Message{
		Recipient: map[string]string{"address": "ada.example.com"},
		Subject:   "Invoice 88",
		Body:      []byte("<p>Payment received.</p>"),
		Headers:   map[string]string{"Content-Type": "text/html"},
	})
	fmt.Println(err)
	fmt.Println("terminal:", sink.IsTerminal(err))
	// Output:
	// smtp send: recipient.address: "ada.example.com" is not one mail address: mail: missing '@' or angle-addr
	// terminal: true
}
