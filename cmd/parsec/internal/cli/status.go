package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the store, and each sink's depth and health",
		Example: "  parsec status --output table\n  parsec --json",
		Args:    arguments(0, 0, "no arguments"),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.status(cmd.Context()) },
	}
}

func (a *app) status(ctx context.Context) error {
	return a.withStatus(ctx, func(s service.Status) error {
		if err := a.print(status{s}); err != nil || s.StoreError == "" {
			return err
		}
		code, text, _ := strings.Cut(s.StoreError, ": ")
		return errcode.Code(code).Errorf("%s", text)
	})
}

// withStatus describes a store that is not there yet as an empty one, with a warning.
func (a *app) withStatus(ctx context.Context, use func(service.Status) error) error {
	describe := func(svc service.Service) error {
		s, err := svc.Status(ctx)
		if err != nil {
			return err
		}
		return use(s)
	}
	absent := a.withService(ctx, describe)
	if !isAbsent(absent) {
		return absent
	}
	return a.withParsec(ctx, scratch(), func(p *parsec.Parsec) error {
		s, err := service.Local(p, nil).Status(ctx)
		if err != nil {
			return err
		}
		scheme, _, _ := strings.Cut(a.storeURL(), ":")
		for _, backend := range []string{"bolt", "redis", "postgres"} {
			if strings.HasPrefix(strings.ToLower(scheme), backend) {
				s.DLQBackend = backend
			}
		}
		if s.DLQLocation, s.OutboxBackend = "", ""; s.DLQBackend == "bolt" {
			s.DLQLocation, _, _ = strings.Cut(a.storeURL(), "?")
		}
		cause, _, _ := strings.Cut(absent.Error(), "; ")
		s.Warnings = []string{cause + "; parsec serve or parsec publish will create one"}
		a.note("No store yet: %s", s.Warnings[0])
		return use(s)
	})
}

type status struct{ service.Status }

func (status) kind() string { return "parsec.status" }

func (s status) table(t *table) {
	t.field("Store", cmp.Or(s.DLQLocation, s.DLQBackend))
	t.field("Healthy", s.Healthy)
	if s.Capacity > 0 {
		t.field("Capacity", s.Capacity)
	}
	if s.MaxLen > 0 {
		t.field("Max length", s.MaxLen)
	}
	for _, warning := range s.Warnings {
		t.field("Warning", warning)
	}
	t.text("")
	if len(s.Sinks) == 0 {
		t.text("No sinks.")
	} else {
		t.row("SINK", "HEALTH", "PARKED", optional("OLDEST"), "OUTBOX", "TENANTS", optional("TRIMMED"), optional("BREAKER"), "LAST ERROR")
	}
	for _, k := range s.Sinks {
		if k.Paused {
			k.Health = "paused"
		}
		t.row(k.Name, k.Health, k.Count, k.Oldest, k.OutboxCount, tenantsInTrouble(&k), k.Trimmed, k.Breaker, excerpt(k.LastError, errorWidth))
	}
	if len(s.Reporters) > 0 {
		t.text("")
		t.row("PART", "HEALTHY", "COUNTS", "LAST ERROR")
	}
	for _, r := range s.Reporters {
		var counts []string
		for _, group := range []map[string]int64{r.Gauges, r.Counters} {
			for _, name := range slices.Sorted(maps.Keys(group)) {
				if group[name] != 0 {
					counts = append(counts, fmt.Sprintf("%s=%d", name, group[name]))
				}
			}
		}
		t.row(r.Name, r.Healthy, strings.Join(counts, " "), excerpt(r.LastError, errorWidth))
	}
}

func tenantsInTrouble(s *parsec.SinkStatus) string {
	var parts []string
	for i, n := range [...]int{s.DownTenants, s.ThrottledTenants, s.PausedTenants} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, [...]string{"down", "throttled", "paused"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}
