package jsonl_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/parsec/parsec/internal/jsonl"
)

func TestLines(t *testing.T) {
	for input, want := range map[string]string{
		"a\nb\n":                         "1=a 2=b ",
		"\ufeffa\r\n\r\n \t\n\ufeffb":    "1=a 4=b ",
		"\xff\xfea\x00\r\x00\n\x00b\x00": "1=a 2=b ",
		"a\rb\r\rc\r":                    "1=a 2=b 4=c ",
		"a\r\n\nb\n\rc\r\n":              "1=a 3=b 5=c ",
		strings.Repeat("\r", 100) + "a":  "101=a ",
		"\ufeffa\xff":                    "1=a\xff ",
		"a\n" + strings.Repeat("x", 100): "1=a line 2 is longer than the limit of 64 bytes",
	} {
		for _, r := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
			var got strings.Builder
			for line, err := range jsonl.Lines(r, 64) {
				if err != nil {
					got.WriteString(err.Error())
				} else {
					fmt.Fprintf(&got, "%d=%s ", line.Number, line.Text)
				}
			}
			if got.String() != want {
				t.Errorf("%q: got %q, want %q", input, got.String(), want)
			}
		}
	}
}
