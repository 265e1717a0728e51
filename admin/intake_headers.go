package admin

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/parsec/parsec/admin/internal/console"
	"github.com/parsec/parsec/internal/connheader"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/when"
	"github.com/parsec/parsec/sink"
)

// readHeaders makes a message, but for its body, from the headers of a request
// that token let in. idHeader is empty, or names one that has the message id.
func readHeaders(h http.Header, token, idHeader string, dropCookies bool) (m sink.Message, sendAt time.Time, err error) {
	var sendAtText string
	m.Headers = make(map[string]string, len(h))
	// A proxy or a client may repeat the credential under another name.
	isCredential := func(value string) bool { return containsToken(value, token) }
	for name, values := range h {
		var field *string
		switch name {
		case "Parsec-Tenant":
			field = &m.Tenant
		case "Parsec-Order-Key":
			field = &m.OrderKey
		case "Parsec-Message-Id":
			field = &m.ID
		case "Parsec-Send-At":
			field = &sendAtText
		}
		switch {
		case field != nil:
			if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
				return m, sendAt, errcode.InvalidArgument.Errorf("the header %s is given with different values; keep one", name)
			}
			*field = values[0]
		case name == "Authorization", name == "Cookie" && dropCookies, connheader.Is(name), slices.ContainsFunc(values, isCredential):
		case name == "Cookie":
			if cookies := withoutSession(values); cookies != "" {
				m.Headers[name] = cookies
			}
		default:
			m.Headers[name] = strings.Join(values, ", ")
		}
	}
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			delete(m.Headers, http.CanonicalHeaderKey(strings.TrimSpace(name)))
		}
	}
	m.ID = cmp.Or(m.ID, m.Headers[http.CanonicalHeaderKey(idHeader)])
	if sendAtText != "" {
		if sendAt, err = when.Time(sendAtText); err != nil {
			return m, sendAt, fmt.Errorf("the header Parsec-Send-At: %w", err)
		}
	}
	return m, sendAt, nil
}

// containsToken reports whether a header's value has the token, plain or as Basic credentials with any user name.
func containsToken(value, token string) bool {
	if len(value) < len(token) {
		return false
	}
	outsideBase64 := func(r rune) bool { return r != '+' && r != '/' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	for word := range strings.FieldsFuncSeq(value, outsideBase64) {
		if decoded, _ := base64.RawStdEncoding.DecodeString(word); strings.Contains(string(decoded), ":"+token) {
			return true
		}
	}
	return strings.Contains(value, token)
}

// withoutSession joins Cookie headers, and leaves out the one that signs in to the console.
func withoutSession(headers []string) string {
	cookies := slices.DeleteFunc(strings.Split(strings.Join(headers, "; "), ";"), func(cookie string) bool {
		name, _, _ := strings.Cut(cookie, "=")
		return strings.TrimSpace(name) == console.SessionCookie
	})
	return strings.TrimSpace(strings.Join(cookies, ";"))
}
