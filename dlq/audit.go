package dlq

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/errcode"
)

// AuditEvent says who did what to the queue, and how it ended.
type AuditEvent struct {
	At time.Time `json:"at"`
	// Actor is what WithActor set, or else "user:" and the process's user.
	Actor string `json:"actor"`
	// Action is replay, edit, discard, export, import, migrate, cancel, send-now,
	// pause, resume or erase.
	Action string `json:"action"`
	Sink   string `json:"sink,omitempty"`
	// Tenant is set for an erase, and for a pause or resume of one tenant.
	Tenant string `json:"tenant,omitempty"`
	// IDs names the items of an action on one item or lineage.
	IDs []string `json:"ids,omitempty"`
	// Filter selects the items of a bulk action or export. Empty means all.
	Filter *Filter `json:"filter,omitempty"`
	// Edited names the fields that an edit changed, never their values.
	Edited []string `json:"edited,omitempty"`
	// Outcome is delivered, dead_lettered or queued for one replay, started for a
	// bulk action that has begun, and otherwise done, stopped or error.
	Outcome string `json:"outcome"`
	// NewID is the item that a failed replay added.
	NewID  string           `json:"new_id,omitempty"`
	Counts map[string]int64 `json:"counts,omitempty"`
	Error  string           `json:"error,omitempty"`
}

type actorKey struct{}

// WithActor names who is behind the calls made with ctx, for the audit trail.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

func (q *Queue) audit(ctx context.Context, event AuditEvent, err error) {
	event.At = time.Now().UTC()
	if event.Filter != nil {
		event.Filter = event.Filter.masked()
	}
	if event.Actor, _ = ctx.Value(actorKey{}).(string); event.Actor == "" {
		event.Actor = "user:unknown"
		if u, err := user.Current(); err == nil {
			event.Actor = "user:" + u.Username
		}
	}
	if err != nil {
		event.Error = errcode.Line(err)
	}
	switch {
	case event.Outcome != "":
	case err != nil:
		event.Outcome = "error"
	default:
		event.Outcome = "done"
	}
	if q.opts.Audit != nil {
		q.opts.Audit(event)
		return
	}
	q.opts.Logger.InfoContext(ctx, "audit", "event", event)
}

// LogValue writes the event as a group of its fields that are set.
func (e AuditEvent) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("actor", e.Actor), slog.String("action", e.Action), slog.String("outcome", e.Outcome)}
	filter := ""
	if e.Filter != nil {
		text, _ := json.Marshal(e.Filter)
		filter = string(text)
	}
	for _, field := range [...][2]string{
		{"sink", e.Sink}, {"tenant", e.Tenant}, {"ids", strings.Join(e.IDs, ",")}, {"filter", filter},
		{"edited", strings.Join(e.Edited, ",")}, {"new_id", e.NewID}, {"error", e.Error},
	} {
		if field[1] != "" {
			attrs = append(attrs, slog.String(field[0], field[1]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Counts)) {
		attrs = append(attrs, slog.Int64(name, e.Counts[name]))
	}
	return slog.GroupValue(attrs...)
}
