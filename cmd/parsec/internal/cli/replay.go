package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

func (a *app) replayCommand() *cobra.Command {
	var b bulkFlags
	var edit editFlags
	cmd := &cobra.Command{
		Use:   "replay (ID... | SINK (FILTERS | --all))",
		Short: "Send dead letters again",
		Long: `Send dead letters again, each with a full budget of attempts. One that is delivered
is removed. One that fails stays, beside a new item that records the failure.

A bulk replay goes oldest first, asks before it starts, and stops early if the sink
is still down. The exit status is 3 if not everything was delivered.

With --async the items move to the outbox, which sends them with its own retries,
and the command returns at once.`,
		Example: `  parsec dlq replay 1767225600123-0
  parsec dlq replay 1767225600123-0 --set-to ada@example.com
  parsec dlq replay orders --since 12h --error 503 --dry-run
  parsec dlq replay --sink orders --all --rate 200 --yes
  parsec dlq replay orders --tenant cus_42 --async`,
		Args: arguments(0, math.MaxInt, "ids"),
	}
	flags := cmd.Flags()
	a.addBulkFlags(cmd, &b, "state")
	flags.Float64Var(&b.Rate, "rate", dlq.DefaultRate, "send `N` messages a second; 0 is unlimited")
	flags.IntVar(&b.Concurrency, "concurrency", dlq.DefaultConcurrency, "keep up to `N` sends in flight")
	flags.BoolVar(&b.KeepGoing, "keep-going", false, "go on even if the sink seems to be down")
	flags.BoolVar(&b.Async, "async", false, "move the items to the outbox and return; a server delivers them")
	for _, name := range []string{"rate", "concurrency", "keep-going"} {
		cmd.MarkFlagsMutuallyExclusive("async", name)
	}
	edit.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, ids, err := a.readItemForm(&b, args)
		if err != nil {
			return err
		}
		patch, err := edit.patch(flags)
		switch {
		case err != nil:
			return err
		case patch != nil && len(args) != 1:
			return usagef("an edit takes exactly one id")
		case len(args) > 0 && slices.ContainsFunc([]string{"rate", "concurrency", "keep-going"}, flags.Changed):
			return usagef("--rate, --concurrency and --keep-going need a sink; ids are sent one after another")
		case !(b.Rate >= 0 && b.Rate <= math.MaxFloat64):
			return usagef("--rate is %v; it must be above zero, or 0 for unlimited", b.Rate)
		case b.Concurrency < 1 || b.Concurrency > 1000:
			return usagef("--concurrency is %d; it must be from 1 to 1000", b.Concurrency)
		}
		b.Rate = cmp.Or(b.Rate, dlq.Unlimited)
		ctx := cmd.Context()
		return a.withService(ctx, func(svc service.Service) error {
			replay := svc.Replay
			if b.Async {
				replay = svc.ReplayAsync
			}
			if edit.bodyFile != "" {
				if *patch.Body, err = a.readBody(ctx, svc, edit.bodyFile); err != nil {
					return err
				}
			}
			switch len(args) {
			case 0:
				return a.replayAll(ctx, svc, &b)
			case 1:
				return a.replayOne(ctx, replay, ids[0], patch)
			}
			return a.replayEach(ctx, replay, ids)
		})
	}
	return cmd
}

// editFlags correct a message before it is replayed.
type editFlags struct {
	to, subject, body, bodyFile    string
	recipient, headers             []string
	removeRecipient, removeHeaders []string
}

func (e *editFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&e.to, "set-to", "", "edit: send to this `ADDRESS` or URL")
	flags.StringArrayVar(&e.recipient, "set-recipient", nil, "edit: set a recipient's field, as `NAME=VALUE`")
	flags.StringVar(&e.subject, "set-subject", "", "edit: replace the subject with `TEXT`")
	flags.StringArrayVar(&e.headers, "set-header", nil, "edit: set a header, as `NAME=VALUE`")
	flags.StringVar(&e.body, "set-body", "", "edit: replace the body with `TEXT`")
	flags.StringVar(&e.bodyFile, "set-body-file", "", "edit: replace the body with `FILE`; - is stdin")
	flags.StringArrayVar(&e.removeRecipient, "remove-recipient", nil, "edit: remove the recipient's field `NAME`")
	flags.StringArrayVar(&e.removeHeaders, "remove-header", nil, "edit: remove the header `NAME`")
	cmd.MarkFlagsMutuallyExclusive("set-body", "set-body-file")
	allowEmpty(flags, "set-subject")
}

// patch returns nil if nothing is edited. It leaves the body file unread.
func (e *editFlags) patch(flags *pflag.FlagSet) (p *dlq.Patch, err error) {
	p = &dlq.Patch{RemoveRecipient: e.removeRecipient, RemoveHeaders: e.removeHeaders}
	if p.Recipient, err = recipient(e.to, "set-recipient", e.recipient); err != nil {
		return nil, err
	}
	if p.Headers, err = pairs("set-header", e.headers); err != nil {
		return nil, err
	}
	if flags.Changed("set-subject") {
		p.Subject = &e.subject
	}
	if e.body != "" || e.bodyFile != "" {
		p.Body = new([]byte(e.body))
	}
	if p.Subject == nil && p.Body == nil && len(p.Recipient)+len(p.Headers)+len(p.RemoveRecipient)+len(p.RemoveHeaders) == 0 {
		return nil, nil
	}
	return p, nil
}

