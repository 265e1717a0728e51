package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
)

// errorWidth is how much of an error a table shows.
const errorWidth = 80

// selecting makes cmd take a sink, filters and --outbox, and run on what they select.
func (a *app) selecting(cmd *cobra.Command, run func(service.Service, service.Selection) error) *cobra.Command {
	var from service.Selection
	addFilterFlags(cmd, &from.Filter)
	cmd.Flags().BoolVar(&from.Outbox, "outbox", false, "read the outbox of enqueued messages, not the DLQ")
	cmd.ValidArgsFunction = a.completeSink
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from.Sink = strings.Join(args, "")
		return a.withService(cmd.Context(), func(svc service.Service) error { return run(svc, from) })
	}
	return cmd
}

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list SINK",
		Short: "List a sink's dead letters, newest first",
		Long:  "List a sink's dead letters, newest first. Long bodies are cut and credentials masked.",
		Example: `  parsec dlq list orders --output table
  parsec dlq list orders --since 2h --error 503 --limit 10`,
		Args: arguments(1, 1, "one sink"),
	}
	limit := cmd.Flags().Int("limit", dlq.DefaultPageSize, fmt.Sprintf("list at most `N` items, up to %d", dlq.MaxPageSize))
	cursor := cmd.Flags().String("cursor", "", "go on from the `CURSOR` that the last page gave")
	allowEmpty(cmd.Flags(), "cursor")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *limit < 1 || *limit > dlq.MaxPageSize {
			return usagef("--limit is %d; it must be from 1 to %d, and dlq export gives everything", *limit, dlq.MaxPageSize)
		}
		return nil
	}
	return a.selecting(cmd, func(svc service.Service, from service.Selection) error {
		page, err := svc.List(cmd.Context(), from, *limit, *cursor)
		if err != nil {
			return err
		}
		page.Items = append([]dlq.Item{}, page.Items...)
		return a.print(listed{from.Sink, page})
	})
}

type listed struct {
	Sink string `json:"sink"`
	dlq.Page
}

func (listed) kind() string { return "parsec.dlq.list" }

func (l listed) table(t *table) {
	if len(l.Items) == 0 {
		t.text("No items.")
		return
	}
	itemRows(t, l.Items)
	if l.NextCursor != "" {
		t.text("\nThere are more: add --cursor %s", l.NextCursor)
	}
}

func itemRows(t *table, items []dlq.Item) {
	t.row("ID", "AT", "REASON", "ATTEMPTS", "REPLAY OF", "MESSAGE", "LAST ERROR")
	for _, it := range items {
		message := cmp.Or(it.Subject, string(it.Body))
		if it.Damaged {
			message = "(damaged)"
		}
		t.row(it.ID, it.At, it.Reason, it.Attempts, it.ReplayOf, shorten(message, 30), shorten(it.LastError, errorWidth))
	}
}

func (a *app) countCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "count SINK",
		Short:   "Count a sink's dead letters",
		Example: "  parsec dlq count orders\n  parsec dlq count orders --reason terminal",
		Args:    arguments(1, 1, "one sink"),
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
func (c counted) table(t *table) { t.row("SINK", "COUNT"); t.row(c.Sink, c.Count) }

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
	t.row("KEY", "COUNT", "SINKS", "FIRST", "LAST", "EXAMPLE")
	for _, cause := range c.Causes {
		t.row(cause.Key, cause.Count, shorten(strings.Join(cause.Sinks, ","), 30), cause.FirstAt, cause.LastAt, shorten(cause.Example, 2*errorWidth))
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

func (a *app) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show ID",
		Short:             "Show one dead letter whole, with its attempts",
		Example:           "  parsec dlq show 1767225600123-0 --output table",
		Args:              arguments(1, 1, "one id"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := checkIDs(args)
			if err != nil {
				return err
			}
			return a.withService(cmd.Context(), func(svc service.Service) error {
				found, err := svc.Show(cmd.Context(), ids[0])
				if err != nil {
					return err
				}
				return a.print(shown(found))
			})
		},
	}
}

// checkIDs refuses all of args if one is malformed, and drops repeats.
func checkIDs(args []string) (ids []string, err error) {
	seen := map[dlq.ID]bool{}
	for _, arg := range args {
		id, err := dlq.ParseID(strings.TrimSpace(arg))
		if err != nil {
			return nil, err
		}
		if !seen[id] {
			ids, seen[id] = append(ids, id.String()), true
		}
	}
	return ids, nil
}

type shown service.Shown

func (shown) kind() string { return "parsec.dlq.item" }

// MarshalJSON writes the item alone, in the form that list and export use.
func (s shown) MarshalJSON() ([]byte, error) { return s.Item.MarshalJSON() }

func (s shown) table(t *table) {
	it := s.Item
	t.field("ID", it.ID)
	t.field("Sink", it.Sink)
	t.field("At", it.At)
	t.field("Reason", it.Reason)
	t.field("Attempts", it.Attempts)
	t.field("Last error", it.LastError)
	t.field("Replay of", it.ReplayOf)
	t.field("Message ID", it.Message.ID)
	t.field("Tenant", it.Tenant)
	t.field("Order key", it.OrderKey)
	t.field("Subject", it.Subject)
	for _, key := range slices.Sorted(maps.Keys(it.Recipient)) {
		t.field("Recipient", key+"="+it.Recipient[key])
	}
	for _, key := range slices.Sorted(maps.Keys(it.Headers)) {
		t.field("Header", key+"="+it.Headers[key])
	}
	if it.Damaged {
		t.field("Damaged", "the entry cannot be decoded; it can be exported and discarded")
	}
	if len(it.History) > 0 {
		t.text("")
		t.row("FAILED AT", "ERROR")
	}
	for _, attempt := range it.History {
		t.row(attempt.At, attempt.Error)
	}
	if len(s.Lineage) > 0 {
		t.text("\nLineage:")
		itemRows(t, s.Lineage)
	}
	t.text("\nBody (%s):\n%s", plural(int64(len(it.Body)), "byte"), it.Body)
}
