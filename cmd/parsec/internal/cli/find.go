package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/outbox"
)

func (a *app) findCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "find MESSAGE_ID [SINK]",
		Short: "Say where a message is or was, and what its receiver answered",
		Long: `Look for a message id in the outbox, the DLQ and the history, of every sink or of one.
If nothing is found, the result says how far back the history reaches.`,
		Example:           "  parsec find evt_123 --output table",
		Args:              messageIDs(1, 2, "a message id and perhaps a sink"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var sinkName string
	a.addSinkFlag(cmd, &sinkName, "look only in this `SINK`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := takeSink(&sinkName, args[1:]); err != nil {
			return err
		}
		return a.withService(cmd.Context(), func(svc service.Service) error {
			f, err := svc.Find(cmd.Context(), args[0], sinkList(sinkName))
			if err != nil {
				return err
			}
			if f.Note != "" && isItemID(args[0]) {
				f.Note += "; for the id of an item, use parsec dlq show"
			}
			if f.Note != "" && a.output == "json" {
				a.note("%s", sentence(f.Note))
			}
			return a.print(found(f))
		})
	}
	return cmd
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

type found outbox.Found

func (found) kind() string { return "parsec.found" }

func (f found) table(t *table) {
	if f.Note != "" {
		t.text("%s", sentence(f.Note))
	}
	for i, m := range f.Matches {
		if i > 0 {
			t.text("")
		}
		t.field("State", m.State)
		t.field("Sink", m.Sink)
		t.field("Tenant", m.Tenant)
		t.field("Item", m.ID)
		t.field("Subject", m.Subject)
		t.field("Order key", m.OrderKey)
		t.field("Accepted", m.AcceptedAt)
		t.field(map[dlq.State]string{dlq.StateDeadLettered: "Parked", dlq.StateDelivered: "Delivered", dlq.StateCancelled: "Cancelled"}[m.State], m.At)
		t.field("Next try", m.NextAttemptAt)
		t.field("Held by", m.HeldBy)
		t.field("Reason", m.Reason)
		t.field("Attempts", m.Attempts)
		t.field("Last error", m.LastError)
		attemptRows(t, m.History)
	}
	if f.Truncated {
		t.text("\nMore messages have this id; dlq list and history take --message-id.")
	}
}

func (a *app) historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [SINK]",
		Short: "List the receipts of delivered and cancelled messages, newest first",
		Example: `  parsec history --output table
  parsec history orders --tenant cus_42 --since 2h`,
		Args:              arguments(0, 1, "one sink or none"),
		ValidArgsFunction: a.completeSink,
	}
	var sinkName string
	var filter dlq.Filter
	var paging pageFlags
	a.addSinkFlag(cmd, &sinkName, "read only this `SINK`")
	addFilterFlags(cmd, &filter, "reason", "recipient", "cause")
	cmd.Flags().Lookup("error").Usage = "only receipts with `TEXT` in the error of any attempt"
	cmd.Flags().Lookup("search").Usage = "only receipts with `TEXT` in the message id, the tenant, an error or an answer"
	paging.add(cmd, "receipts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := takeSink(&sinkName, args); err != nil {
			return err
		}
		return a.withService(cmd.Context(), func(svc service.Service) error {
			page, err := svc.History(cmd.Context(), outbox.ReceiptOptions{Sinks: sinkList(sinkName), Filter: filter, Limit: paging.limit, Cursor: paging.cursor})
			if err != nil {
				return err
			}
			return a.print(receipts{sinkName, page})
		})
	}
	return cmd
}

type receipts struct {
	Sink string `json:"sink"`
	outbox.ReceiptPage
}

func (receipts) kind() string { return "parsec.history" }

func (r receipts) table(t *table) {
	if len(r.Receipts) == 0 {
		if r.HistorySince.IsZero() {
			t.text("No receipts.")
		} else {
			t.text("No receipts match. The history reaches back to %s.", formatTime(r.HistorySince))
		}
		return
	}
	sinkRow(t, r.Sink == "", "AT", "SINK", "TENANT", "MESSAGE ID", "STATE", optional("ATTEMPTS"), optional("STATUS"), optional("ANSWER"))
	for _, receipt := range r.Receipts {
		state, status, answer := dlq.StateDelivered, "", ""
		if receipt.Cancelled {
			state = dlq.StateCancelled
		}
		if n := len(receipt.History); n > 0 {
			last := receipt.History[n-1]
			status, answer = statusText(last.Status), cmp.Or(last.Error, last.Answer)
		}
		sinkRow(t, r.Sink == "", receipt.At, receipt.Sink, excerpt(receipt.Tenant, nameWidth), excerpt(receipt.MessageID, nameWidth), state,
			receipt.Attempts, status, excerpt(answer, errorWidth))
	}
	mentionMore(t, r.NextCursor)
}
