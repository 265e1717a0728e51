package console

import (
	"crypto/hmac"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/internal/errcode"
)

const (
	sessionCookie = "parsec_session"
	sessionLength = 12 * time.Hour
)

// setCookie sets a cookie or, if life is negative, removes it. With no Path, a
// browser keeps it to the directory that it sees, which is the console's.
func setCookie(w http.ResponseWriter, r *http.Request, name, value string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, MaxAge: int(life.Seconds()), HttpOnly: true,
		SameSite: http.SameSiteLaxMode, // Strict would sign out whoever follows a shared link
		// Origin tells of TLS that a proxy ended.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

// seal returns a session's cookie: when it ends, signed with the role's token.
func (c *console) seal(role auth.Role, ends int64) (string, bool) {
	text := strconv.FormatInt(ends, 10)
	mac, ok := c.tokens.Sign(role, []byte("console session until "+text))
	return text + "." + base64.RawURLEncoding.EncodeToString(mac), ok
}

// session returns the role that r is signed in with.
func (c *console) session(r *http.Request) (auth.Role, bool) {
	// A console under a shorter prefix of the same host adds a cookie of its own.
	for _, cookie := range r.CookiesNamed(sessionCookie) {
		text, _, _ := strings.Cut(cookie.Value, ".")
		ends, err := strconv.ParseInt(text, 10, 64)
		if err != nil || time.Now().Unix() >= ends {
			continue
		}
		for _, role := range []auth.Role{auth.Management, auth.ReadOnly} {
			if want, ok := c.seal(role, ends); ok && hmac.Equal([]byte(cookie.Value), []byte(want)) {
				return role, true
			}
		}
	}
	return 0, false
}

func (c *console) signedIn(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		switch {
		case auth.RoleOf(r.Context()).In(auth.Readers):
			return next(w, r)
		case r.Method == http.MethodPost:
			return c.showSignIn(w, r, http.StatusUnauthorized, "", "You are not signed in, so nothing was changed.")
		case r.URL.RequestURI() == "/":
			return redirect(w, "sign-in")
		}
		return redirect(w, link("sign-in", url.Values{"next": {r.URL.RequestURI()[1:]}}))
	}
}

func managing(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !auth.RoleOf(r.Context()).In(auth.Managers) {
			return errcode.AuthDenied.Errorf("the read-only token can change nothing; sign in with the management token")
		}
		return next(w, r)
	}
}

func (c *console) showSignIn(w http.ResponseWriter, r *http.Request, status int, next, problem string) error {
	return c.render(w, r, page{Template: "sign-in", Title: "Sign in", Status: status, Data: struct{ Action, Problem string }{
		link("sign-in", url.Values{"next": {next}}), problem,
	}})
}

func (c *console) signInForm(w http.ResponseWriter, r *http.Request) error {
	return c.showSignIn(w, r, http.StatusOK, r.FormValue("next"), "")
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request) error {
	next := r.FormValue("next")
	role, ok := c.tokens.Check(r.PostFormValue("token"))
	switch {
	case !ok:
		return c.showSignIn(w, r, http.StatusUnauthorized, next, "That is not one of this server’s tokens.")
	case !role.In(auth.Readers):
		return c.showSignIn(w, r, http.StatusForbidden, next, "That token may only publish. Use the management or read-only token.")
	}
	value, _ := c.seal(role, time.Now().Add(sessionLength).Unix())
	setCookie(w, r, sessionCookie, value, sessionLength)
	if path, _, _ := strings.Cut(next, "?"); c.pages[path] == nil {
		next = ""
	}
	return redirect(w, next)
}

func signOut(w http.ResponseWriter, r *http.Request) error {
	setCookie(w, r, sessionCookie, "", -time.Second)
	return redirect(w, "sign-in")
}
