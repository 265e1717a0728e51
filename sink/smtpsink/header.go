package smtpsink

import (
	"encoding/base64"
	"fmt"
	"mime"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
	"unicode"
)

const (
	// foldAt is the length past which a header's line is folded, if it has a space.
	foldAt = 78
	// maxWord keeps a header's line, which folds only at spaces, under maxLine.
	maxWord = 900
)

// header is the lines of a mail's header.
type header []byte

// add appends a field whose value is one line, already encoded.
func (h *header) add(name, value string) {
	*h = append(*h, name+":"...)
	length := len(name) + 1
	for i, word := range strings.Split(value, " ") {
		if i > 0 && word != "" && length+1+len(word) > foldAt {
			*h, length = append(*h, "\r\n"...), 0
		}
		*h, length = append(append(*h, ' '), word...), length+1+len(word)
	}
	*h = append(*h, "\r\n"...)
}

func (h *header) addAddresses(name string, addresses ...*mail.Address) {
	var list []string
	for _, address := range addresses {
		list = append(list, address.String())
	}
	if len(list) > 0 {
		h.add(name, strings.Join(list, ", "))
	}
}

// addGiven appends a header that the message brought, unless the sink sets it itself.
func (h *header) addGiven(name, value string) error {
	if name == "" || len(name) > 76 || strings.ContainsFunc(name, invisible) || strings.Contains(name, ":") {
		before, _, _ := strings.Cut(name, ":") // what follows may be a credential
		return fmt.Errorf("the header name that begins %.64q is not valid", before)
	}
	value = oneLine(value)
	switch name = textproto.CanonicalMIMEHeaderKey(name); name {
	case "To", "Cc", "Bcc", "Resent-To", "Resent-Cc", "Resent-Bcc":
		// Dropping it would pass for a delivery to people who got nothing.
		return fmt.Errorf("header %s is not allowed; put addresses in recipient.address, cc or bcc", name)
	case "From", "Sender", "Resent-From", "Resent-Sender", "Return-Path", "Subject", "Date", "Message-Id",
		"Mime-Version", "Content-Transfer-Encoding", "Content-Length":
		return nil
	case "Reply-To":
		addresses, err := parseAddresses(value)
		if err != nil {
			return fmt.Errorf("header Reply-To: %w", err)
		}
		h.addAddresses(name, addresses...)
		return nil
	case "Content-Disposition":
		if kind, params, err := mime.ParseMediaType(value); err == nil && !isASCII(value) {
			value = mime.FormatMediaType(kind, params) // a file name has an encoding of its own
		}
	}
	value = mime.QEncoding.Encode("UTF-8", value)
	if err := checkFoldable(name, value); err != nil {
		return err
	}
	h.add(name, value)
	return nil
}

// subject returns text in a form that a mail reader shows as it was written.
func subject(text string) string {
	text = oneLine(text)
	if !isASCII(text) || checkFoldable("Subject", text) == nil && !strings.Contains(text, "=?") {
		return mime.QEncoding.Encode("UTF-8", text)
	}
	// The mime package never encodes ASCII, even if it cannot be folded or looks encoded.
	var words []string
	for chunk := range slices.Chunk([]byte(text), 45) {
		words = append(words, "=?UTF-8?b?"+base64.StdEncoding.EncodeToString(chunk)+"?=")
	}
	return strings.Join(words, " ")
}

// oneLine turns each run of spaces, line breaks and control characters into one space.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }), " ")
}

func checkFoldable(name, value string) error {
	length := 0
	for i := range len(value) {
		if i > 0 && value[i-1] == ' ' && value[i] != ' ' {
			length = 0
		}
		if length++; length > maxWord {
			return fmt.Errorf("header %s runs for more than %d bytes without a space, which mail cannot carry", name, maxWord)
		}
	}
	return nil
}

func isASCII[T string | []byte](text T) bool {
	for i := range len(text) {
		if text[i] > unicode.MaxASCII {
			return false
		}
	}
	return true
}
