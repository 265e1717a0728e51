package admin

import (
	"net/http"

	"connectrpc.com/connect"

	"github.com/parsec/parsec/admin/internal/auth"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
)

// Role says what a token or a user may do.
type Role string

// The roles.
const (
	RoleManagement Role = "management" // everything
	RoleRead       Role = "read"       // read status, metrics and masked items, but not export
	RolePublish    Role = "publish"    // publish and enqueue
)

func (r Role) internal() auth.Role {
	return map[Role]auth.Role{RoleManagement: auth.Management, RoleRead: auth.ReadOnly, RolePublish: auth.PublishOnly}[r]
}

// Token is a token with a name.
type Token struct {
	// Name stands for the token in the audit trail.
	Name  string
	Token string
	Role  Role
	// Sinks, unless nil, are the only sinks that the token sees and changes.
	Sinks []string
}

// tokens returns the tokens of all the fields that set one.
func (o *Options) tokens() (all []auth.Token) {
	for i, secret := range []string{o.Token, o.ReadOnlyToken, o.PublishOnlyToken} {
		if role := auth.Management << i; secret != "" {
			all = append(all, auth.Token{Name: role.String(), Secret: secret, Role: role})
		}
	}
	for _, t := range o.Tokens {
		all = append(all, auth.Token{Name: t.Name, Secret: t.Token, Role: t.Role.internal(), Sinks: t.Sinks})
	}
	return all
}

func (o *Options) signIn() auth.SignIn {
	authenticate := o.Authenticate
	if authenticate == nil {
		return nil
	}
	return func(r *http.Request) (string, auth.Role) {
		name, role := authenticate(r)
		return name, role.internal()
	}
}

// requiring lets only the allowed roles reach next, and records the caller.
func requiring(tokens *auth.Tokens, allowed auth.Role, what string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller, err := tokens.Identify(r)
		if err == nil {
			err = permit(caller.Role, allowed, what)
		}
		if err != nil {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(auth.With(r.Context(), caller)))
	}
}

// forbidden refuses a caller who is known.
func forbidden(format string, args ...any) error {
	err := errcode.AuthDenied.Errorf(format, args...)
	return refusal{err, rpc.ErrorAs(connect.CodePermissionDenied, err)}
}
