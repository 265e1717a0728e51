package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// escaper rewrites each character that can drive a terminal, but for the line
// feed, as \uXXXX, and a byte that is not UTF-8 as \xXX. In JSON such characters
// occur only inside strings, so the result is JSON with the same meaning.
type escaper struct{ transform.NopResetter }

func (escaper) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for nSrc < len(src) {
		if len(dst)-nDst < len(`\u0000`) {
			return nDst, nSrc, transform.ErrShortDst
		}
		if c := src[nSrc]; c >= ' ' && c < 0x7f || c == '\n' {
			dst[nDst] = c
			nDst, nSrc = nDst+1, nSrc+1
			continue
		}
		if !atEOF && !utf8.FullRune(src[nSrc:]) {
			return nDst, nSrc, transform.ErrShortSrc
		}
		r, size := utf8.DecodeRune(src[nSrc:])
		switch {
		case r == utf8.RuneError && size == 1:
			nDst += copy(dst[nDst:], fmt.Sprintf(`\x%02x`, src[nSrc]))
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			nDst += copy(dst[nDst:], fmt.Sprintf(`\u%04x`, r))
		default:
			nDst += copy(dst[nDst:], src[nSrc:nSrc+size])
		}
		nSrc += size
	}
	return nDst, nSrc, nil
}

func escape(text string) string {
	escaped, _, _ := transform.String(escaper{}, text)
	return escaped
}

// escaping returns a writer that escapes. It holds back nothing but a
// character that is cut short, so it needs no Close after whole lines.
func escaping(w io.Writer) io.Writer { return transform.NewWriter(w, escaper{}) }

// oneLine is escape for text that must stay on its line.
func oneLine(text string) string {
	return escape(strings.NewReplacer("\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(text))
}

// shorten cuts text to about n characters.
func shorten(text string, n int) string {
	if short := fmt.Sprintf("%.*s", n, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}
