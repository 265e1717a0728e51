package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
)

// How much a table shows of an error, and of a tenant or message id.
const (
	errorWidth = 80
	nameWidth  = 40
)

// selecting makes cmd take a sink, filters and --outbox, and run on what they select.
func (a *app) selecting(cmd *cobra.Command, run func(service.Service, service.Selection) error) *cobra.Command {
	var from service.Selection
	addFilterFlags(cmd, &from.Filter)
	cmd.Flags().BoolVar(&from.Outbox, "outbox", false, "read the outbox of enqueued messages, not the DLQ")
	a.addSinkFlag(cmd, &from.Sink, "read only this `SINK`")
	cmd.ValidArgsFunction = a.completeSink
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := takeSink(&from.Sink, args); err != nil {
			return err
		}
		return a.withService(cmd.Context(), func(svc service.Service) error { return run(svc, from) })
	}
	return cmd
}

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [SINK]",
		Short: "List dead letters, or messages that wait, newest first",
		Long:  "List the dead letters of one sink, or of all, newest first. With --outbox, list the\nmessages that wait. Long bodies are cut and credentials masked.",
		Example: `  parsec dlq list orders --output table
  parsec dlq list orders --since 2h --error 503 --limit 10
  parsec dlq list --outbox --tenant cus_42 --state held`,
		Args: arguments(0, 1, "one sink or none"),
	}
	var paging pageFlags
	paging.add(cmd, "items")
	return a.selecting(cmd, func(svc service.Service, from service.Selection) error {
		page, err := svc.List(cmd.Context(), from, paging.limit, paging.cursor)
		if err != nil {
			return err
		}
		page.Items = append([]dlq.Item{}, page.Items...)
		return a.print(listed{from.Sink, page, from.Outbox})
	})
}

type listed struct {
	Sink string `json:"sink"`
	dlq.Page
	outbox bool
}

func (listed) kind() string { return "parsec.dlq.list" }

func (l listed) table(t *table) {
	if len(l.Items) == 0 {
		t.text("No items.")
		return
	}
	if l.outbox {
		waitingRows(t, l.Items, l.Sink == "")
	} else {
		itemRows(t, l.Items, l.Sink == "")
	}
	mentionMore(t, l.NextCursor)
}

// sinkRow writes a row whose second cell is a sink, which is left out unless it is wanted.
func sinkRow(t *table, withSink bool, cells ...any) {
	if !withSink {
		cells = slices.Delete(cells, 1, 2)
	}
	t.row(cells...)
}

func itemRows(t *table, items []dlq.Item, withSink bool) {
	sinkRow(t, withSink, "ID", "SINK", optional("AT"), optional("TENANT"), "REASON", optional("ATTEMPTS"), optional("REPLAY OF"), "MESSAGE", "LAST ERROR")
	for _, it := range items {
		message := cmp.Or(it.Subject, string(it.Body))
		if it.Damaged {
			message = "(damaged)"
		}
		sinkRow(t, withSink, it.ID, it.Sink, it.At, excerpt(it.Tenant, nameWidth), it.Reason, it.Attempts, it.ReplayOf,
			excerpt(message, 30), excerpt(it.LastError, errorWidth))
	}
}

func waitingRows(t *table, items []dlq.Item, withSink bool) {
	sinkRow(t, withSink, "ID", "SINK", "TENANT", "STATE", optional("NEXT TRY"), optional("MESSAGE ID"), optional("ATTEMPTS"), optional("HELD BY"), "LAST ERROR")
	for _, it := range items {
		sinkRow(t, withSink, it.ID, it.Sink, excerpt(it.Tenant, nameWidth), it.State, it.NextAttemptAt, excerpt(it.Message.ID, nameWidth),
			it.Attempts, it.HeldBy, excerpt(it.LastError, errorWidth))
	}
}

