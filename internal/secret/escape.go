package secret

import (
	"encoding/hex"
	"html"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// escaping is one way to escape text.
type escaping struct {
	lead byte
	// read takes a text that starts with lead. It returns what the escape there
	// stands for and its length, which is zero if it is no escape.
	read func(text string) (meaning string, length int)
}

// shifts has, for each escape, where it ends in the decoded and the original text.
type shifts []shift

type shift struct{ decoded, original int }

// original turns an offset in the decoded text into one in the original.
func (s shifts) original(offset int) int {
	i := sort.Search(len(s), func(i int) bool { return s[i].decoded > offset })
	if i == 0 {
		return offset
	}
	return s[i-1].original + offset - s[i-1].decoded
}

// decode undoes the escapes in text. If it has none, there are no shifts.
func (e escaping) decode(text string) (string, shifts) {
	var out strings.Builder
	var moved shifts
	done := 0
	for at := 0; ; {
		i := strings.IndexByte(text[at:], e.lead)
		if i < 0 {
			break
		}
		at += i
		meaning, length := e.read(text[at:])
		if length > 0 {
			out.WriteString(text[done:at])
			out.WriteString(meaning)
			done = at + length
			moved = append(moved, shift{out.Len(), done})
		}
		at += max(length, 1)
	}
	if done == 0 {
		return text, nil
	}
	out.WriteString(text[done:])
	return out.String(), moved
}

// readBackslash reads an escape of JSON, or of a string as Go or Python prints it.
func readBackslash(text string) (string, int) {
	if len(text) > 1 && strings.IndexByte(`/'"`, text[1]) >= 0 {
		return text[1:2], 2
	}
	if len(text) >= 12 && text[1] == 'u' && text[6:8] == `\u` {
		high, _ := strconv.ParseUint(text[2:6], 16, 16) // zero for junk, which is no surrogate
		low, _ := strconv.ParseUint(text[8:12], 16, 16)
		if r := utf16.DecodeRune(rune(high), rune(low)); r != unicode.ReplacementChar {
			return string(r), 12
		}
	}
	r, multibyte, rest, err := strconv.UnquoteChar(text, 0)
	switch {
	case err != nil:
		return "", 0
	case multibyte:
		return string(r), len(text) - len(rest)
	}
	return string([]byte{byte(r)}), len(text) - len(rest)
}

func readEntity(text string) (string, int) {
	const longest = len("&DiacriticalGrave;") // of those that stand for ASCII
	entity := text[:strings.IndexByte(text[:min(len(text), longest)], ';')+1]
	meaning := html.UnescapeString(entity)
	if len(meaning) >= len(entity) || strings.Count(entity, "&") > 1 {
		return "", 0
	}
	return meaning, len(entity)
}

func readPercent(text string) (string, int) {
	meaning, err := hex.DecodeString(text[1:min(len(text), 3)])
	if err != nil || len(meaning) == 0 {
		return "", 0
	}
	return string(meaning), 3
}
