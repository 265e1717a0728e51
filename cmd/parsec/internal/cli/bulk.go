package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
)

// bulkFlags choose the items of a replay or discard that names no ids.
type bulkFlags struct {
	dlq.Bulk
	yes bool
}

func (a *app) addBulkFlags(cmd *cobra.Command, b *bulkFlags) {
	flags := cmd.Flags()
	flags.Var(onceText(&b.Sink), "sink", "act on the items of `SINK` that the filters or --all select")
	addFilterFlags(cmd, &b.Filter)
	flags.BoolVar(&b.All, "all", false, "select every item of the sink")
	flags.BoolVar(&b.DryRun, "dry-run", false, "only count what is selected")
	flags.BoolVarP(&b.yes, "yes", "y", false, "do not ask first")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	_ = cmd.RegisterFlagCompletionFunc("sink", a.completeSink)
}

// checkForm refuses a command line that is neither ids nor a selection.
func (a *app) checkForm(b *bulkFlags, ids []string) error {
	switch {
	case len(ids) > 0 && (b.Sink != "" || b.All || b.DryRun || !b.Filter.IsZero()):
		return usagef("ids cannot go with --sink, --all, --dry-run or a filter")
	case len(ids) > 0:
		return nil
	case b.Sink == "":
		return usagef("give ids, or --sink with a filter or --all")
	case b.All == !b.Filter.IsZero():
		return usagef("--sink needs either a filter or --all")
	}
	return a.checkTarget()
}

// bulkAction is a bulk replay or discard.
type bulkAction struct {
	run func(context.Context, dlq.Bulk) (dlq.Summary, error)
	// intent words what is about to happen to so many messages.
	intent func(matched int64) string
	verb   string
}

// runBulk counts, asks, and then acts on no item newer than those it counted.
func (a *app) runBulk(ctx context.Context, b *bulkFlags, action bulkAction) (dlq.Summary, error) {
	run := b.Bulk
	run.DryRun = true
	plan, err := action.run(ctx, run)
	switch {
	case err != nil:
		return dlq.Summary{}, err
	case ctx.Err() != nil:
		return dlq.Summary{}, errInterrupted
	case b.DryRun, plan.Matched == 0 && (b.yes || isTerminal(a.Stdin)):
		return plan, nil
	case b.yes:
		a.note("About to %s.", action.intent(plan.Matched))
	default:
		if err := a.confirm(ctx, "this will "+action.intent(plan.Matched)); err != nil {
			return dlq.Summary{}, err
		}
	}
	bar := a.newProgress(action.verb)
	run.DryRun, run.Through = false, plan.Through
	run.Progress = func(s dlq.Summary) { bar.show(s.Done, s.Matched, s.Failed) }
	summary, err := action.run(ctx, run)
	bar.clear()
	return summary, err
}

// howFar words the progress of a run that ended early.
func howFar(s dlq.Summary) string {
	return fmt.Sprintf("after %d of %s", s.Done, plural(s.Matched, "message"))
}
