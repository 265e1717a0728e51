package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

// onSink makes cmd take one sink and perhaps a tenant of it.
func (a *app) onSink(cmd *cobra.Command, tenantUsage string, run func(ctx context.Context, sinkName, tenant string) error) *cobra.Command {
	var sinkName, tenant string
	a.addSinkFlag(cmd, &sinkName, "the `SINK`, in place of the word")
	cmd.Flags().Var(onceText(&tenant), "tenant", tenantUsage)
	cmd.Args, cmd.ValidArgsFunction = arguments(0, 1, "one sink"), a.completeSink
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := takeSink(&sinkName, args); err != nil {
			return err
		}
		if sinkName == "" {
			return usagef("%s takes one sink; parsec status lists them", cmd.Name())
		}
		return run(cmd.Context(), sinkName, tenant)
	}
	return cmd
}

func (a *app) tenantsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "tenants SINK",
		Short:   "List a sink's tenants, worst first",
		Long:    "List the tenants of a sink that are down, throttled or paused, or have messages waiting.",
		Example: "  parsec tenants orders --output table",
	}
	var paging pageFlags
	paging.add(cmd, "tenants")
	return a.onSink(cmd, "describe only this `TENANT`", func(ctx context.Context, sinkName, tenant string) error {
		return a.withService(ctx, func(svc service.Service) error {
			page, err := svc.Tenants(ctx, sinkName, outbox.TenantOptions{Tenant: tenant, Limit: paging.limit, Cursor: paging.cursor})
			if err != nil {
				return err
			}
			return a.print(tenants(page))
		})
	})
}

type tenants outbox.TenantPage

func (tenants) kind() string { return "parsec.tenants" }

func (page tenants) table(t *table) {
	if page.Paused {
		t.text("The whole sink is paused.")
	}
	if len(page.Tenants) == 0 {
		t.text("No tenant has a message waiting, or is down, throttled or paused.")
		return
	}
	t.row("TENANT", "STATE", "WAITING", optional("OLDEST"), optional("NEXT TRY"), "LAST ERROR")
	for _, tenant := range page.Tenants {
		t.row(cmp.Or(tenant.Tenant, "(none)"), tenant.State, tenant.Waiting, tenant.Oldest, tenant.NextAttemptAt, excerpt(tenant.LastError, errorWidth))
	}
	mentionMore(t, page.NextCursor)
}

func (a *app) pauseCommand() *cobra.Command {
	return a.onSink(&cobra.Command{
		Use:   "pause SINK",
		Short: "Stop sending to a sink, or to one tenant",
		Long: `Stop every process from sending to a sink, or to one of its tenants, until parsec resume.
Meanwhile enqueued messages wait, others are parked at once, and replays are refused.`,
		Example: "  parsec pause orders\n  parsec pause orders --tenant cus_42",
	}, "pause only this `TENANT`", a.setPaused(service.Service.Pause, "parsec.paused"))
}

func (a *app) resumeCommand() *cobra.Command {
	return a.onSink(&cobra.Command{
		Use:     "resume SINK",
		Short:   "End the pause of a sink, or of one tenant",
		Long:    "End a pause. A tenant that was paused by name stays so until it is resumed by name.",
		Example: "  parsec resume orders\n  parsec resume orders --tenant cus_42",
	}, "resume only this `TENANT`", a.setPaused(service.Service.Resume, "parsec.resumed"))
}

func (a *app) setPaused(set func(service.Service, context.Context, string, string) (outbox.Paused, error), kind string) func(context.Context, string, string) error {
	return func(ctx context.Context, sinkName, tenant string) error {
		if err := a.checkTarget(); err != nil {
			return err
		}
		return a.withService(ctx, func(svc service.Service) error {
			p, err := set(svc, ctx, sinkName, tenant)
			if err != nil {
				return err
			}
			if kind == "parsec.resumed" && p.Paused {
				a.note("The whole sink is paused, so nothing is sent until you run parsec resume %s.", sinkName)
			}
			return a.print(paused{p, kind})
		})
	}
}

type paused struct {
	outbox.Paused
	asKind string
}

func (p paused) kind() string { return p.asKind }

func (p paused) table(t *table) {
	t.field("Sink", p.Sink)
	t.field("Tenant", p.Tenant)
	t.field("Paused", p.Paused.Paused)
	t.field("Changed", p.Changed)
}
