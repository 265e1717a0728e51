package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// result is a command's payload.
type result interface {
	kind() string
	// table writes it for a person.
	table(*table)
}

type envelope struct {
	FormatVersion string `json:"format_version"`
	Kind          string `json:"kind"`
	Payload       result `json:"payload"`
}

// print writes a result on stdout.
func (a *app) print(r result) error {
	a.result = r
	out := bufio.NewWriter(a.Stdout)
	if a.output == "table" {
		columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		r.table(&table{columns})
		_ = columns.Flush()
	} else {
		encoder := json.NewEncoder(escaping(out))
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(envelope{"1.0", r.kind(), r}); err != nil {
			return fmt.Errorf("writing the result: %w", err)
		}
	}
	if err := out.Flush(); err != nil {
		return fmt.Errorf("writing the result: %w", err)
	}
	return nil
}

// table lines cells up in columns. Every cell is escaped.
type table struct{ out io.Writer }

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if at, ok := cell.(time.Time); ok {
			cell = formatTime(at)
		}
		if texts[i] = oneLine(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.out, strings.Join(texts, "\t"))
}

// field writes a name and its value, unless that is empty.
func (t *table) field(name string, value any) {
	if fmt.Sprint(value) != "" {
		t.row(name+":", value)
	}
}

// text writes lines that belong to no column.
func (t *table) text(format string, args ...any) {
	text := strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(fmt.Sprintf(format, args...))
	fmt.Fprintln(t.out, escape(text))
}

// formatTime writes a time as --since and --until read it.
func formatTime(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.UTC().Format(time.RFC3339)
}

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
