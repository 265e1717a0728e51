package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

// waitingAction is cancel or send-now.
type waitingAction struct {
	// byID counts as a bulk run does, and also returns the ids for which nothing waits.
	byID func(ctx context.Context, svc service.Service, ids, sinks []string) (dlq.Summary, []string, error)
	all  func(service.Service, context.Context, dlq.Bulk) (dlq.Summary, error)
	verb string
	// intent is a format for a number of messages and their sink.
	intent string
	result func(changed) result
}

func (a *app) cancelCommand() *cobra.Command {
	return a.onWaiting(&cobra.Command{
		Use:   "cancel ([SINK] ID... | SINK (FILTERS | --all))",
		Short: "Remove messages from the outbox, so that they are never sent",
		Long: `Remove waiting messages. Each leaves a receipt, and is never sent or parked afterwards,
but for a send that had already begun. An id is an item's or a message's. A bulk
cancel asks before it starts.`,
		Example: `  parsec cancel evt_123
  parsec cancel orders --tenant cus_42 --state scheduled --dry-run`,
	}, waitingAction{
		byID: func(ctx context.Context, svc service.Service, ids, sinks []string) (dlq.Summary, []string, error) {
			c, err := svc.Cancel(ctx, ids, sinks)
			return dlq.Summary{Cancelled: c.Cancelled, Done: c.Cancelled}, c.NotFound, err
		},
		all: service.Service.CancelAll, verb: "Cancelling", intent: "cancel %s of %s for good",
		result: func(c changed) result { return cancelled{c.summary.Cancelled, c} },
	})
}

func (a *app) sendNowCommand() *cobra.Command {
	return a.onWaiting(&cobra.Command{
		Use:   "send-now ([SINK] ID... | SINK (FILTERS | --all))",
		Short: "End the wait of messages for their send time or next attempt",
		Long: `Make waiting messages due, and return; a server sends them. An id is an item's or a
message's. A message behind another of its order key is skipped. One whose tenant is
paused, down or throttled is sent when that ends.`,
		Example: `  parsec send-now evt_123
  parsec send-now orders --tenant cus_42 --yes`,
	}, waitingAction{
		byID: func(ctx context.Context, svc service.Service, ids, sinks []string) (dlq.Summary, []string, error) {
			n, err := svc.SendNow(ctx, ids, sinks)
			return dlq.Summary{SentNow: n.SentNow, Skipped: n.Skipped, Done: n.SentNow + n.Skipped}, n.NotFound, err
		},
		all: service.Service.SendNowAll, verb: "Making due", intent: "make %s of %s due now",
		result: func(c changed) result { return sentNow{c.summary.SentNow, c} },
	})
}

// onWaiting makes cmd run an action on ids or a selection.
func (a *app) onWaiting(cmd *cobra.Command, action waitingAction) *cobra.Command {
	var b bulkFlags
	a.addBulkFlags(cmd, &b)
	cmd.Flags().Lookup("sink").Usage = "the `SINK` of the ids, or of the messages that the filters or --all select"
	cmd.Args = messageIDs(0, outbox.MaxBatch, fmt.Sprintf("up to %d ids", outbox.MaxBatch))
	cmd.RunE = func(cmd *cobra.Command, ids []string) (err error) {
		// Sinks may share a message id, so here --sink can go with ids.
		if len(ids) == 0 || b.selects() || b.DryRun {
			if ids, err = a.readForm(&b, ids); err != nil {
				return err
			}
		}
		ctx := cmd.Context()
		return a.withService(ctx, func(svc service.Service) (failure error) {
			if len(ids) > 1 && b.Sink == "" {
				if b.Sink, ids, failure = splitSink(ctx, svc, ids); failure != nil {
					return failure
				}
			}
			c := changed{Sink: b.Sink, DryRun: b.DryRun}
			if len(ids) > 0 {
				c.summary, c.NotFound, failure = action.byID(ctx, svc, ids, sinkList(b.Sink))
				c.summary.Matched = c.summary.Done
			} else {
				c.summary, failure = a.runBulk(ctx, &b, bulkAction{
					run:    func(ctx context.Context, b dlq.Bulk) (dlq.Summary, error) { return action.all(svc, ctx, b) },
					intent: func(n int64) string { return fmt.Sprintf(action.intent, plural(n, "waiting message"), b.Sink) },
					verb:   action.verb,
				})
			}
			return a.finishChange(c, action, failure)
		})
	}
	return cmd
}

// splitSink takes the first word as the sink of the others, if there is a sink of that name.
func splitSink(ctx context.Context, svc service.Service, words []string) (sinkName string, ids []string, _ error) {
	status, err := svc.Status(ctx)
	if status.StoreError != "" {
		return "", nil, errcode.Unavailable.Errorf("cannot tell whether %.100q is a sink, so nothing was changed: %s", words[0], status.StoreError)
	}
	for i := range status.Sinks {
		if status.Sinks[i].Name == words[0] {
			return words[0], words[1:], err
		}
	}
	return "", words, err
}

func (a *app) finishChange(c changed, action waitingAction, failure error) error {
	s := c.summary
	if failure != nil && s.Done == 0 {
		return failure
	}
	c.Matched, c.Skipped, c.Stopped = s.Matched, s.Skipped, s.Stopped
	switch err := a.print(action.result(c)); {
	case failure != nil:
		return fmt.Errorf("stopped after %s: %w", plural(s.Done, "message"), failure)
	case s.Stopped != "":
		return errcode.Unavailable.Errorf("interrupted %s; the rest still wait as before", howFar(s))
	case len(c.NotFound) > 0:
		return errcode.NotFound.Errorf("no waiting message has the id %.100q; parsec find says whether it was delivered, parked or cancelled", c.NotFound[0])
	default:
		return err
	}
}

// changed is what the results of cancel and send-now have in common.
type changed struct {
	Sink     string   `json:"sink,omitempty"`
	DryRun   bool     `json:"dry_run"`
	Matched  int64    `json:"matched"`
	Skipped  int64    `json:"skipped"`
	Stopped  dlq.Stop `json:"stopped,omitempty"`
	NotFound []string `json:"not_found,omitempty"`
	summary  dlq.Summary
}

func (c changed) rows(t *table, name string, count int64) {
	if t.field("Matched", c.Matched); c.DryRun {
		t.text("This was a dry run: nothing was changed.")
		return
	}
	t.field(name, count)
	t.field("Skipped", c.Skipped)
	t.field("Stopped", c.Stopped)
	t.field("Not found", strings.Join(c.NotFound, " "))
}

type cancelled struct {
	Cancelled int64 `json:"cancelled"`
	changed
}

func (cancelled) kind() string     { return "parsec.cancelled" }
func (c cancelled) table(t *table) { c.rows(t, "Cancelled", c.Cancelled) }

type sentNow struct {
	SentNow int64 `json:"sent_now"`
	changed
}

func (sentNow) kind() string     { return "parsec.sent_now" }
func (s sentNow) table(t *table) { s.rows(t, "Due now", s.SentNow) }
