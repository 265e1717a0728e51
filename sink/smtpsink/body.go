package smtpsink

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"mime"
	"mime/quotedprintable"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxLine is the longest line that SMTP carries, without its line break.
const maxLine = 998

// readContentType returns the media type that given names, and the header to send for it.
func readContentType(given string, body []byte) (kind, value string, err error) {
	// Spaces stay as they are, since a quoted parameter may hold several.
	value = strings.Join(strings.FieldsFunc(given, unicode.IsControl), " ")
	value = cmp.Or(strings.Trim(value, " ;"), "text/plain")
	kind, params, err := mime.ParseMediaType(value)
	charset := params["charset"]
	switch {
	case err != nil, !strings.Contains(kind, "/"), strings.ContainsFunc(charset, invisible):
		return "", "", fmt.Errorf("header Content-Type is %.64q; write a media type, such as text/html or application/pdf", value)
	case strings.HasPrefix(kind, "multipart/") && (params["boundary"] == "" || !bytes.Contains(body, []byte("--"+params["boundary"]))):
		return "", "", errors.New("header Content-Type is multipart, so it needs a boundary parameter that is in the body")
	case !isASCII(value):
		value = mime.FormatMediaType(kind, params)
	}
	// Without a charset, a reader would take text for ASCII.
	if charset == "" && strings.HasPrefix(kind, "text/") && (kind == "text/plain" || kind == "text/html" || !isASCII(body) && utf8.Valid(body)) {
		value += "; charset=UTF-8"
	}
	return kind, value, checkFoldable("Content-Type", value)
}

// encoding is a Content-Transfer-Encoding.
type encoding string

const (
	sevenBit        encoding = "7bit"
	eightBit        encoding = "8bit"
	quotedPrintable encoding = "quoted-printable"
	base64Lines     encoding = "base64"
)

func encodingFor(kind string, body []byte) (encoding, error) {
	switch family, _, _ := strings.Cut(kind, "/"); {
	case family == "text":
		return quotedPrintable, nil
	case family != "multipart" && family != "message":
		return base64Lines, nil
	}
	// MIME lets only the parts of these be encoded, so they must be fit to send.
	number := 0
	for line := range bytes.Lines(body) {
		number++
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		if len(line) > maxLine || bytes.ContainsAny(line, "\r\x00") {
			return "", fmt.Errorf("line %d of the %s body has over %d bytes, a NUL or a lone CR, which mail cannot carry; encode that part in base64", number, kind, maxLine)
		}
	}
	if isASCII(body) {
		return sevenBit, nil
	}
	return eightBit, nil
}

// write encodes body so that it decodes to the same bytes. An error in writing
// stays in w, whose Flush returns it.
func (e encoding) write(w *bufio.Writer, body []byte) {
	switch e {
	case quotedPrintable:
		// The body's line breaks are encoded, since servers and mailboxes rewrite
		// real ones. A soft break follows each, so that the source stays readable.
		text := quotedprintable.NewWriter(w)
		text.Binary = true
		for line := range bytes.Lines(body) {
			_, _ = text.Write(line)
			_ = text.Close() // only flushes
			_, _ = w.WriteString("=\r\n")
		}
	case base64Lines:
		const bytesPerLine = 57 // 76 characters
		for chunk := range slices.Chunk(body, bytesPerLine) {
			_, _ = w.Write(append(base64.StdEncoding.AppendEncode(w.AvailableBuffer(), chunk), "\r\n"...))
		}
	default:
		_, _ = w.Write(body)
	}
}
