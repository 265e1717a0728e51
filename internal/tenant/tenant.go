// Package tenant says whose message it is when the sender did not.
package tenant

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/secret"
	"github.com/parsec/parsec/sink"
)

// MaxBytes bounds a tenant, and an order key.
const MaxBytes = 256

// Check refuses a tenant or an order key, as field says, that is too long or is not text.
func Check(field, value string) error {
	switch {
	case len(value) > MaxBytes:
		return errcode.InvalidArgument.Errorf("the %s is %d bytes, over the limit of %d", field, len(value), MaxBytes)
	case !utf8.ValidString(value):
		return errcode.InvalidArgument.Errorf("the %s %.64q is not UTF-8 text", field, value)
	}
	return nil
}

// Of returns the tenant of m: its own, or else the host of its recipient's URL,
// or else, on a sink that routes, a name made from its recipient.
func Of(m *sink.Message, routes bool) string {
	if m.Tenant != "" || len(m.Recipient) == 0 {
		return m.Tenant
	}
	if address, ok := m.Recipient[secret.RecipientURL]; ok {
		if u, err := url.Parse(strings.TrimSpace(address)); err == nil && u.Host != "" && Check("", u.Host) == nil {
			return strings.ToLower(u.Host)
		}
	}
	if !routes {
		return ""
	}
	return fromRecipient(m.Recipient)
}

// Matches reports whether name, which is not empty, is the tenant of a stored
// message. A name made from a recipient is too particular to match by accident,
// so it does not matter whether the sink routes.
func Matches(m *sink.Message, name string) bool { return Of(m, true) == name }

// fromRecipient writes a recipient as "key=value,…". Pairs that could be secret,
// or that would not read back plainly, give way to a digest of the whole.
func fromRecipient(recipient map[string]string) string {
	const digestBytes = 8
	var shown []string
	digest, size := sha256.New(), 0
	for _, key := range slices.Sorted(maps.Keys(recipient)) {
		value := recipient[key]
		fmt.Fprintf(digest, "%q%q", key, value)
		pair := key + "=" + value
		if plain(key) && plain(value) && !secret.IsHeader(key) && size+len(pair) < MaxBytes-2*digestBytes-1 {
			shown, size = append(shown, pair), size+len(pair)+1
		}
	}
	name := strings.Join(shown, ",")
	if len(shown) < len(recipient) {
		name += fmt.Sprintf("#%x", digest.Sum(nil)[:digestBytes])
	}
	return name
}

// plain reports whether text is a short word, id or mail address, and so not a URL.
func plain(text string) bool {
	return len(text) <= 64 && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.@+ ", r)
	})
}
