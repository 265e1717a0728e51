// Package secret decides which parts of a message are credentials, and keeps
// them out of text that is shown or stored.
package secret

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
)

// Mask stands where a secret was.
const Mask = "***"

// minLength spares values so short that masking them would shred ordinary text.
const minLength = 4

// IsHeader reports whether a header of this name carries a credential.
func IsHeader(name string) bool {
	name = strings.ToLower(name)
	if strings.Contains(name, "idempotency") {
		return false
	}
	for _, word := range [...]string{"authoriz", "authentic", "cookie", "token", "secret", "passw", "credential", "signature", "apikey", "accesskey", "session", "jwt", "bearer", "hmac"} {
		if strings.Contains(name, word) {
			return true
		}
	}
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '-' || r == '_' || r == '.' }) {
		if word == "key" || word == "auth" {
			return true
		}
	}
	return false
}

// URL returns raw with all but its scheme and host masked.
func URL(raw string) string {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return Mask
	}
	return u.Scheme + "://" + u.Host + "/" + Mask
}

// InURL lists the parts of raw that may be secret, in the spellings in which an
// error or an echoing server would repeat them.
func InURL(raw string) []string {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return []string{raw}
	}
	password, _ := u.User.Password()
	parts := []string{u.User.String(), password, u.Fragment, u.RawQuery}
	for _, path := range []string{u.Path, u.EscapedPath()} {
		if path = strings.TrimPrefix(path, "/"); path != "" {
			parts = append(parts, "/"+path)
		}
	}
	// A lone segment or value is masked only if it is long enough to be a token.
	pieces := strings.Split(u.Path, "/")
	for _, values := range u.Query() {
		pieces = append(pieces, values...)
	}
	return append(parts, slices.DeleteFunc(pieces, func(s string) bool { return len(s) < 12 })...)
}

// InHeaders lists the values of the credential headers, with and without a
// leading scheme such as "Bearer".
func InHeaders(headers map[string]string) []string {
	var values []string
	for name, value := range headers {
		if IsHeader(name) {
			_, token, _ := strings.Cut(value, " ")
			values = append(values, value, token)
		}
	}
	return values
}

// Scrub returns text with each of secrets masked.
func Scrub(text string, secrets []string) string {
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, s := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		if len(s) >= minLength {
			text = strings.ReplaceAll(text, s, Mask)
		}
	}
	return text
}
