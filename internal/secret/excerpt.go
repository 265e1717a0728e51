package secret

import (
	"strings"
	"unicode"
)

// maxExcerpt is the length of an excerpt, in characters.
const maxExcerpt = 300

// Excerpt makes what a remote server said fit for an error: one short line of
// printable text with each of secrets masked. It masks before it cuts, so a cut
// never leaves half a secret.
func Excerpt(text string, secrets []string) string {
	words := strings.FieldsFunc(Scrub(text, secrets), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxExcerpt {
		return string(line[:maxExcerpt]) + "…"
	}
	return string(line)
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
