package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

func (a *app) discardCommand() *cobra.Command {
	var b bulkFlags
	cmd := &cobra.Command{
		Use:   "discard (ID... | SINK (FILTERS | --all))",
		Short: "Remove dead letters for good",
		Long: `Remove dead letters for good. An id removes one entry, and names the others that
failed replays of the same message have left: its lineage. A bulk discard removes
whole lineages, and asks before it starts.`,
		Example: `  parsec dlq discard 1767225600123-0 --lineage
  parsec dlq discard orders --reason terminal --dry-run
  parsec dlq discard --sink orders --until 30d --yes`,
		Args: arguments(0, math.MaxInt, "ids"),
	}
	a.addBulkFlags(cmd, &b, "state")
	lineage := cmd.Flags().Bool("lineage", false, "also remove the other entries of each id's lineage")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, ids, err := a.readItemForm(&b, args)
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		return a.withService(ctx, func(svc service.Service) error {
			switch len(args) {
			case 0:
				return a.discardAll(ctx, svc, &b)
			case 1:
				d, err := svc.Discard(ctx, ids[0], *lineage)
				if err != nil {
					return err
				}
				return a.print(discarded(d))
			}
			return a.discardEach(ctx, svc, ids, *lineage)
		})
	}
	return cmd
}

func (a *app) discardEach(ctx context.Context, svc service.Service, ids []string, lineage bool) error {
	all := dlq.Summary{Matched: int64(len(ids))}
	var skipped errcode.Code
	var left discardedMany
	for _, id := range ids {
		d, err := svc.Discard(ctx, id, lineage)
		if isAboutOneItem(err) {
			a.note("%s", errcode.Line(err))
			all.Skipped, skipped = all.Skipped+1, errcode.Of(err)
		} else if err != nil {
			return a.finishDiscard(left, all, err)
		}
		// A lineage's latest account of what is left replaces its earlier ones.
		left.Remaining = append(slices.DeleteFunc(left.Remaining, func(other string) bool {
			return other == id || slices.Contains(d.Remaining, other)
		}), d.Remaining...)
		all.Done, all.Discarded = all.Done+1, all.Discarded+int64(d.Discarded)
	}
	if err := a.finishDiscard(left, all, nil); err != nil || skipped == "" {
		return err
	}
	return skipped.Errorf("%d of the %d ids could not be discarded", all.Skipped, all.Matched)
}

func (a *app) discardAll(ctx context.Context, svc service.Service, b *bulkFlags) error {
	all, err := a.runBulk(ctx, b, bulkAction{run: svc.DiscardAll, verb: "Discarding", intent: func(n int64) string {
		return fmt.Sprintf("discard %s of %s for good", plural(n, "message"), b.Sink)
	}})
	if err := a.finishDiscard(discardedMany{Sink: b.Sink, DryRun: b.DryRun}, all, err); err != nil || all.Skipped == 0 {
		return err
	}
	return errcode.Busy.Errorf("skipped %s that someone else was replaying or had removed; run the command again", plural(all.Skipped, "message"))
}

func (a *app) finishDiscard(d discardedMany, s dlq.Summary, failure error) error {
	if failure != nil && s.Done == 0 {
		return failure
	}
	d.Matched, d.Discarded, d.Skipped, d.Stopped = s.Matched, s.Discarded, s.Skipped, s.Stopped
	switch err := a.print(d); {
	case failure != nil:
		return fmt.Errorf("stopped %s: %w", howFar(s), failure)
	case s.Stopped != "":
		return errcode.Unavailable.Errorf("interrupted %s; the rest are still in the queue", howFar(s))
	default:
		return err
	}
}

type discarded dlq.Discarded

func (discarded) kind() string { return "parsec.dlq.discarded" }

func (d discarded) table(t *table) {
	t.field("ID", d.ID)
	t.field("Entries removed", d.Discarded)
	t.field("Left in its lineage", strings.Join(d.Remaining, " "))
}

type discardedMany struct {
	Sink      string   `json:"sink,omitempty"`
	DryRun    bool     `json:"dry_run"`
	Matched   int64    `json:"matched"`
	Discarded int64    `json:"discarded"`
	Skipped   int64    `json:"skipped"`
	Stopped   dlq.Stop `json:"stopped,omitempty"`
	// Remaining is what a discard of several ids left in their lineages.
	Remaining []string `json:"remaining,omitempty"`
}

func (discardedMany) kind() string { return "parsec.dlq.discarded" }

func (d discardedMany) table(t *table) {
	if t.field("Matched", d.Matched); d.DryRun {
		t.text("This was a dry run: nothing was removed.")
		return
	}
	t.field("Entries removed", d.Discarded)
	t.field("Skipped", d.Skipped)
	t.field("Stopped", d.Stopped)
	t.field("Left in their lineages", strings.Join(d.Remaining, " "))
}
