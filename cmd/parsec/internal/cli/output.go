package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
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
		t := &table{out: out, width: a.terminalWidth()}
		r.table(t)
		t.flush()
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
