package smtpsink

import (
	"errors"
	"fmt"
	"maps"
	"net/mail"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"github.com/parsec/parsec/sink/internal/recipient"
)

const maxAddress = 254

// recipients are the people who get a mail.
type recipients struct {
	to, cc, bcc []*mail.Address
}

// readRecipients reads a message's recipient. A key that it does not know is a
// label, such as "customer", unless it plainly asks for something.
func readRecipients(fields map[string]string) (r recipients, err error) {
	lists := map[string]*[]*mail.Address{"address": &r.to, "cc": &r.cc, "bcc": &r.bcc}
	var name string
	var others []string
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		value := strings.TrimSpace(fields[key])
		switch list := lists[recipient.Key(key)]; {
		case value == "":
		case list != nil:
			addresses, err := parseAddresses(value)
			if err != nil {
				return r, fmt.Errorf("recipient.%s: %w", key, err)
			}
			*list = append(*list, addresses...)
		case recipient.Key(key) == "name":
			name = value
		default:
			others = append(others, key)
		}
	}
	for _, key := range others {
		if advice := r.misplaced(key, fields[key]); advice != "" {
			return r, fmt.Errorf("recipient.%.64s would be ignored; %s", key, advice)
		}
	}
	if len(r.to) == 0 {
		return r, errors.New("the message has no recipient.address")
	}
	if name != "" {
		r.to[0].Name = name
		if err := normalize(r.to[0]); err != nil {
			return r, fmt.Errorf("recipient.name: %w", err)
		}
	}
	return r, nil
}

// misplaced says what to do in place of a key, or returns "" if it is only a label.
func (r recipients) misplaced(key, value string) string {
	switch recipient.Key(key) {
	case "to", "email", "emails", "mail", "mailto", "emailaddress", "addresses", "recipient", "recipients":
		if strings.Contains(value, "@") && !r.includes(value) {
			return "put addresses in recipient.address, cc or bcc"
		}
	case "from", "sender":
		return "the sender is the sink's from setting"
	case "replyto":
		return "use a Reply-To header"
	case "subject":
		return "use the message's subject"
	case "attachment", "attachments":
		return "send a finished mail, with Content-Type: message/rfc822"
	}
	return ""
}

// includes reports whether everyone in a list of addresses gets the mail.
func (r recipients) includes(list string) bool {
	addresses, err := parseAddresses(list)
	all := slices.Concat(r.to, r.cc, r.bcc)
	return err == nil && !slices.ContainsFunc(addresses, func(a *mail.Address) bool {
		return !slices.ContainsFunc(all, func(b *mail.Address) bool { return strings.EqualFold(a.Address, b.Address) })
	})
}

// envelope lists each address once, in angle brackets.
func (r recipients) envelope() []string {
	var paths []string
	seen := map[string]bool{}
	for _, address := range slices.Concat(r.to, r.cc, r.bcc) {
		if !seen[address.Address] {
			seen[address.Address], paths = true, append(paths, path(address))
		}
	}
	return paths
}

// path is an address as MAIL and RCPT take it.
func path(address *mail.Address) string { return (&mail.Address{Address: address.Address}).String() }

// parseAddress reads exactly one address, with or without a name.
func parseAddress(text string) (*mail.Address, error) {
	address, err := mail.ParseAddress(strings.TrimSpace(text))
	if err != nil {
		return nil, fmt.Errorf("%.100q is not one mail address: %w", text, err)
	}
	return address, normalize(address)
}

// parseAddresses reads addresses that are separated by commas.
func parseAddresses(text string) ([]*mail.Address, error) {
	if !strings.ContainsAny(text, ",;") {
		address, err := parseAddress(text)
		return []*mail.Address{address}, err
	}
	addresses, err := mail.ParseAddressList(oneLine(text))
	if err != nil {
		return nil, fmt.Errorf("%.100q is not a list of mail addresses with commas between them: %w", text, err)
	}
	for _, address := range addresses {
		if err := normalize(address); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

// normalize puts the domain of address in ASCII and its name on one line.
func normalize(address *mail.Address) error {
	if host := domain(address); !isASCII(host) {
		ascii, err := idna.Lookup.ToASCII(host)
		if err != nil {
			return fmt.Errorf("%.100q is not a mail address: %w", address.Address, err)
		}
		address.Address = strings.TrimSuffix(address.Address, host) + ascii
	}
	address.Name = oneLine(address.Name)
	if len(address.Address) > maxAddress || len(address.Name) > maxAddress {
		return fmt.Errorf("%.100q is too long: an address, or its name, has at most %d bytes", address.Address, maxAddress)
	}
	return nil
}

func domain(address *mail.Address) string {
	return address.Address[strings.LastIndexByte(address.Address, '@')+1:]
}
