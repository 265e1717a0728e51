package dlq

import (
	"maps"
	"slices"
	"strings"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/sink"
)

// Patch is a correction to a stored message. What it does not name stays as it
// is, credentials, tenant and order key included. But if there is no order key, a
// tenant that was made from the recipient follows the new recipient.
type Patch struct {
	Subject *string
	Body    *[]byte
	// Recipient and Headers add or replace entries. Header names match in any
	// letter case.
	Recipient map[string]string
	Headers   map[string]string
	// RemoveRecipient and RemoveHeaders delete entries.
	RemoveRecipient []string
	RemoveHeaders   []string
}

// fields names what the patch touches.
func (p *Patch) fields() []string {
	var fields []string
	if p.Subject != nil {
		fields = append(fields, "subject")
	}
	if p.Body != nil {
		fields = append(fields, "body")
	}
	for _, name := range append(slices.Sorted(maps.Keys(p.Recipient)), p.RemoveRecipient...) {
		fields = append(fields, "recipient."+record.Cut(name, 64))
	}
	for _, name := range append(slices.Sorted(maps.Keys(p.Headers)), p.RemoveHeaders...) {
		fields = append(fields, "headers."+record.Cut(name, 64))
	}
	return fields
}

func (p *Patch) apply(m sink.Message, routes bool) (sink.Message, error) {
	invalid := errcode.InvalidArgument.Errorf
	if len(p.fields()) == 0 {
		return m, invalid("the edit changes nothing; give a recipient, subject, header or body")
	}
	// A masked value that was copied back would destroy the real one.
	for key, value := range p.Recipient {
		if strings.HasSuffix(value, secret.Mask) && (secret.IsURL(key, value) || secret.IsURL(key, m.Recipient[key])) {
			return m, invalid("recipient.%.64s is masked; give the whole URL, or leave it out to keep the stored one", key)
		}
	}
	for name, value := range p.Headers {
		if value == secret.Mask && secret.IsHeader(name) {
			return m, invalid("header %.64q is masked; give its value, or leave it out to keep the stored one", name)
		}
	}
	m.ID = sink.NewID()
	if p.Subject != nil {
		m.Subject = *p.Subject
	}
	if p.Body != nil {
		m.Body = *p.Body
	}
	old := sink.Message{Recipient: m.Recipient}
	m.Recipient = patchMap(m.Recipient, p.Recipient, p.RemoveRecipient, func(name string) string { return name })
	if m.OrderKey == "" && m.Tenant != "" && !maps.Equal(m.Recipient, old.Recipient) && tenant.Matches(&old, m.Tenant) {
		m.Tenant = tenant.Of(&sink.Message{Recipient: m.Recipient}, routes)
	}
	m.Headers = patchMap(m.Headers, p.Headers, p.RemoveHeaders, strings.ToLower)
	return m, nil
}

// patchMap applies set and remove to old. Names are the same if fold makes them so.
func patchMap(old, set map[string]string, remove []string, fold func(string) string) map[string]string {
	if len(set)+len(remove) == 0 {
		return old
	}
	gone := map[string]bool{}
	for _, name := range slices.AppendSeq(slices.Clone(remove), maps.Keys(set)) {
		gone[fold(name)] = true
	}
	patched := map[string]string{}
	maps.Copy(patched, old)
	maps.DeleteFunc(patched, func(name, _ string) bool { return gone[fold(name)] })
	maps.Copy(patched, set)
	return patched
}
