package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/admin"
	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/admin/internal/console"
	"github.com/parsec/parsec/sink"
)

func pagesAndActions(id string) (pages, actions []string) {
	return []string{"", "causes", "items?sink=orders", "item?id=" + id, "items?in=outbox", "history", "tenants", "tenant?tenant=cus_1", "find?q=" + id},
		[]string{"replay?id=" + id, "discard?id=" + id, "edit?id=" + id, "run?action=discard&id=" + id, "stop",
			"cancel?id=" + id, "send-now?id=" + id, "pause?sink=orders", "resume?sink=orders", "erase?tenant=cus_1"}
}

func TestOnlySignInIsOpen(t *testing.T) {
	s := newSite(t)
	id := s.Park(sink.Message{Subject: "Invoice 88"}, "refused")
	pages, actions := pagesAndActions(id)
	u := s.visitor()
	for _, path := range append(pages, "edit?id="+id, "bulk?action=replay&sink=orders&all=true", "console.js") {
		u.get(path).want(http.StatusOK, `name="token"`).without("Invoice 88", "<script")
	}
	for _, path := range actions {
		u.post(path, url.Values{"subject": {"x"}}).want(http.StatusUnauthorized, "nothing was changed")
	}
	u.get("console.css").want(http.StatusOK)
	u.post("sign-in", url.Values{"token": {"mistyped"}}).want(http.StatusUnauthorized, "not one of this server").without("mistyped")
	u.post("sign-in", nil).want(http.StatusUnauthorized)
	u.post("sign-in", url.Values{"token": {sendToken}}).want(http.StatusForbidden, "may only publish")
	u.get("").want(http.StatusOK, `name="token"`)
	s.WantDepth(1)
}

func TestReadOnlyTokenSeesNoActionsAndChangesNothing(t *testing.T) {
	s := newSite(t)
	id := s.Park(sink.Message{}, "refused")
	pages, actions := pagesAndActions(id)
	u := s.signIn(readToken)
	for _, path := range pages {
		u.get(path).want(http.StatusOK, "read-only").without("Replay", "Discard", "Edit", "checkbox")
	}
	u.get("edit?id=" + id).want(http.StatusForbidden)
	u.get("bulk?action=discard&id=" + id).want(http.StatusForbidden)
	for _, path := range actions {
		u.post(path, url.Values{"subject": {"x"}}).want(http.StatusForbidden, "can change nothing")
	}
	s.WantDepth(1)
}

func TestOtherSitesChangeNothing(t *testing.T) {
	s := newSite(t)
	id := s.Park(sink.Message{}, "refused")
	_, actions := pagesAndActions(id)
	u := s.signIn(manageToken)
	for _, from := range []http.Header{{"Sec-Fetch-Site": {"cross-site"}}, {"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://example.com"}}} {
		u.header = from
		for _, path := range append(actions, "sign-in", "sign-out") {
			u.post(path, url.Values{"subject": {"x"}, "token": {manageToken}}).want(http.StatusForbidden, "another site")
		}
		u.get("item?id="+id).want(http.StatusOK, "refused") // a shared link
	}
	u.get("discard?id=" + id).want(http.StatusNotFound)
	s.WantDepth(1)
}

func TestPagesAreStrictAndUncached(t *testing.T) {
	s := newSite(t)
	pages, _ := pagesAndActions(s.Park(sink.Message{}, "refused"))
	u := s.signIn(manageToken)
	for _, path := range append(pages, "sign-in", "no/such/page") {
		r := u.get(path).without(" style=", "<style", "http://", "https://")
		policy := r.Header.Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") ||
			strings.Contains(policy, "unsafe") || r.Header.Get("Cache-Control") != "no-store" {
			t.Errorf("%q has the headers %v", path, r.Header)
		}
	}
	u.get("no/such/page").want(http.StatusNotFound, `href="./../../console.css"`)
	u.post("sign-in", url.Values{"token": {strings.Repeat("x", 17<<10)}}).want(http.StatusRequestEntityTooLarge, "16 KiB")
}

func TestSignInLeadsOnlyToTheConsolesOwnPages(t *testing.T) {
	s := newSite(t)
	u := s.visitor()
	u.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	for next, want := range map[string]string{
		"items?sink=orders&search=a%26b": "./items?sink=orders&search=a%26b",
		"https://example.com/":           "./", "//example.com": "./", `\\example.com`: "./", "../../other": "./", "items/../..": "./",
	} {
		r := u.post("sign-in?next="+url.QueryEscape(next), url.Values{"token": {manageToken}}).want(http.StatusSeeOther)
		if got := r.Header.Get("Location"); got != want {
			t.Errorf("next=%s leads to %s, want %s", next, got, want)
		}
	}
}

// cookieFrom signs in at a URL, with no network.
func cookieFrom(h http.Handler, target, token string, header http.Header) *http.Cookie {
	req, w := httptest.NewRequest(http.MethodPost, target, strings.NewReader("token="+token)), httptest.NewRecorder()
	req.Header = header
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	h.ServeHTTP(w, req)
	return w.Result().Cookies()[0]
}

func getWith(h http.Handler, path string, cookie *http.Cookie) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	req.AddCookie(cookie)
	h.ServeHTTP(w, req)
	return w
}

func TestSessionCookie(t *testing.T) {
	s := newSite(t)
	const signIn = "://console.test" + prefix + "/sign-in"
	cookie := cookieFrom(s.Handler, "http"+signIn, manageToken, http.Header{})
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Secure || strings.Contains(cookie.Value, manageToken) {
		t.Errorf("the cookie is %s", cookie)
	}
	if !cookieFrom(s.Handler, "https"+signIn, manageToken, http.Header{}).Secure ||
		!cookieFrom(s.Handler, "http"+signIn, manageToken, http.Header{"Origin": {"https://console.test"}}).Secure {
		t.Error("the cookie is not Secure on TLS, or behind a proxy that ends it")
	}

	rotated := newSite(t, func(_ *parsec.Options, a *admin.Options) { a.Token = "another" })
	if same, other := getWith(newSite(t).Handler, prefix+"/", cookie).Code, getWith(rotated.Handler, prefix+"/", cookie).Code; same != http.StatusOK || other != http.StatusSeeOther {
		t.Errorf("a replica answers %d, and one with another token %d", same, other)
	}

	u := s.signIn(manageToken)
	if outside := u.client.Jar.Cookies(must(url.Parse(s.URL + "../shop"))(t).JoinPath()); len(outside) > 0 {
		t.Errorf("the cookie is sent outside the prefix: %v", outside)
	}
}

func TestSessionEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := console.New(nil, must(auth.New(nil, auth.Token{Name: "ada", Secret: manageToken, Role: auth.Management}))(t), nil)
		cookie := cookieFrom(h, "/sign-in", manageToken, http.Header{})
		holds := func() bool { return getWith(h, "/console.js", cookie).Code == http.StatusOK }
		if time.Sleep(12*time.Hour - time.Second); !holds() {
			t.Error("the session ended early")
		}
		if time.Sleep(time.Second); holds() {
			t.Error("the session outlived its twelve hours")
		}
		_, mac, _ := strings.Cut(cookie.Value, ".")
		if cookie.Value = fmt.Sprint(time.Now().Add(time.Hour).Unix(), ".", mac); holds() {
			t.Error("the session's end is not signed")
		}
	})
}
