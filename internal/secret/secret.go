// Package secret decides which parts of a message are credentials, and keeps
// them out of text that is shown or stored.
package secret

import (
	"encoding/base64"
	"net/url"
	"strings"
)

// Mask stands where a secret was.
const Mask = "***"

// RecipientURL is the recipient field that may hold a secret URL.
const RecipientURL = "url"

// IsHeader reports whether a header of this name carries a credential.
func IsHeader(name string) bool {
	name = strings.ToLower(name)
	if strings.Contains(name, "idempotency") {
		return false
	}
	for _, part := range [...]string{
		"authoriz", "authentic", "cookie", "token", "secret", "passw", "passphrase", "passcode", "credential", "signature",
		"apikey", "appkey", "accesskey", "privatekey", "session", "jwt", "bearer", "hmac", "csrf", "xsrf", "assertion",
	} {
		if strings.Contains(name, part) {
			return true
		}
	}
	// These are too short to look for in the middle of a word.
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r < 'a' || r > 'z' }) {
		for _, ending := range [...]string{"key", "keys", "auth", "pwd", "pass"} {
			if strings.HasSuffix(word, ending) {
				return true
			}
		}
		if word == "sig" || word == "otp" || word == "creds" || strings.HasPrefix(word, "auth") && !strings.HasPrefix(word, "author") {
			return true
		}
	}
	return false
}

// URL returns raw with all but its scheme and host masked.
func URL(raw string) string {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Host == "" {
		return Mask
	}
	return u.Scheme + "://" + u.Host + "/" + Mask
}

// InMessage lists the credentials that a message carries.
func InMessage(recipient, headers map[string]string) []string {
	secrets := InHeaders(headers)
	for key, value := range recipient {
		if IsURL(key, value) {
			secrets = append(secrets, InURL(value)...)
		}
	}
	return secrets
}

// IsURL reports whether a recipient's value is to be masked as a URL.
func IsURL(key, value string) bool { return key == RecipientURL || strings.Contains(value, "://") }

// InURL lists the parts of raw that may be secret, each of which an error or a
// receiver may repeat alone.
func InURL(raw string) []string {
	raw = strings.TrimSpace(raw)
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return []string{raw}
	}
	parts := []string{u.Fragment, u.RawQuery}
	if u.User != nil {
		password, _ := u.User.Password()
		parts = append(parts, u.User.String(), base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
		parts = append(parts, inLogin(u.User.Username(), password)...)
	}
	for _, path := range [...]string{u.Path, u.EscapedPath()} {
		if path = strings.TrimPrefix(path, "/"); path != "" {
			parts = append(parts, "/"+path)
		}
	}
	for segment := range strings.FieldsFuncSeq(u.Path, func(r rune) bool { return strings.ContainsRune("/:;=", r) }) {
		if mayBeToken(segment) {
			parts = append(parts, segment)
		}
	}
	// url.ParseQuery would drop a pair that has a semicolon or a bad escape.
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if value == "" && mayBeToken(name) {
			value = name
		}
		decoded, _ := url.QueryUnescape(value) // empty if it has a bad escape
		parts = append(parts, value, decoded)
		// A value can hold more pairs, or a scheme and its token.
		for piece := range strings.FieldsFuncSeq(decoded, func(r rune) bool { return strings.ContainsRune(" ,:;=", r) }) {
			if mayBeToken(piece) {
				parts = append(parts, piece)
			}
		}
	}
	return parts
}

// InHeaders lists what InValue finds in each credential header.
func InHeaders(headers map[string]string) []string {
	var secrets []string
	for name, value := range headers {
		if IsHeader(name) {
			secrets = append(secrets, InValue(value)...)
		}
	}
	return secrets
}

// InValue lists a credential header's value and the secrets inside it: what
// follows a scheme such as "Bearer", the password of "Basic", and the value of
// each parameter or cookie.
func InValue(value string) []string {
	value = strings.TrimSpace(value)
	secrets := []string{value}
	if scheme, rest, found := strings.Cut(value, " "); found && !strings.ContainsAny(scheme, "=,;:") {
		value = strings.TrimSpace(rest)
		secrets = append(secrets, value)
		if strings.EqualFold(scheme, "Basic") {
			if login, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "=")); err == nil {
				user, password, _ := strings.Cut(string(login), ":")
				secrets = append(append(secrets, string(login)), inLogin(user, password)...)
			}
		}
	}
	for i, quoted := range strings.Split(value, `"`) {
		if i%2 == 1 {
			secrets = append(secrets, quoted)
		}
	}
	for field := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ' ' || r == ',' || r == ';' }) {
		if _, content, _ := strings.Cut(field, "="); strings.Trim(content, "=") != "" {
			field = content
		}
		field = strings.Trim(field, `"'`)
		_, afterID, _ := strings.Cut(field, ":")
		decoded, _ := url.PathUnescape(field) // cookies and OAuth 1 escape their values
		secrets = append(secrets, field, strings.TrimRight(field, "="), afterID, decoded)
	}
	return secrets
}

// inLogin returns the secrets among a user and a password. Some services take
// a token as the user, with an empty or a dummy password.
func inLogin(user, password string) []string {
	if len(password) < minLength || mayBeToken(user) {
		return []string{user, password}
	}
	return []string{password}
}

// mayBeToken tells a token from a plain word, such as "hooks" in a path.
func mayBeToken(text string) bool {
	return len(text) >= 12 || len(text) >= 6 && strings.ContainsAny(text, "0123456789")
}
