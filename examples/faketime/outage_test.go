// Package faketime_test shows how to test code that uses Parsec, with no server and no waiting.
package faketime_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/sink"
)

func TestAnOutageIsRiddenOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(10 * time.Minute)
		var delivered atomic.Int64
		p, err := parsec.New(t.Context(), parsec.Options{
			DLQURL: "memory:",
			Sinks: []sink.Sink{sink.Func("hooks", func(context.Context, sink.Message) error {
				if time.Now().Before(back) {
					return errors.New("503")
				}
				delivered.Add(1)
				return nil
			})},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()

		if _, err := p.Enqueue(t.Context(), "hooks", sink.Message{}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if delivered.Load() != 1 {
			t.Error("the message did not arrive")
		}
	})
}
