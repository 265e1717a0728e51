package errcode_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/parsec/parsec/internal/errcode"
)

func TestErrorMatchesItsCodeAndCause(t *testing.T) {
	err := fmt.Errorf("list: %w", errcode.NotFound.Errorf("item 7: %w", io.EOF))
	if !errors.Is(err, errcode.NotFound) || !errors.Is(err, io.EOF) || errors.Is(err, errcode.Busy) {
		t.Errorf("%v must match NotFound and EOF, and no other code", err)
	}
}

func TestLineShowsTheOutermostCodeOnce(t *testing.T) {
	busy := errcode.Busy.Errorf("held")
	for want, err := range map[string]error{
		"PARSEC_SINK_UNAVAILABLE: EOF":         io.EOF,
		"PARSEC_AUTH_DENIED: EOF":              errcode.AuthDenied.Default(io.EOF),
		"PARSEC_SINK_DLQ_BUSY: held":           errcode.AuthDenied.Default(busy),
		"PARSEC_SINK_DLQ_BUSY: replay: held":   fmt.Errorf("replay: %w", busy),
		"PARSEC_SINK_DLQ_OVERFLOW: park: held": errcode.Overflow.Errorf("park: %w", busy),
	} {
		if got := errcode.Line(err); got != want {
			t.Errorf("Line = %q, want %q", got, want)
		}
	}
}

func TestNilHasNoCode(t *testing.T) {
	if err, code := errcode.Busy.Default(nil), errcode.Of(nil); err != nil || code != "" {
		t.Errorf("Default(nil) = %v, Of(nil) = %q", err, code)
	}
}
