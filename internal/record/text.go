package record

import (
	"strings"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
)

// MaxErrorBytes is the length to which error text is cut.
const MaxErrorBytes = 4 << 10

// ErrorText makes what was said about m fit to keep: without m's credentials, and clean.
func ErrorText(text string, m *sink.Message) string {
	if secrets := secret.InMessage(m.Recipient, m.Headers); len(secrets) > 0 {
		text = secret.Scrub(text, secrets)
	}
	return CleanText(text)
}

// CleanText makes text fit for every store: valid UTF-8, no NUL, and at most MaxErrorBytes.
func CleanText(text string) string {
	text = text[:min(len(text), MaxErrorBytes+utf8.UTFMax)]
	if !utf8.ValidString(text) { // far quicker than the same check in ToValidUTF8
		text = strings.ToValidUTF8(text, "\uFFFD")
	}
	return Cut(strings.ReplaceAll(text, "\x00", "\uFFFD"), MaxErrorBytes)
}

// Cut shortens text to at most n bytes, without splitting a character.
func Cut[T string | []byte](text T, n int) T {
	if len(text) <= n {
		return text
	}
	for back := 0; back < utf8.UTFMax-1 && n > 0 && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return text[:n]
}
