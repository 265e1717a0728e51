// Package secret decides which parts of a message are credentials, and keeps
// them out of text that is shown or stored.
package secret

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strconv"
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
	if u.User != nil {
		parts = append(parts, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	if password == "" {
		parts = append(parts, u.User.Username()) // a lone user is a token
	}
	for _, path := range []string{u.Path, u.EscapedPath()} {
		if path = strings.TrimPrefix(path, "/"); path != "" {
			parts = append(parts, "/"+path)
		}
	}
	// A lone segment or value is masked only if it is long enough to be a token.
	pieces := append(strings.Split(u.Path, "/"), u.User.Username())
	for name, values := range u.Query() {
		if IsHeader(name) {
			parts = append(parts, values...)
		} else {
			pieces = append(pieces, values...)
		}
	}
	return append(parts, slices.DeleteFunc(pieces, func(s string) bool { return len(s) < 12 })...)
}

// InHeaders lists the values of the credential headers, with and without a
// leading scheme such as "Bearer", and the value of each cookie.
func InHeaders(headers map[string]string) []string {
	var values []string
	for name, value := range headers {
		if !IsHeader(name) {
			continue
		}
		value = strings.TrimSpace(value)
		_, token, _ := strings.Cut(value, " ")
		values = append(values, value, strings.TrimSpace(token))
		if strings.EqualFold(name, "Cookie") {
			for cookie := range strings.SplitSeq(value, ";") {
				_, content, _ := strings.Cut(cookie, "=")
				values = append(values, strings.Trim(content, `" `))
			}
		}
	}
	return values
}

// Scrub returns text with each of secrets masked, also where it is escaped for
// JSON, HTML or a URL.
func Scrub(text string, secrets []string) string {
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, s := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		if len(s) < minLength || len(s) > len(text) {
			continue
		}
		for _, spelling := range spellings(s) {
			text = strings.ReplaceAll(text, spelling, Mask)
		}
	}
	return text
}

func spellings(s string) []string {
	quoted, _ := json.Marshal(s) // a string always encodes
	inJSON := string(quoted[1 : len(quoted)-1])
	quotedGo := strconv.Quote(s) // as JSON encoders that leave <, > and & alone write it
	inGo := quotedGo[1 : len(quotedGo)-1]
	return slices.Compact([]string{
		inJSON, inGo, strings.ReplaceAll(inGo, "/", `\/`), html.EscapeString(s), url.QueryEscape(s), url.PathEscape(s), s,
	})
}

// RecipientURL is the recipient field that may hold a secret URL.
const RecipientURL = "url"

// InMessage lists the credentials that a message carries.
func InMessage(recipient, headers map[string]string) []string {
	secrets := InHeaders(headers)
	if url, ok := recipient[RecipientURL]; ok {
		secrets = append(secrets, InURL(url)...)
	}
	return secrets
}
