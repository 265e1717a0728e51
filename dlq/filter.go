package dlq

import (
	"bytes"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/tenant"
)

// Filter selects items. An item must match every field that is set. Text is
// matched as a substring, in any letter case; credentials are never searched.
type Filter struct {
	// Since and Until bound At. Since is included, and Until is not.
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Reason Reason    `json:"reason,omitempty"`
	// Error is looked for in the last error.
	Error string `json:"error,omitempty"`
	// Search is looked for in the message id, subject, body, recipient,
	// headers and last error.
	Search string `json:"search,omitempty"`
	// Recipient is looked for in the recipient's values.
	Recipient string `json:"recipient,omitempty"`
	// Cause is the Key of a Cause.
	Cause string `json:"cause,omitempty"`
	// Tenant is the whole tenant, in its exact letter case. An item that was stored
	// with none has the one that is made from its recipient.
	Tenant string `json:"tenant,omitempty"`
	// MessageID is the whole message id, in its exact letter case.
	MessageID string `json:"message_id,omitempty"`
	// State selects among the items of an outbox. A Queue refuses it.
	State State `json:"state,omitempty"`
}

// IsZero reports whether the filter selects everything.
func (f Filter) IsZero() bool {
	return f.Since.IsZero() && f.Until.IsZero() && f == Filter{Since: f.Since, Until: f.Until}
}

const maxFilterText = 1024

// matcher applies a valid filter. It is not safe for concurrent use.
type matcher struct {
	Filter
	error, search, recipient needle
	causes                   causeNamer
}

func (f Filter) matcher() (*matcher, error) {
	invalid := errcode.InvalidArgument.Errorf
	if f.State != "" {
		return nil, invalid("the state filter is for the outbox; a dead letter has no state, so filter by reason")
	}
	err := tenant.Check("tenant", f.Tenant)
	if err != nil {
		return nil, err
	}
	if f.Reason != "" {
		if f.Reason, err = attempt.ParseReason(string(f.Reason)); err != nil {
			return nil, err
		}
	}
	if f.Cause != "" {
		if f.Cause = strings.ToLower(strings.TrimSpace(f.Cause)); !isCauseKey(f.Cause) {
			return nil, invalid("%.64q is not the key of a cause; the list of causes gives them", f.Cause)
		}
	}
	if !f.Since.IsZero() && !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return nil, invalid("since (%s) must be before until (%s)", f.Since.Format(time.RFC3339), f.Until.Format(time.RFC3339))
	}
	if n := max(len(f.Error), len(f.Search), len(f.Recipient)); n > maxFilterText {
		return nil, invalid("a filter's text is %d bytes, over the limit of %d", n, maxFilterText)
	}
	return &matcher{Filter: f, error: newNeedle(f.Error), search: newNeedle(f.Search), recipient: newNeedle(f.Recipient)}, nil
}

func (m *matcher) match(r *Record) bool {
	switch {
	case !m.Since.IsZero() && r.At.Before(m.Since),
		!m.Until.IsZero() && !r.At.Before(m.Until),
		m.Reason != "" && r.Reason != m.Reason,
		!m.error.inText(r.Error),
		m.Cause != "" && m.causes.name(r) != m.Cause:
		return false
	case m.Search == "" && m.Recipient == "" && m.Tenant == "" && m.MessageID == "":
		return true
	}
	// Every field stands verbatim in Data, so most records need no decoding.
	inError := m.search.inText(r.Error)
	if !m.recipient.in(r.Data) || !inError && !m.search.in(r.Data) {
		return false
	}
	item := r.item()
	if m.Tenant != "" && !tenant.Matches(&item.Message, m.Tenant) || m.MessageID != "" && item.Message.ID != m.MessageID {
		return false
	}
	item.mask()
	return (m.Recipient == "" || m.recipient.inValues(item.Recipient)) &&
		(inError || m.search.inText(item.Message.ID) || m.search.inText(item.Subject) || m.search.in(item.Body) ||
			m.search.inValues(item.Recipient) || m.search.inValues(item.Headers))
}

// needle finds text in any letter case. The empty needle is in everything.
type needle struct {
	lower []byte
	ascii bool
	buf   []byte
}

func newNeedle(text string) needle {
	return needle{lower: bytes.ToLower([]byte(text)), ascii: utf8.RuneCountInString(text) == len(text) && utf8.ValidString(text)}
}

func (n *needle) inValues(m map[string]string) bool {
	for _, value := range m {
		if n.inText(strings.TrimSuffix(value, secret.Mask)) {
			return true
		}
	}
	return false
}

func (n *needle) inText(text string) bool {
	if len(n.lower) == 0 {
		return true
	}
	n.buf = append(n.buf[:0], text...)
	return n.in(n.buf)
}

func (n *needle) in(text []byte) bool {
	if len(n.lower) == 0 {
		return true
	}
	// Jumping between first letters is fast, until text is full of near misses.
	const maxMisses = 64
	if n.ascii {
		misses := 0
		for _, first := range [2]byte{n.lower[0], byte(unicode.ToUpper(rune(n.lower[0])))} {
			for rest := text; misses <= maxMisses; misses++ {
				at := bytes.IndexByte(rest, first)
				if at < 0 || len(rest)-at < len(n.lower) {
					break
				}
				if bytes.EqualFold(rest[at:at+len(n.lower)], n.lower) {
					return true
				}
				rest = rest[at+1:]
			}
		}
		if misses <= maxMisses {
			return false
		}
	}
	return bytes.Contains(bytes.ToLower(text), n.lower)
}
