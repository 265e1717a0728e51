package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
)

// bulkFlags choose the items of an action that names no ids.
type bulkFlags struct {
	dlq.Bulk
	yes bool
}

func (a *app) addBulkFlags(cmd *cobra.Command, b *bulkFlags, withoutFilters ...string) {
	flags := cmd.Flags()
	a.addSinkFlag(cmd, &b.Sink, "act on the items of `SINK` that the filters or --all select")
	addFilterFlags(cmd, &b.Filter, withoutFilters...)
	flags.BoolVar(&b.All, "all", false, "select every item of the sink")
	flags.BoolVar(&b.DryRun, "dry-run", false, "only count what is selected")
	flags.BoolVarP(&b.yes, "yes", "y", false, "do not ask first")
	cmd.ValidArgsFunction = a.completeSink
}

func (b *bulkFlags) selects() bool { return b.All || !b.Filter.IsZero() }

// readForm returns the ids among words, and refuses a command line that is
// neither ids nor a selection. Beside a filter or --all, a lone word is the sink.
func (a *app) readForm(b *bulkFlags, words []string) (ids []string, _ error) {
	if len(words) == 1 && b.selects() && b.Sink == "" && !isItemID(words[0]) {
		b.Sink, words = words[0], nil
	}
	switch {
	case len(words) > 0 && (b.Sink != "" || b.selects() || b.DryRun):
		return nil, usagef("ids cannot go with --sink, --all, --dry-run or a filter; a sink needs a filter or --all")
	case len(words) > 0:
		return words, nil
	case b.Sink == "":
		return nil, usagef("give ids, or a sink with a filter or --all")
	case b.All == !b.Filter.IsZero():
		return nil, usagef("--sink needs either a filter or --all")
	}
	return nil, a.checkTarget()
}

// readItemForm is readForm for an action whose ids can only be those of items. It drops repeats.
func (a *app) readItemForm(b *bulkFlags, args []string) (words, ids []string, err error) {
	if words, err = a.readForm(b, args); err != nil {
		return nil, nil, err
	}
	if ids, err = checkIDs(words); err != nil && len(words) == 1 {
		err = fmt.Errorf("%w; if it is a sink, add a filter or --all", err)
	}
	return words, ids, err
}

func isItemID(word string) bool {
	_, err := dlq.ParseID(strings.TrimSpace(word))
	return err == nil
}

// bulkAction is an action on the items that a selection matches.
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
	}
	if err := a.agree(ctx, b.yes, action.intent(plan.Matched)); err != nil {
		return dlq.Summary{}, err
	}
	bar := a.newProgress(action.verb)
	run.DryRun, run.Through = false, plan.Through
	run.Progress = func(s dlq.Summary) { bar.show(s.Done, s.Matched, s.Failed) }
	summary, err := action.run(ctx, run)
	bar.clear()
	return summary, err
}

// agree says what is about to happen and, unless the answer is already yes, asks.
func (a *app) agree(ctx context.Context, yes bool, intent string) error {
	if !yes {
		return a.confirm(ctx, "this will "+intent)
	}
	a.note("About to %s.", intent)
	return nil
}

// howFar words the progress of a run that ended early.
func howFar(s dlq.Summary) string {
	return fmt.Sprintf("after %d of %s", s.Done, plural(s.Matched, "message"))
}
