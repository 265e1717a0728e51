package smtpsink

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"net/mail"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/sink"
	"github.com/parsec/parsec/sink/internal/wireid"
)

// specials may not appear in the first half of a Message-ID.
const specials = `()<>[]:;@\,."`

// outgoing is a mail and its envelope.
type outgoing struct {
	from          string // in angle brackets, as is each of to
	to            []string
	international bool // an address needs SMTPUTF8
	head, body    []byte
	encoding      encoding
}

// compose makes the mail for m, or says why no server could take it.
func compose(from *mail.Address, m sink.Message) (*outgoing, error) {
	people, err := readRecipients(m.Recipient)
	if err != nil {
		return nil, err
	}
	var head header
	var givenType string
	// Sorted, so that names that differ only in case give the same mail each time.
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		if strings.EqualFold(name, "Content-Type") {
			givenType = m.Headers[name]
		} else if err := head.addGiven(name, m.Headers[name]); err != nil {
			return nil, err
		}
	}
	kind, contentType, err := readContentType(givenType, m.Body)
	if err != nil {
		return nil, err
	}
	out := &outgoing{from: path(from), to: people.envelope(), body: m.Body}
	out.international = !isASCII(out.from + strings.Join(out.to, ""))
	if out.encoding, err = encodingFor(kind, m.Body); err != nil {
		return nil, err
	}
	if kind == "message/rfc822" {
		out.head, out.body, err = splitFinished(m.Body, people)
		return out, err
	}
	if m.ID == "" {
		m.ID = sink.NewID()
	}
	head.add("Date", time.Now().Format(time.RFC1123Z))
	head.add("Message-ID", "<"+wireid.Of(m.ID, specials)+"@"+domain(from)+">")
	head.addAddresses("From", from)
	head.addAddresses("To", people.to...)
	head.addAddresses("Cc", people.cc...)
	head.add("Subject", subject(m.Subject))
	head.add("MIME-Version", "1.0")
	head.add("Content-Type", contentType)
	head.add("Content-Transfer-Encoding", string(out.encoding))
	out.head = append(head, "\r\n"...)
	return out, nil
}

// splitFinished checks a mail that its sender made, and returns its header and
// the rest. It leaves out a Bcc header, which every recipient would see.
func splitFinished(content []byte, people recipients) (head, rest []byte, err error) {
	rest = bytes.TrimPrefix(content, []byte("\ufeff"))
	parsed, err := mail.ReadMessage(bytes.NewReader(rest))
	if err != nil || len(parsed.Header) == 0 {
		return nil, nil, errors.New("the body is not a finished mail, as Content-Type: message/rfc822 says; it must start with its headers")
	}
	for _, list := range parsed.Header["Bcc"] {
		if list != "" && !people.includes(list) {
			return nil, nil, errors.New("the mail's Bcc header names someone who would get nothing; put them in recipient.bcc")
		}
	}
	hidden := false
	for line := range bytes.Lines(rest) {
		if len(bytes.TrimRight(line, "\r\n")) == 0 {
			break
		}
		if line[0] != ' ' && line[0] != '\t' {
			hidden = bytes.EqualFold(line[:min(len(line), len("Bcc:"))], []byte("Bcc:"))
		}
		if rest = rest[len(line):]; !hidden {
			head = append(head, line...)
		}
	}
	return head, rest, nil
}

// writeTo writes the mail's content.
func (o *outgoing) writeTo(w io.Writer) error {
	buffered := bufio.NewWriter(w)
	_, _ = buffered.Write(o.head) // Flush returns its error
	o.encoding.write(buffered, o.body)
	return buffered.Flush()
}
