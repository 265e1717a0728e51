package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/retrier"
)

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show ID",
		Short:             "Show one dead letter or waiting message whole, with its attempts",
		Example:           "  parsec dlq show 1767225600123-0 --output table",
		Args:              arguments(1, 1, "one id"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	onlyOutbox := cmd.Flags().Bool("outbox", false, "look only in the outbox; otherwise the DLQ comes first")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ids, err := checkIDs(args)
		if err != nil {
			return fmt.Errorf("%w; parsec find takes a message id", err)
		}
		return a.withService(cmd.Context(), func(svc service.Service) error {
			show := svc.Show
			if *onlyOutbox {
				show = svc.ShowWaiting
			}
			found, err := show(cmd.Context(), ids[0])
			if err != nil {
				return err
			}
			return a.print(shown(found))
		})
	}
	return cmd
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
	t.field("State", it.State)
	t.field("Accepted", it.AcceptedAt)
	if it.State == "" {
		t.field("Parked", it.At)
	}
	t.field("Next try", it.NextAttemptAt)
	t.field("Held by", it.HeldBy)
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
	attemptRows(t, it.History)
	if len(s.Lineage) > 0 {
		t.text("\nLineage:")
		itemRows(t, s.Lineage, false)
	}
	t.text("\nBody (%s):\n%s", plural(int64(len(it.Body)), "byte"), it.Body)
}

func statusText(status int) string {
	if status == 0 {
		return ""
	}
	return strconv.Itoa(status)
}

func attemptRows(t *table, history []retrier.Attempt) {
	if len(history) == 0 {
		return
	}
	t.text("")
	t.row("TRIED AT", "TOOK", "STATUS", "ANSWER")
	for _, attempt := range history {
		var took string
		if attempt.Duration > 0 {
			took = max(attempt.Duration.Round(time.Millisecond), time.Millisecond).String()
		}
		t.row(attempt.At, took, statusText(attempt.Status), excerpt(cmp.Or(attempt.Error, attempt.Answer), dlq.MaxErrorBytes))
	}
}
