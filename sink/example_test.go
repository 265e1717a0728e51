package sink_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/parsec/parsec/sink"
)

func Example() {
	sms := sink.Func("sms", func(_ context.Context, m sink.Message) error {
		if m.Recipient["phone"] == "" {
			return sink.Terminal(errors.New("no phone number"))
		}
		fmt.Printf("to %s: %s\n", m.Recipient["phone"], m.Body)
		return nil
	})

	ctx := context.Background()
	fmt.Println(sms.Send(ctx, sink.Message{Recipient: map[string]string{"phone": "555-0100"}, Body: []byte("Shipped")}))
	err := sms.Send(ctx, sink.Message{Body: []byte("Shipped")})
	fmt.Println(sms.Name(), err, sink.IsTerminal(err))
	// Output:
	// to 555-0100: Shipped
	// <nil>
	// sms no phone number true
}
