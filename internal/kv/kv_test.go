package kv

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzText(f *testing.F) {
	f.Add("a", "a\x00")
	f.Add("a\x00\x01", "a\x00\xff")
	f.Add("\xff", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		first, second := Key(nil).Text(a), Key(nil).Text(b)
		if bytes.Compare(first, second) != strings.Compare(a, b) || a != b && bytes.HasPrefix(second, first) {
			t.Errorf("%q and %q are out of order, or one is a prefix of the other", first, second)
		}
		if text, rest := CutText(first.Copy().Text(b)); text != a || !bytes.Equal(rest, second) {
			t.Errorf("got %q and %q", text, rest)
		}
		if bytes.Compare(first.Copy().Int(-1), first.End()) >= 0 || a < b && bytes.Compare(first.End(), second) > 0 {
			t.Errorf("%q ends at %q", first, first.End())
		}
	})
}
