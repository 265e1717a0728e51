package sink_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/parsec/parsec/sink"
)

func TestMarksSurviveWrappingAndKeepTheError(t *testing.T) {
	err := fmt.Errorf("send: %w", sink.Terminal(sink.RetryAfter(io.EOF, time.Minute)))
	delay, ok := sink.RetryDelay(err)
	if !sink.IsTerminal(err) || !ok || delay != time.Minute || !errors.Is(err, io.EOF) || err.Error() != "send: EOF" {
		t.Errorf("%q: terminal %t, delay %s", err, sink.IsTerminal(err), delay)
	}
}

func TestUnmarkedErrors(t *testing.T) {
	for _, err := range []error{nil, io.EOF} {
		if _, ok := sink.RetryDelay(err); ok || sink.IsTerminal(err) {
			t.Errorf("%v counts as marked", err)
		}
	}
	if sink.Terminal(nil) != nil || sink.RetryAfter(nil, time.Second) != nil {
		t.Error("a mark turned success into failure")
	}
}

func TestNegativeDelayIsZero(t *testing.T) {
	if delay, ok := sink.RetryDelay(sink.RetryAfter(io.EOF, -time.Second)); delay != 0 || !ok {
		t.Errorf("RetryDelay = %s, %t", delay, ok)
	}
}

func TestNewIDIsUniqueAndFitsAHeader(t *testing.T) {
	seen := map[string]bool{}
	for range 1000 {
		id := sink.NewID()
		if seen[id] || !strings.HasPrefix(id, "msg_") || strings.ContainsAny(id, ". ") {
			t.Fatalf("id %q", id)
		}
		seen[id] = true
	}
}
