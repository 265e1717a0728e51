package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"unicode/utf8"

	"github.com/parsec/parsec/dlq"
)

const (
	// maxTextBytes is the most of a body that a page shows or edits, and
	// maxBinaryBytes the most that it shows as hex.
	maxTextBytes   = 256 << 10
	maxBinaryBytes = 4 << 10
	// maxIndentDepth keeps indentation, which grows with the square of the depth, in bounds.
	maxIndentDepth = 32
)

// body is a message's body, laid out for reading.
type body struct {
	// Kind is JSON, text or binary.
	Kind string
	Text string
	// Shown is less than Bytes if the body is cut.
	Shown, Bytes int
}

func formatBody(item *dlq.Item) body {
	shown := item.Body
	if len(shown) > maxTextBytes {
		end := maxTextBytes
		for end > maxTextBytes-utf8.UTFMax && !utf8.RuneStart(shown[end]) {
			end--
		}
		shown = shown[:end]
	}
	b := body{Kind: "text", Text: string(shown), Shown: len(shown), Bytes: max(len(item.Body), item.FullBodyBytes)}
	var indented bytes.Buffer
	switch {
	case !isText(b.Text):
		b.Shown = min(b.Shown, maxBinaryBytes)
		b.Kind, b.Text = "binary", hex.Dump(shown[:b.Shown])
	case b.Shown == b.Bytes && isShallow(shown) && json.Indent(&indented, shown, "", "  ") == nil:
		b.Kind, b.Text = "JSON", indented.String()
	}
	return b
}

// isShallow reports whether text, as far as it is JSON, nests within maxIndentDepth.
func isShallow(text []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for depth := 0; depth <= maxIndentDepth; {
		token, err := decoder.Token()
		if err != nil {
			return true
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
	}
	return false
}
