// Package auth says who is behind a request, and what they may do.
package auth

import (
	"context"
	"slices"

	"github.com/parsec/parsec/dlq"
)

// Role is a kind of caller. Roles can be joined with |.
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

// Caller is a token, or a user whom the application has signed in. The zero Caller has no role.
type Caller struct {
	// Actor names the caller in the audit trail.
	Actor string
	Role  Role
	// Sinks is empty unless the caller is limited to those.
	Sinks []string
	// grant is nil for a user.
	grant *grant
}

// grant lasts until a token is removed or loses a right.
type grant struct {
	lasts  context.Context
	revoke context.CancelFunc
}

func newGrant() *grant {
	lasts, revoke := context.WithCancel(context.Background())
	return &grant{lasts, revoke}
}

// covers reports whether c has the role of old, for all of its sinks.
func (c Caller) covers(old Caller) bool {
	lost := func(sinkName string) bool { return !c.MayUse(sinkName) }
	return c.Role == old.Role && (!c.Limited() || old.Limited() && !slices.ContainsFunc(old.Sinks, lost))
}

// UntilRevoked returns a context that also ends when the caller's token is removed or loses a right.
func UntilRevoked(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	g := CallerOf(ctx).grant
	if g == nil {
		return ctx, cancel
	}
	stop := context.AfterFunc(g.lasts, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Limited reports whether the caller is limited to some sinks.
func (c Caller) Limited() bool { return len(c.Sinks) > 0 }

// MayUse reports whether the caller's role holds for a sink.
func (c Caller) MayUse(sinkName string) bool {
	return !c.Limited() || slices.Contains(c.Sinks, sinkName)
}

type callerKey struct{}

// With records who is behind the calls made with ctx, for CallerOf and the audit trail.
func With(ctx context.Context, c Caller) context.Context {
	return dlq.WithActor(context.WithValue(ctx, callerKey{}, c), c.Actor)
}

// CallerOf returns the caller that With recorded, or the zero Caller.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

// RoleOf returns the role of CallerOf.
func RoleOf(ctx context.Context) Role { return CallerOf(ctx).Role }
