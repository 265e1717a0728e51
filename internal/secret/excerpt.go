package secret

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxExcerpt is the length of an excerpt, in bytes.
	maxExcerpt = 256
	// maxSource is how much of a text an excerpt is made from.
	maxSource = 2 << 10
	// maxEscape is the most bytes that stand for one, as in `\\u002f`.
	maxEscape = 8
	ellipsis  = "…"
)

// Excerpt makes what a remote server said fit to be kept: one line of printable
// text, of at most 256 bytes, with each of secrets masked.
func Excerpt(text string, secrets []string) string {
	longest := 0
	for _, s := range secrets {
		longest = max(longest, len(s))
	}
	start := scrubStart(text[:min(len(text), maxSource+maxEscape*longest)], min(len(text), maxSource), secrets)
	words := strings.FieldsFunc(start, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := strings.ToValidUTF8(strings.Join(words, " "), string(utf8.RuneError))
	if len(line) <= maxExcerpt {
		return line
	}
	return strings.ToValidUTF8(line[:maxExcerpt-len(ellipsis)], "") + ellipsis
}

// Reword returns an error that reads as text and matches whatever cause does.
// It stands in for a cause whose own text may hold a secret.
func Reword(cause error, text string) error { return &reworded{text, cause} }

type reworded struct {
	text  string
	cause error
}

func (e *reworded) Error() string { return e.text }
func (e *reworded) Unwrap() error { return e.cause }
