// Package sinktest holds the checks and the benchmark that the sinks' tests share.
package sinktest

import (
	"strings"
	"testing"

	"github.com/parsec/parsec/sink"
)

// Deliver sends m, and stops the test if that fails.
func Deliver(t *testing.T, s sink.Sink, m sink.Message) {
	t.Helper()
	if err := s.Send(t.Context(), m); err != nil {
		t.Fatal(err)
	}
}

// WantFailure checks that err holds text, and is terminal or not.
func WantFailure(t *testing.T, err error, terminal bool, text string) {
	t.Helper()
	if err == nil || sink.IsTerminal(err) != terminal || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (terminal %t), want %q (terminal %t)", err, sink.IsTerminal(err), text, terminal)
	}
}
