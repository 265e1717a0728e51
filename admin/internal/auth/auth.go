// Package auth checks bearer tokens, and says what each may do.
package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// Role is a kind of token. Roles can be joined with |.
type Role uint8

// The roles.
const (
	Management Role = 1 << iota
	ReadOnly
	PublishOnly
)

// The roles that may do each kind of thing.
const (
	Managers   = Management
	Readers    = Management | ReadOnly
	Publishers = Management | PublishOnly
	Anyone     = Readers | Publishers
)

// In reports whether r is one of allowed.
func (r Role) In(allowed Role) bool { return r&allowed != 0 }

func (r Role) String() string {
	switch r {
	case Management:
		return "management"
	case ReadOnly:
		return "read-only"
	case PublishOnly:
		return "publish-only"
	}
	return "unknown"
}

// Actor names the token in the audit trail.
func (r Role) Actor() string { return "token:" + r.String() }

// Tokens holds the digests of the configured tokens.
type Tokens struct {
	digests map[Role][sha256.Size]byte
}

// New checks the tokens. Only the management token is required.
func New(management, readOnly, publishOnly string) (*Tokens, error) {
	invalid := errcode.ConfigInvalid.Errorf
	if management == "" {
		return nil, invalid("the management token is empty; there is no mode without one")
	}
	t := &Tokens{digests: map[Role][sha256.Size]byte{}}
	for i, token := range []string{management, readOnly, publishOnly} {
		role := Management << i
		if token == "" {
			continue
		}
		token = strings.TrimSpace(token) // as read from a file, it may end in a line break
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, invalid("the %s token must be printable ASCII, so that it fits in a header", role)
		}
		if other, ok := t.Check(token); ok {
			return nil, invalid("the %s token is the same as the %s token; give each its own", role, other)
		}
		t.digests[role] = sha256.Sum256([]byte(token))
	}
	return t, nil
}

// Check returns the role of a token, in a time that tells nothing of the right ones.
func (t *Tokens) Check(token string) (Role, bool) {
	given := sha256.Sum256([]byte(strings.TrimSpace(token)))
	found := 0
	for role, digest := range t.digests {
		found |= subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(given[:], digest[:]), int(role), 0)
	}
	return Role(found), found != 0
}

// Bearer returns the role of the token in an Authorization header.
func (t *Tokens) Bearer(h http.Header) (Role, error) {
	scheme, token, _ := strings.Cut(h.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return 0, errcode.AuthDenied.Errorf(`a token is required: give --token or PARSEC_TOKEN, or send "Authorization: Bearer TOKEN"`)
	}
	role, ok := t.Check(token)
	if !ok {
		return 0, errcode.AuthDenied.Errorf("the token is not one of this server's")
	}
	return role, nil
}

// Sign returns a MAC of message that is the same wherever role has the same
// token, and changes with it. It reports false if role has no token.
func (t *Tokens) Sign(role Role, message []byte) ([]byte, bool) {
	key, ok := t.digests[role]
	if !ok {
		return nil, false
	}
	mac := hmac.New(sha256.New, key[:])
	mac.Write(message)
	return mac.Sum(nil), true
}

type roleKey struct{}

// With records who is behind the calls made with ctx, for RoleOf and the audit trail.
func With(ctx context.Context, role Role) context.Context {
	return dlq.WithActor(context.WithValue(ctx, roleKey{}, role), role.Actor())
}

// RoleOf returns the role that With recorded, or one that may do nothing.
func RoleOf(ctx context.Context) Role {
	role, _ := ctx.Value(roleKey{}).(Role)
	return role
}
