package dlq

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/charlievieth/strcase"
	"github.com/charlievieth/strcase/bytcase"

	"github.com/parsec/parsec/internal/attempt"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/tenant"
)

// Filter selects items. An item must match every field that is set.
type Filter struct {
	// Since and Until bound At. Since is included, and Until is not.
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Reason Reason    `json:"reason,omitempty"`
	// Error is looked for in the last error, in any letter case.
	Error string `json:"error,omitempty"`
	// Search is looked for, in any letter case, in the message id, tenant, order
	// key, subject, body, recipient, headers and last error, but not in credentials.
	Search string `json:"search,omitempty"`
	// Recipient is the whole of one of the recipient's values, in any letter case.
	// A * stands for any text. The masked part of a URL is matched only by the
	// whole URL, with no *.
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

// masked returns the filter as the audit trail may show it.
func (f Filter) masked() *Filter {
	if shown := secret.URL(f.Recipient); strings.Contains(f.Recipient, "://") && !strings.HasPrefix(shown, f.Recipient) {
		f.Recipient = shown
	}
	return &f
}

const maxFilterText = 1024

// condition is one field of a Filter that needs the decoded message. The
// message's fields stand verbatim in a record's Data, so possible can rule out
// most records before they are decoded.
type condition struct {
	possible func(*Record) bool
	holds    func(*Item) bool
}

// matcher applies a valid filter. It is not safe for concurrent use.
type matcher struct {
	Filter
	conditions []condition
	causes     causeNamer
}

// Normalize checks the filter, and spells its reason, cause and state as items do.
func (f *Filter) Normalize() (err error) {
	invalid := errcode.InvalidArgument.Errorf
	if f.Reason != "" {
		if f.Reason, err = attempt.ParseReason(string(f.Reason)); err != nil {
			return err
		}
	}
	if f.Cause != "" {
		if f.Cause = strings.ToLower(strings.TrimSpace(f.Cause)); !isCauseKey(f.Cause) {
			return invalid("%.64q is not the key of a cause; the list of causes gives them", f.Cause)
		}
	}
	if f.State != "" {
		if f.State = State(strings.ToLower(strings.TrimSpace(string(f.State)))); !slices.Contains(states(), f.State) {
			return invalid("%.64q is not a state; the states are %v", f.State, states())
		}
	}
	switch longest := max(len(f.Error), len(f.Search), len(f.Recipient)); {
	case !f.Since.IsZero() && !f.Until.IsZero() && !f.Since.Before(f.Until):
		return invalid("since (%s) must be before until (%s)", f.Since.Format(time.RFC3339), f.Until.Format(time.RFC3339))
	case longest > maxFilterText:
		return invalid("a filter's text is %d bytes, over the limit of %d", longest, maxFilterText)
	case !utf8.ValidString(f.Recipient):
		return invalid("the recipient filter is not UTF-8 text; write * for the other bytes")
	case strings.HasSuffix(f.Recipient, secret.Mask):
		// Copied from a list, it would be taken for wildcards and select every URL of its host.
		return invalid("the recipient %.140q is masked; give the whole URL or a tenant, or end it in one * for every URL of that host", f.Recipient)
	}
	return tenant.Check("tenant", f.Tenant)
}

func (f Filter) matcher() (*matcher, error) {
	if f.State != "" {
		return nil, errcode.InvalidArgument.Errorf("the state filter is for the outbox; a dead letter has no state, so filter by reason")
	}
	if err := f.Normalize(); err != nil {
		return nil, err
	}
	m := &matcher{Filter: f}
	add := func(text string, build func(string) condition) {
		if text != "" {
			m.conditions = append(m.conditions, build(text))
		}
	}
	add(f.MessageID, hasMessageID)
	add(f.Tenant, hasTenant)
	add(f.Recipient, hasRecipient)
	add(f.Search, hasText)
	return m, nil
}

func (m *matcher) match(r *Record) bool {
	switch {
	case !m.Since.IsZero() && r.At.Before(m.Since),
		!m.Until.IsZero() && !r.At.Before(m.Until),
		m.Reason != "" && r.Reason != m.Reason,
		m.Error != "" && !strcase.Contains(r.Error, m.Error),
		m.Cause != "" && m.causes.name(r) != m.Cause,
		slices.ContainsFunc(m.conditions, func(c condition) bool { return !c.possible(r) }):
		return false
	case len(m.conditions) == 0:
		return true
	}
	item := r.item()
	return !slices.ContainsFunc(m.conditions, func(c condition) bool { return !c.holds(&item) })
}

func hasMessageID(id string) condition {
	encoded := record.AppendString(nil, id)
	return condition{
		possible: func(r *Record) bool { return bytes.Contains(record.AfterBody(r.Data), encoded) },
		holds:    func(it *Item) bool { return it.Message.ID == id },
	}
}

func hasTenant(name string) condition {
	// A record holds the name itself, or what the name was made from.
	encoded, source := record.AppendString(nil, name), []byte(tenantSource(name))
	return condition{
		possible: func(r *Record) bool {
			fields := record.AfterBody(r.Data)
			return bytes.Contains(fields, encoded) || bytcase.Contains(fields, source)
		},
		holds: func(it *Item) bool { return tenant.Matches(&it.Message, name) },
	}
}

// tenantSource returns text, perhaps empty, that is in every recipient from which
// package tenant would make this name.
func tenantSource(name string) string {
	pieces := strings.FieldsFunc(name, func(r rune) bool { return r == '=' || r == ',' || r == '%' || r >= utf8.RuneSelf })
	if len(pieces) == 0 {
		return ""
	}
	// What follows # is a digest. Outside ASCII, a host may have been percent-encoded.
	source, _, _ := strings.Cut(pieces[len(pieces)-1], "#")
	return source
}

func hasRecipient(pattern string) condition {
	pieces := strings.Split(pattern, "*")
	longest := []byte(slices.MaxFunc(pieces, func(a, b string) int { return cmp.Compare(len(a), len(b)) }))
	whole := regexp.MustCompile(`(?is)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`) + `$`)
	return condition{
		possible: func(r *Record) bool { return bytcase.Contains(record.AfterBody(r.Data), longest) },
		holds: func(it *Item) bool {
			for key, value := range it.Recipient {
				if secret.IsURL(key, value) && len(pieces) > 1 {
					value = secret.URL(value) // or wildcards could find out the secret a letter at a time
				}
				if whole.MatchString(value) {
					return true
				}
			}
			return false
		},
	}
}

func hasText(text string) condition {
	asBytes := []byte(text)
	in := func(field string) bool { return strcase.Contains(field, text) }
	inValues := func(m map[string]string) bool {
		for _, value := range m {
			if in(strings.TrimSuffix(value, secret.Mask)) {
				return true
			}
		}
		return false
	}
	return condition{
		possible: func(r *Record) bool { return in(r.Error) || bytcase.Contains(r.Data, asBytes) },
		holds: func(it *Item) bool {
			shown := *it
			shown.Mask()
			return in(it.LastError) || in(it.Message.ID) || in(it.Tenant) || in(it.OrderKey) || in(it.Subject) ||
				bytcase.Contains(it.Body, asBytes) || inValues(shown.Recipient) || inValues(shown.Headers)
		},
	}
}
