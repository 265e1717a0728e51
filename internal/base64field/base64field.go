// Package base64field holds the rule that a message field which is not UTF-8 is
// written as <field>_base64 instead. Exports and RPC both spell a message that way.
package base64field

import (
	"cmp"
	"encoding/base64"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/errcode"
)

// Split returns value as text or, unless it is UTF-8, as bytes for the _base64 field.
func Split(value string) (text string, raw []byte) {
	if utf8.ValidString(value) {
		return value, nil
	}
	return "", []byte(value)
}

// SplitMap is Split for all of a map's keys and values. The text is never nil,
// for which JSON would say null.
func SplitMap(m map[string]string) (text map[string]string, raw map[string][]byte) {
	valid := true
	for key, value := range m {
		valid = valid && utf8.ValidString(key) && utf8.ValidString(value)
	}
	switch {
	case m == nil:
		return map[string]string{}, nil
	case valid:
		return m, nil
	}
	raw = make(map[string][]byte, len(m))
	for key, value := range m {
		raw[base64.StdEncoding.EncodeToString([]byte(key))] = []byte(value)
	}
	return map[string]string{}, raw
}

// Unless returns nil, which leaves a field out, if its _base64 field is set.
func Unless(raw []byte, text string) *string {
	if raw != nil {
		return nil
	}
	return &text
}

// Joiner undoes Split and SplitMap.
type Joiner struct {
	// Err is the first mistake that was found.
	Err error
}

func (j *Joiner) either(name string, text, raw int) {
	if text > 0 && raw > 0 {
		j.Err = cmp.Or(j.Err, errcode.InvalidArgument.Errorf("both %s and %s_base64 are set; keep one", name, name))
	}
}

// Text returns the value of the field of that name.
func (j *Joiner) Text(name, text string, raw []byte) string {
	j.either(name, len(text), len(raw))
	return cmp.Or(text, string(raw))
}

// Bytes is Text for a body. It may return raw itself.
func (j *Joiner) Bytes(name, text string, raw []byte) []byte {
	if j.either(name, len(text), len(raw)); text == "" {
		return raw
	}
	return []byte(text)
}

// Map is Text for a map. An empty one is nil.
func (j *Joiner) Map(name string, text map[string]string, raw map[string][]byte) map[string]string {
	if j.either(name, len(text), len(raw)); len(text) > 0 {
		return text
	}
	if len(raw) == 0 {
		return nil
	}
	m := make(map[string]string, len(raw))
	for encoded, value := range raw {
		key, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			j.Err = cmp.Or(j.Err, errcode.InvalidArgument.Errorf("a key of %s_base64: %w", name, err))
		}
		m[string(key)] = string(value)
	}
	return m
}
