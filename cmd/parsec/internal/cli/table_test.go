package cli

import (
	"strings"
	"testing"

	"github.com/rivo/uniseg"
)

func TestTablesFitAndKeepIDsWhole(t *testing.T) {
	const id = "1767225600123-0"
	long := strings.Repeat("拒否 ", 20)
	render := func(width int) string {
		var out strings.Builder
		rows := &table{out: &out, width: width}
		rows.row("ID", optional("AT"), "ERROR")
		rows.row(id, "2027-01-02T03:04:05Z", excerpt(long, errorWidth))
		rows.flush()
		return out.String()
	}
	for width := len(id) + columnGap + leastWidth; width < 150; width++ {
		text := render(width)
		for line := range strings.Lines(text) {
			if uniseg.StringWidth(line) > width || !strings.Contains(text, id) || !strings.Contains(text, "拒否") {
				t.Fatalf("at a width of %d:\n%s", width, text)
			}
		}
	}
	if text := render(0); !strings.Contains(text, "AT") || !strings.Contains(text, strings.TrimSpace(long)) {
		t.Errorf("with no terminal, something was left out:\n%s", text)
	}
	if text := render(20); !strings.HasPrefix(text, "ID:     "+id) {
		t.Errorf("a very narrow terminal got:\n%s", text)
	}
}
