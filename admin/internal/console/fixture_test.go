package console_test

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/test/consolesite"
)

const (
	prefix      = consolesite.Prefix
	manageToken = consolesite.ManageToken
	readToken   = consolesite.ReadToken
	sendToken   = consolesite.PublishToken
)

type site struct{ *consolesite.Site }

func newSite(tb testing.TB, configure ...func(*parsec.Options, *admin.Options)) *site {
	return &site{consolesite.New(tb, configure...)}
}

func newOutage(tb testing.TB, items int) *site { return &site{consolesite.NewOutage(tb, items)} }

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

// user browses a site over plain HTTP calls.
type user struct {
	*site
	client *http.Client
	header http.Header
}

func (s *site) visitor() *user {
	return &user{site: s, client: &http.Client{Jar: must(cookiejar.New(nil))(s)}, header: http.Header{}}
}

func (s *site) signIn(token string) *user {
	s.Helper()
	u := s.visitor()
	u.post("sign-in", url.Values{"token": {token}}).want(http.StatusOK, "Overview")
	return u
}

type reply struct {
	testing.TB
	*http.Response
	// html is the body as sent, and text the same with its entities resolved.
	html, text string
}

func (u *user) do(method, path string, form url.Values) reply {
	u.Helper()
	req := must(http.NewRequestWithContext(u.Context(), method, u.URL+path, strings.NewReader(form.Encode())))(u)
	req.Header = u.header.Clone()
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	res := must(u.client.Do(req))(u)
	defer res.Body.Close()
	body := string(must(io.ReadAll(res.Body))(u))
	return reply{u.TB, res, body, html.UnescapeString(body)}
}

func (u *user) get(path string) reply                   { return u.do(http.MethodGet, path, nil) }
func (u *user) post(path string, form url.Values) reply { return u.do(http.MethodPost, path, form) }

func (r reply) want(status int, texts ...string) reply {
	r.Helper()
	if r.StatusCode != status {
		r.Fatalf("%s: status %d, want %d\n%.3000s", r.Request.URL, r.StatusCode, status, r.text)
	}
	for _, text := range texts {
		if !strings.Contains(r.text, text) {
			r.Errorf("%s lacks %q\n%.6000s", r.Request.URL, text, r.text)
		}
	}
	return r
}

func (r reply) without(texts ...string) reply {
	r.Helper()
	for _, text := range texts {
		if strings.Contains(r.text, text) {
			r.Errorf("%s has %q", r.Request.URL, text)
		}
	}
	return r
}

// find returns the first group of each match.
func (r reply) find(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.text, -1) {
		found = append(found, match[1])
	}
	return found
}
