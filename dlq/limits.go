package dlq

import (
	"strings"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/sink"
)

// Limits on a message and on what is kept with it.
const (
	// DefaultMaxBodyBytes is the default of Options.MaxBodyBytes.
	DefaultMaxBodyBytes = 16 << 20
	// MaxMetadataBytes bounds a message's headers, recipient, subject and id together.
	MaxMetadataBytes = 256 << 10
	// MaxErrorBytes is the length to which error text is cut.
	MaxErrorBytes = 4 << 10

	maxMaxBodyBytes = 256 << 20 // well inside what Redis and Postgres take as one value
	maxSinkName     = 128
)

// CheckSinkName refuses a name that is not 1 to 128 letters, digits, '.', '_' and '-'.
func CheckSinkName(name string) error {
	valid := len(name) >= 1 && len(name) <= maxSinkName
	for i := 0; valid && i < len(name); i++ {
		c := name[i]
		valid = 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '.' || c == '_' || c == '-'
	}
	if !valid {
		return errcode.InvalidArgument.Errorf("the sink name %.140q is not 1 to %d letters, digits, '.', '_' and '-'", name, maxSinkName)
	}
	return nil
}

// Check refuses, with ErrInvalidArgument, a message that is too large to park.
func (q *Queue) Check(m sink.Message) error {
	if len(m.Body) > q.opts.MaxBodyBytes {
		return errcode.InvalidArgument.Errorf("the body is %d bytes, over the limit of %d (MaxBodyBytes, or max_body_bytes in a config file)",
			len(m.Body), q.opts.MaxBodyBytes)
	}
	// An id of ordinary length is free, since Parsec may add one after a check.
	const freeIDBytes = 256
	if size := len(m.Subject) + mapBytes(m.Recipient) + mapBytes(m.Headers) + max(len(m.ID)-freeIDBytes, 0); size > MaxMetadataBytes {
		return errcode.InvalidArgument.Errorf("the headers, recipient, subject and id are %d bytes together, over the limit of %d (256 KiB)",
			size, MaxMetadataBytes)
	}
	return nil
}

// MaxLineBytes returns the longest line of JSON that an accepted item can need.
func (q *Queue) MaxLineBytes() int {
	const escaped = len(`\u0000`)
	return escaped * (q.opts.MaxBodyBytes + 4*MaxMetadataBytes)
}

func mapBytes(m map[string]string) int {
	size := 0
	for key, value := range m {
		size += len(key) + len(value)
	}
	return size
}

// cleanError makes error text fit for every store: valid UTF-8, no NUL, and short.
func cleanError(text string) string {
	text = text[:min(len(text), MaxErrorBytes+utf8.UTFMax)]
	if !utf8.ValidString(text) { // far quicker than the same check in ToValidUTF8
		text = strings.ToValidUTF8(text, "\uFFFD")
	}
	return cut(strings.ReplaceAll(text, "\x00", "\uFFFD"), MaxErrorBytes)
}

// cut shortens text to at most n bytes, without splitting a character.
func cut[T string | []byte](text T, n int) T {
	if len(text) <= n {
		return text
	}
	for back := 0; back < utf8.UTFMax-1 && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return text[:n]
}
