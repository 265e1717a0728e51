package wireid_test

import (
	"strings"
	"testing"

	"github.com/parsec/parsec/sink/internal/wireid"
)

// A receiver spots repeats by these values, so they must never change.
func TestOf(t *testing.T) {
	for id, want := range map[string]string{"order:17-0": "order:17-0", "abc": "abc"} {
		if got := wireid.Of(id, "."); got != want {
			t.Errorf("Of(%q) = %q, want %q", id, got, want)
		}
	}
	if got, want := wireid.Of("abc", "b"), "msg_ba7816bf8f01cfea414140de5dae2223"; got != want {
		t.Errorf("hashed id = %q, want %q", got, want)
	}
	seen := map[string]bool{}
	for _, id := range []string{"a.b", "a b", "a\r\nb", "a\x00b", "a\xffb", "a\xfeb", "é", strings.Repeat("a", 201)} {
		got := wireid.Of(id, ".")
		if !strings.HasPrefix(got, "msg_") || len(got) != 36 || seen[got] {
			t.Errorf("Of(%q) = %q, want a hash of its own", id, got)
		}
		seen[got] = true
	}
}
