package smtpsink

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
	"unicode"

	gomail "github.com/wneessen/go-mail"
	"golang.org/x/net/idna"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/wireid"
)

const (
	// maxWord keeps a header's line, which folds only at spaces, under SMTP's 998 bytes.
	maxWord    = 900
	maxAddress = 254
	// specials may not appear in the first half of a Message-ID, or in a charset.
	specials = `()<>[]:;@\,."`
)

// letter is a mail and its envelope.
type letter struct {
	from, to      string // in angle brackets
	international bool   // an address needs SMTPUTF8
	content       *gomail.Msg
}

func compose(from *mail.Address, m sink.Message) (letter, error) {
	if m.Recipient["address"] == "" {
		return letter{}, errors.New("the message has no recipient.address")
	}
	to, err := parseAddress(m.Recipient["address"])
	if err != nil {
		return letter{}, fmt.Errorf("recipient.address: %w", err)
	}
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	content := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	content.SetAddrHeaderFromMailAddress(gomail.HeaderFrom, from)
	content.SetAddrHeaderFromMailAddress(gomail.HeaderTo, to)
	content.SetMessageIDWithValue(wireid.Of(m.ID, specials) + "@" + domain(from))
	content.Subject(subject(m.Subject))
	setBody(content, m.Body, gomail.TypeTextPlain, "")
	// Sorted, so that names that differ only in case give the same mail each time.
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		if err := setHeader(content, name, oneLine(m.Headers[name]), m.Body); err != nil {
			return letter{}, err
		}
	}
	return letter{
		from:          (&mail.Address{Address: from.Address}).String(),
		to:            (&mail.Address{Address: to.Address}).String(),
		international: !isASCII(from.Address + to.Address),
		content:       content,
	}, nil
}

func setHeader(content *gomail.Msg, name, value string, body []byte) error {
	if name == "" || len(name) > 76 || strings.ContainsFunc(name, invisible) || strings.Contains(name, ":") {
		before, _, _ := strings.Cut(name, ":") // what follows may be a credential
		return fmt.Errorf("the header name that begins %.64q is not valid", before)
	}
	switch name = textproto.CanonicalMIMEHeaderKey(name); name {
	case "To", "Cc", "Bcc", "Resent-To", "Resent-Cc", "Resent-Bcc":
		// Dropping it would pass for a delivery to people who got nothing.
		return fmt.Errorf("header %s is not allowed: mail goes to recipient.address alone; send one message for each recipient", name)
	case "From", "Sender", "Resent-From", "Resent-Sender", "Return-Path", "Subject", "Date", "Message-Id",
		"Mime-Version", "Content-Transfer-Encoding", "Content-Length":
		return nil // the sink's own
	case "Content-Type":
		kind, params, err := mime.ParseMediaType(cmp.Or(value, "text/plain"))
		charset := params["charset"]
		if err != nil || strings.HasPrefix(kind, "multipart/") || strings.ContainsAny(charset, specials) || strings.ContainsFunc(charset, invisible) {
			return fmt.Errorf("header Content-Type is %.64q; use text/plain or text/html", value)
		}
		if kind != string(gomail.TypeTextHTML) {
			kind = string(gomail.TypeTextPlain)
		}
		setBody(content, body, gomail.ContentType(kind), charset)
	case "Reply-To":
		addresses, err := mail.ParseAddressList(value)
		if err != nil {
			return fmt.Errorf("header Reply-To: %.100q is not a list of addresses: %w", value, err)
		}
		content.SetAddrHeaderFromMailAddress(gomail.HeaderReplyTo, addresses...)
	default:
		if isASCII(value) && hasLongWord(value) {
			return fmt.Errorf("header %s runs for more than %d bytes without a space, which mail cannot carry", name, maxWord)
		}
		content.SetGenHeader(gomail.Header(name), value)
	}
	return nil
}

func setBody(content *gomail.Msg, body []byte, kind gomail.ContentType, charset string) {
	write := func(w io.Writer) (int64, error) { return bytes.NewReader(body).WriteTo(w) }
	content.SetBodyWriter(kind, write, gomail.WithPartCharset(gomail.Charset(charset)))
}

// subject returns text in a form that a mail reader shows as it was written.
func subject(text string) string {
	text = oneLine(text)
	if !isASCII(text) || !hasLongWord(text) && !strings.Contains(text, "=?") {
		return text // go-mail encodes what is not ASCII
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

func hasLongWord(text string) bool {
	return slices.ContainsFunc(strings.Fields(text), func(word string) bool { return len(word) > maxWord })
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}

// parseAddress reads exactly one address, with or without a name, and gives its domain in ASCII.
func parseAddress(text string) (*mail.Address, error) {
	address, err := mail.ParseAddress(strings.TrimSpace(text))
	if err == nil && !isASCII(domain(address)) {
		var ascii string
		ascii, err = idna.Lookup.ToASCII(domain(address))
		address.Address = strings.TrimSuffix(address.Address, domain(address)) + ascii
	}
	if err != nil {
		return nil, fmt.Errorf("%.100q is not one mail address: %w", text, err)
	}
	address.Name = oneLine(address.Name)
	if len(address.Address) > maxAddress || len(address.Name) > maxAddress {
		return nil, fmt.Errorf("%.100q is too long: an address, or its name, has at most %d bytes", text, maxAddress)
	}
	return address, nil
}

func domain(address *mail.Address) string {
	return address.Address[strings.LastIndexByte(address.Address, '@')+1:]
}
