// Package shop is a first program with Parsec. check-install.sh copies it into a
// new module.
package shop

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/retrier"
	"github.com/parsec/parsec/sink"
)

func TestParkAndReplay(t *testing.T) {
	outage, received := errors.New("the warehouse is down"), ""
	orders := sink.Func("orders", func(_ context.Context, m sink.Message) error {
		if outage == nil {
			received = string(m.Body)
		}
		return outage
	})
	p, err := parsec.New(t.Context(), parsec.Options{
		DLQURL:    "bolt:" + filepath.Join(t.TempDir(), "dlq.db"),
		Sinks:     []sink.Sink{orders},
		SinkRetry: retrier.Config{MaxAttempts: 1},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()

	parked, err := p.PublishOrSink(t.Context(), "orders", sink.Message{Body: []byte("order 88")})
	if err != nil || parked.Delivered {
		t.Fatalf("publish: %+v, %v", parked, err)
	}
	outage = nil
	replayed, err := p.DLQ().Replay(t.Context(), parked.ItemID)
	if err != nil || replayed.Outcome != dlq.Delivered || received != "order 88" {
		t.Fatalf("replay: %+v, %v; the sink got %q", replayed, err, received)
	}
}
