package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

func (a *app) eraseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase --tenant TENANT [SINK]",
		Short: "Remove all that is stored of a tenant, for good",
		Long: `Remove a tenant's waiting messages, then its dead letters, and then its receipts, from
every sink or from one. It counts and asks before it starts, and also removes what
arrives meanwhile. If it is cut short, run it again.`,
		Example:           "  parsec erase --tenant cus_42 --dry-run\n  parsec erase orders --tenant cus_42 --yes",
		Args:              arguments(0, 1, "one sink or none"),
		ValidArgsFunction: a.completeSink,
	}
	var e erased
	flags := cmd.Flags()
	flags.Var(onceText(&e.Tenant), "tenant", "the whole `TENANT`, in its exact letter case")
	a.addSinkFlag(cmd, &e.Sink, "erase only from this `SINK`")
	flags.BoolVar(&e.DryRun, "dry-run", false, "only count what would be removed")
	yes := flags.BoolP("yes", "y", false, "do not ask first")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if e.Tenant == "" {
			return usagef("erase needs --tenant")
		}
		if err := cmp.Or(takeSink(&e.Sink, args), a.checkTarget()); err != nil {
			return err
		}
		return a.withService(cmd.Context(), func(svc service.Service) error { return a.erase(cmd.Context(), svc, e, *yes) })
	}
	return cmd
}

func (a *app) erase(ctx context.Context, svc service.Service, e erased, yes bool) (err error) {
	run := func(verb string, dryRun bool) (outbox.Erased, error) {
		defer a.newProgress(verb).showElapsed(ctx)()
		return svc.Erase(ctx, outbox.EraseOptions{Tenant: e.Tenant, Sinks: sinkList(e.Sink), DryRun: dryRun})
	}
	if e.Erased, err = run("Counting", true); err != nil {
		return err
	}
	if e.DryRun || e.Erased == (outbox.Erased{}) && !yes && isTerminal(a.Stdin) {
		return a.print(e)
	}
	intent := fmt.Sprintf("erase the tenant %q from %s for good: %s, %s and %s", e.Tenant, cmp.Or(e.Sink, "every sink"),
		plural(e.Outbox, "waiting message"), plural(e.DLQ, "dead letter"), plural(e.History, "receipt"))
	if err := a.agree(ctx, yes, intent); err != nil {
		return err
	}
	e.Erased, err = run("Erasing", false)
	if err != nil && e.Erased == (outbox.Erased{}) {
		return err
	}
	printed := a.print(e)
	if err != nil {
		return fmt.Errorf("only a part was erased, so run the command again: %w", err)
	}
	return printed
}

type erased struct {
	Tenant string `json:"tenant"`
	Sink   string `json:"sink,omitempty"`
	DryRun bool   `json:"dry_run"`
	outbox.Erased
}

func (erased) kind() string { return "parsec.erased" }

func (e erased) table(t *table) {
	t.field("Tenant", e.Tenant)
	t.field("Waiting messages", e.Outbox)
	t.field("Dead letters", e.DLQ)
	t.field("Receipts", e.History)
	if e.DryRun {
		t.text("This was a dry run: nothing was removed.")
	}
}