// replayFunc is Service.Replay or Service.ReplayAsync.
type replayFunc func(ctx context.Context, id string, edit *dlq.Patch) (dlq.Replayed, error)

func (a *app) replayOne(ctx context.Context, replay replayFunc, id string, patch *dlq.Patch) error {
	r, err := replay(ctx, id, patch)
	if err != nil {
		return err
	}
	if err := a.print(replayed(r)); err != nil || r.Outcome == dlq.Delivered || r.Outcome == dlq.Queued {
		return err
	}
	return errUndelivered
}

// replayEach skips an id that is gone, as a lineage's second entry is once the
// first is delivered, or that someone else holds.
func (a *app) replayEach(ctx context.Context, replay replayFunc, ids []string) error {
	all := replayedMany{Summary: dlq.Summary{Matched: int64(len(ids))}}
	var failure error
	for _, id := range ids {
		if ctx.Err() != nil {
			all.Stopped = dlq.StopInterrupted
			break
		}
		r, err := replay(ctx, id, nil)
		if isAboutOneItem(err) {
			a.note("%s", errcode.Line(err))
			all.Skipped++
		} else if failure = err; err != nil {
			break
		} else if all.Results = append(all.Results, r); r.Outcome == dlq.Delivered {
			all.Delivered++
		} else if r.Outcome == dlq.Queued {
			all.Queued++
		} else {
			all.Failed, all.LastError = all.Failed+1, r.LastError
		}
		all.Done++
	}
	return a.finishReplay(all, failure)
}

func isAboutOneItem(err error) bool {
	return errors.Is(err, dlq.ErrNotFound) || errors.Is(err, dlq.ErrBusy)
}

func (a *app) replayAll(ctx context.Context, svc service.Service, b *bulkFlags) error {
	summary, err := a.runBulk(ctx, b, bulkAction{run: svc.ReplayAll, verb: "Replaying", intent: func(n int64) string {
		if b.Async {
			return fmt.Sprintf("move %s of %s to the outbox", plural(n, "message"), b.Sink)
		}
		pace := "as fast as it takes them"
		if b.Rate != dlq.Unlimited {
			needed := time.Duration(min(float64(n)/b.Rate, 1e9)) * time.Second
			pace = fmt.Sprintf("at %v a second (about %s)", b.Rate, max(needed, time.Second))
		}
		return fmt.Sprintf("replay %s to %s, %s", plural(n, "message"), b.Sink, pace)
	}})
	return a.finishReplay(replayedMany{Sink: b.Sink, DryRun: b.DryRun, Summary: summary}, err)
}

func (a *app) finishReplay(r replayedMany, failure error) error {
	if failure != nil && r.Done == 0 {
		return failure
	}
	if err := a.print(r); err != nil {
		return err
	}
	switch {
	case failure != nil:
		return fmt.Errorf("stopped %s: %w", howFar(r.Summary), failure)
	case r.Stopped == dlq.StopSinkDown:
		a.note("Stopped %s, since the sink is still failing (%s). The rest are untouched; --keep-going would send them anyway.",
			howFar(r.Summary), shorten(r.LastError, 200))
	case r.Stopped != "":
		a.note("Interrupted %s: %d delivered, %d queued, %d failed, %d skipped. The rest are still in the queue.",
			howFar(r.Summary), r.Delivered, r.Queued, r.Failed, r.Skipped)
	}
	if !r.DryRun && r.Delivered+r.Queued < r.Matched {
		return errUndelivered
	}
	return nil
}

type replayed dlq.Replayed

func (replayed) kind() string { return "parsec.dlq.replayed" }

func (r replayed) table(t *table) {
	t.field("ID", r.ID)
	t.field("Outcome", r.Outcome)
	t.field("Attempts", r.Attempts)
	t.field("Message ID", r.MessageID)
	t.field("New item", r.NewID)
	t.field("Reason", r.Reason)
	t.field("Last error", r.LastError)
}

type replayedMany struct {
	Sink   string `json:"sink,omitempty"`
	DryRun bool   `json:"dry_run"`
	dlq.Summary
	// Results is set for a replay of several ids.
	Results []dlq.Replayed `json:"results,omitempty"`
}

func (replayedMany) kind() string { return "parsec.dlq.replayed" }

func (r replayedMany) table(t *table) {
	if t.field("Matched", r.Matched); r.DryRun {
		t.text("This was a dry run: nothing was sent.")
		return
	}
	t.field("Delivered", r.Delivered)
	if r.Queued > 0 {
		t.field("Queued", r.Queued)
	}
	t.field("Failed", r.Failed)
	t.field("Skipped", r.Skipped)
	t.field("Stopped", r.Stopped)
	t.field("Last error", r.LastError)
}
