package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/sinkname"
)

// Token is a secret, and what its holder may do.
type Token struct {
	Name, Secret string
	Role         Role
	Sinks        []string
}

// SignIn is an application's own sign-in. It returns no role for a stranger.
type SignIn func(*http.Request) (name string, role Role)

// Tokens knows a server's callers. It is safe for concurrent use.
type Tokens struct {
	signIn    SignIn
	replacing sync.Mutex
	// A token is found by its digest, so the time taken tells nothing of the right ones.
	callers atomic.Pointer[map[digest]Caller]
}

type digest [sha256.Size]byte

// A secret that was read from a file may end in a line break.
func digestOf(secret string) digest { return sha256.Sum256([]byte(strings.TrimSpace(secret))) }

// New checks the tokens. signIn may be nil.
func New(signIn SignIn, tokens ...Token) (*Tokens, error) {
	t := &Tokens{signIn: signIn}
	return t, t.Replace(tokens)
}

// Replace puts tokens in place of all those before. After an error nothing has changed.
func (t *Tokens) Replace(tokens []Token) error {
	invalid := errcode.ConfigInvalid.Errorf
	if len(tokens) == 0 && t.signIn == nil {
		return invalid("there is no token, and no mode without one; set Token, Tokens or Authenticate")
	}
	callers := map[digest]Caller{}
	for _, token := range tokens {
		if err := token.check(); err != nil {
			return err
		}
		key := digestOf(token.Secret)
		if other, taken := callers[key]; taken {
			return invalid("the %s token is the same as the %s token; give each its own", token.Name, strings.TrimPrefix(other.Actor, tokenActor))
		}
		callers[key] = Caller{Actor: tokenActor + token.Name, Role: token.Role, Sinks: slices.Compact(slices.Sorted(slices.Values(token.Sinks)))}
	}
	t.install(callers)
	return nil
}

// install passes on the grant of each token that keeps its rights, and revokes the others.
func (t *Tokens) install(callers map[digest]Caller) {
	t.replacing.Lock()
	defer t.replacing.Unlock()
	var before map[digest]Caller
	if stored := t.callers.Load(); stored != nil {
		before = *stored
	}
	for key, c := range callers {
		if c.grant = before[key].grant; !c.covers(before[key]) {
			c.grant = newGrant()
		}
		callers[key] = c
	}
	t.callers.Store(&callers)
	for key, old := range before {
		if callers[key].grant != old.grant {
			old.grant.revoke()
		}
	}
}

const tokenActor, userActor = "token:", "user:"

func (t Token) check() error {
	invalid := errcode.ConfigInvalid.Errorf
	secret := strings.TrimSpace(t.Secret)
	switch {
	case t.Name == "":
		return invalid("a token has no name; the audit trail needs one")
	case secret == "" || strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' || r > '~' }):
		return invalid("the %s token must be printable ASCII, so that it fits in a header", t.Name)
	case t.Role == 0:
		return invalid("the role of the %s token must be management, read or publish", t.Name)
	case t.Sinks != nil && len(t.Sinks) == 0:
		return invalid("the %s token has an empty list of sinks; name some, or leave it out for all", t.Name)
	}
	for _, name := range t.Sinks {
		if err := sinkname.Check(name); err != nil {
			return invalid("the sinks of the %s token: %v", t.Name, err)
		}
	}
	return nil
}

// Holder returns the caller that a token stands for.
func (t *Tokens) Holder(secret string) (Caller, error) {
	c, ok := (*t.callers.Load())[digestOf(secret)]
	if !ok {
		return c, errcode.AuthDenied.Errorf("the token is not one of this server's")
	}
	return c, nil
}

// Bearer returns the bearer token in an Authorization header, or "".
func Bearer(h http.Header) string {
	if scheme, token, _ := strings.Cut(h.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

// Identify returns the holder of r's bearer token, or else the application's user.
func (t *Tokens) Identify(r *http.Request) (Caller, error) {
	secret := Bearer(r.Header)
	c, err := t.Holder(secret)
	if err == nil {
		return c, nil
	}
	if c, ok := t.User(r); ok {
		// A browser sends the application's cookie unasked, as it never does a token.
		if http.NewCrossOriginProtection().Check(r) != nil {
			return Caller{}, errcode.AuthDenied.Errorf("the request came from another site, so nothing was changed")
		}
		return c, nil
	}
	if secret == "" {
		err = errcode.AuthDenied.Errorf(`a token is required: give --token or PARSEC_TOKEN, or send "Authorization: Bearer TOKEN"`)
	}
	return Caller{}, err
}

// User returns the user whom the application has signed in.
func (t *Tokens) User(r *http.Request) (Caller, bool) {
	if t.signIn == nil {
		return Caller{}, false
	}
	name, role := t.signIn(r)
	return Caller{Actor: userActor + name, Role: role}, role != 0
}

// Sign returns a MAC of message that is the same on every server with this token.
func Sign(secret string, message []byte) []byte { return digestOf(secret).sign(message) }

func (d digest) sign(message []byte) []byte {
	mac := hmac.New(sha256.New, d[:])
	mac.Write(message)
	return mac.Sum(nil)
}

// Signer returns the holder of the token with which Sign made mac, if the server still has it.
func (t *Tokens) Signer(message, mac []byte) (Caller, bool) {
	for key, c := range *t.callers.Load() {
		if hmac.Equal(mac, key.sign(message)) {
			return c, true
		}
	}
	return Caller{}, false
}
