package console

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/internal/errcode"
)

// SessionCookie names the cookie that keeps a browser signed in.
const SessionCookie = "parsec_session"

const sessionLength = 12 * time.Hour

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

// signedText is what a token signs to open a session until ends, in Unix seconds.
func signedText(ends string) []byte { return []byte("console session until " + ends) }

// newSession returns a session's cookie: when it ends, signed with the token. The
// server keeps nothing, so the session lasts only while the server has the token.
func newSession(token string) string {
	ends := strconv.FormatInt(time.Now().Add(sessionLength).Unix(), 10)
	return ends + "." + base64.RawURLEncoding.EncodeToString(auth.Sign(token, signedText(ends)))
}

// session returns who r is signed in as, with a token or by the application.
func (c *console) session(r *http.Request) (auth.Caller, bool) {
	// A console under a shorter prefix of the same host adds a cookie of its own.
	for _, cookie := range r.CookiesNamed(SessionCookie) {
		text, encoded, _ := strings.Cut(cookie.Value, ".")
		ends, endsErr := strconv.ParseInt(text, 10, 64)
		mac, macErr := base64.RawURLEncoding.Strict().DecodeString(encoded)
		if endsErr != nil || macErr != nil || time.Now().Unix() >= ends {
			continue
		}
		if caller, ok := c.tokens.Signer(signedText(text), mac); ok && caller.Role.In(auth.Readers) {
			return caller, true
		}
	}
	caller, _ := c.tokens.User(r)
	return caller, caller.Role.In(auth.Readers)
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
	token := r.PostFormValue("token")
	caller, err := c.tokens.Holder(token)
	switch {
	case err != nil:
		return c.showSignIn(w, r, http.StatusUnauthorized, next, "That is not one of this server’s tokens.")
	case !caller.Role.In(auth.Readers):
		return c.showSignIn(w, r, http.StatusForbidden, next, "That token may only publish. Use the management or read-only token.")
	}
	setCookie(w, r, SessionCookie, newSession(token), sessionLength)
	if path, _, _ := strings.Cut(next, "?"); c.pages[path] == nil {
		next = ""
	}
	return redirect(w, next)
}

func signOut(w http.ResponseWriter, r *http.Request) error {
	setCookie(w, r, SessionCookie, "", -time.Second)
	return redirect(w, "sign-in")
}