func (a *app) countCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "count [SINK]",
		Short:   "Count dead letters, or messages that wait",
		Example: "  parsec dlq count orders\n  parsec dlq count orders --reason terminal",
		Args:    arguments(0, 1, "one sink or none"),
	}
	return a.selecting(cmd, func(svc service.Service, from service.Selection) error {
		n, err := svc.Count(cmd.Context(), from)
		if err != nil {
			return err
		}
		return a.print(counted{from.Sink, n})
	})
}

type counted struct {
	Sink  string `json:"sink"`
	Count int64  `json:"count"`
}

func (counted) kind() string     { return "parsec.dlq.count" }
func (c counted) table(t *table) { t.row("SINK", "COUNT"); t.row(cmp.Or(c.Sink, "(all)"), c.Count) }

func (a *app) causesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "causes [SINK]",
		Short:   "Group dead letters by what went wrong",
		Long:    "Group the dead letters of one sink, or of all, by their error. A cause's key works as the filter --cause.",
		Example: "  parsec dlq causes --output table\n  parsec dlq causes orders --since 12h",
		Args:    arguments(0, 1, "one sink or none"),
	}
	return a.selecting(cmd, func(svc service.Service, from service.Selection) error {
		found, err := svc.Causes(cmd.Context(), from)
		if err != nil {
			return err
		}
		found.Causes = append([]dlq.Cause{}, found.Causes...)
		return a.print(causes(found))
	})
}

type causes dlq.Causes

func (causes) kind() string { return "parsec.dlq.causes" }

func (c causes) table(t *table) {
	if len(c.Causes) == 0 {
		t.text("No items.")
		return
	}
	t.row("KEY", "COUNT", "SINKS", optional("FIRST"), optional("LAST"), "EXAMPLE")
	for _, cause := range c.Causes {
		t.row(cause.Key, cause.Count, excerpt(strings.Join(cause.Sinks, ","), 30), cause.FirstAt, cause.LastAt, excerpt(cmp.Or(cause.Example, "(no error)"), 2*errorWidth))
	}
	if c.Other > 0 {
		t.text("\nRarer causes have %s.", plural(c.Other, "more item"))
	}
}

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export [SINK]",
		Short:   "Write dead letters as JSON Lines",
		Long:    "Write the dead letters of one sink, or of all, as JSON Lines on stdout, oldest first.\nItems are whole, so the output holds their credentials.\nMessages that wait in the outbox are left out; --outbox exports those instead.",
		Example: "  parsec dlq export > backup.jsonl\n  parsec dlq export --outbox > outbox.jsonl\n  parsec dlq export orders --since 2027-01-01",
		Args:    arguments(0, 1, "one sink or none"),
	}
	return a.selecting(cmd, func(svc service.Service, from service.Selection) error {
		out := bufio.NewWriterSize(a.Stdout, 64<<10)
		n, err := svc.Export(cmd.Context(), escaping(out), from)
		if flushed := out.Flush(); err == nil && flushed == nil {
			a.note("Exported %s.", plural(n, "item"))
			a.noteOutbox(cmd.Context(), svc, from)
			return nil
		} else if n > 0 || flushed != nil {
			return fmt.Errorf("the export is not complete: %w", cmp.Or(err, flushed))
		}
		return err
	})
}

// noteOutbox says what an export of the DLQ left out, since it may be taken for a whole backup.
func (a *app) noteOutbox(ctx context.Context, svc service.Service, from service.Selection) {
	if from.Outbox {
		return
	}
	remedy := strings.TrimSpace("parsec dlq export "+from.Sink) + " --outbox"
	s, err := svc.Status(ctx)
	var waiting int64
	for _, queue := range s.Sinks {
		if from.Sink == "" || queue.Name == from.Sink {
			waiting += queue.OutboxCount
		}
	}
	if waiting > 0 {
		a.note("Left out: %s waiting in the outbox. For those, run %s.", plural(waiting, "message"), remedy)
	} else if err != nil || s.StoreError != "" {
		a.note("Left out: the outbox, which could not be counted. For its messages, run %s.", remedy)
	}
}
