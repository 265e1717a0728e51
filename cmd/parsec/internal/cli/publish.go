package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/service"
	"github.com/parsec/parsec/internal/when"
	"github.com/parsec/parsec/sink"
)

type publishFlags struct {
	service.Target
	to, subject, body, bodyFile, id string
	tenant, orderKey                string
	sendAt                          time.Time
	recipient, headers              []string
	file                            string
	concurrency                     int
}

func (a *app) publishCommand() *cobra.Command {
	var f publishFlags
	cmd := &cobra.Command{
		Use:   "publish SINK",
		Short: "Send a message, with retries, and park it if that fails",
		Long: `Send a message, with retries, and park it in the DLQ if that fails. Exit status 0
means that it was delivered, parked or, with --async, stored in the outbox.
--order-key, --at and --after imply --async.

--file sends JSON Lines with these fields: message_id, tenant, order_key, send_at,
recipient, subject, headers, and body or body_base64. The flags --tenant,
--order-key, --at and --after apply to lines that lack the field. Each line that is
not accepted is named on stderr, and the others are still sent.`,
		Example: `  parsec publish orders --body '{"order": 88}' --header Content-Type=application/json
  parsec publish email --to ada@example.com --subject 'Invoice 88' --body-file invoice.txt
  parsec publish orders --tenant cus_42 --order-key order-88 --body paid
  parsec publish email --to ada@example.com --body 'Your trial ends soon.' --after 3d
  parsec publish orders --file orders.jsonl --async`,
		Args:              arguments(1, 1, "one sink"),
		ValidArgsFunction: a.completeSink,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.to, "to", "", "the recipient's `ADDRESS`, or URL")
	flags.StringArrayVar(&f.recipient, "recipient", nil, "another field of the recipient, as `NAME=VALUE`")
	flags.StringVar(&f.subject, "subject", "", "the subject's `TEXT`")
	flags.StringVar(&f.body, "body", "", "the body's `TEXT`")
	flags.StringVar(&f.bodyFile, "body-file", "", "take the body from `FILE`; - is stdin")
	flags.StringArrayVar(&f.headers, "header", nil, "a header, as `NAME=VALUE`")
	flags.StringVar(&f.id, "id", "", "the message's `ID`; by default one is generated")
	flags.BoolVar(&f.Async, "async", false, "store it in the outbox and return; a server delivers it")
	flags.Var(onceText(&f.tenant), "tenant", "whose message it is; by default the `TENANT` is made from the recipient")
	flags.Var(onceText(&f.orderKey), "order-key", "send a tenant's messages with this `KEY` one at a time, in order")
	flags.Var(&once{set: func(text string) (err error) {
		f.sendAt, err = when.Time(text)
		return err
	}}, "at", "send it at the time `T`, in UTC unless it has a zone")
	flags.Var(&once{set: func(text string) error {
		delay, err := when.Delay(text)
		f.sendAt = time.Now().Add(delay)
		return err
	}}, "after", "send it after the delay `D`, such as 15m or 3d")
	flags.StringVar(&f.file, "file", "", "send each line of a JSON Lines `FILE`; - is stdin")
	flags.IntVar(&f.concurrency, "concurrency", 0, "with --file, keep at most `N` lines in flight; 1 keeps their order")
	allowEmpty(flags, "subject", "body")
	cmd.MarkFlagsMutuallyExclusive("body", "body-file")
	cmd.MarkFlagsMutuallyExclusive("order-key", "at", "after")
	for _, name := range []string{"to", "recipient", "subject", "body", "body-file", "header", "id"} {
		cmd.MarkFlagsMutuallyExclusive("file", name)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.Sink, f.Async = args[0], f.Async || f.orderKey != "" || flags.Changed("at") || flags.Changed("after")
		if flags.Changed("concurrency") && (f.file == "" || f.concurrency < 1 || f.concurrency > 1000) {
			return usagef("--concurrency goes with --file, and must be from 1 to 1000")
		}
		if f.file != "" {
			return a.publishFile(cmd.Context(), &f)
		}
		return a.publishOne(cmd.Context(), &f)
	}
	return cmd
}

// withSender is withService for publishing, which creates the store if the sink is known.
func (a *app) withSender(ctx context.Context, to service.Target, command func(service.Service) error) error {
	return a.route(command, func() error {
		if !a.config.HasSink(to.Sink) {
			return errcode.Unavailable.Errorf("no sink is named %.140q: no server is running from %s, and no config file names it; start parsec serve, or give --server or --config",
				to.Sink, a.config.DataDir)
		}
		err := a.withStore(ctx, false, command)
		if err == nil && to.Async {
			a.note("The outbox is delivered by parsec serve, when one runs on this store.")
		}
		return err
	})
}

func (a *app) publishOne(ctx context.Context, f *publishFlags) (err error) {
	m := sink.Message{ID: f.id, Subject: f.subject, Body: []byte(f.body), Tenant: f.tenant, OrderKey: f.orderKey}
	f.SendAt = []time.Time{f.sendAt}
	if m.Recipient, err = recipient(f.to, "recipient", f.recipient); err != nil {
		return err
	}
	if m.Headers, err = pairs("header", f.headers); err != nil {
		return err
	}
	return a.withSender(ctx, f.Target, func(svc service.Service) error {
		if f.bodyFile != "" {
			if m.Body, err = a.readBody(ctx, svc, f.bodyFile); err != nil {
				return err
			}
		}
		p, err := svc.Publish(ctx, f.Target, m)
		if err != nil {
			return err
		}
		return a.print(published(p))
	})
}

type published service.Published

func (published) kind() string { return "parsec.published" }

func (p published) table(t *table) {
	t.field("Outcome", p.Outcome)
	if p.Attempts > 0 {
		t.field("Attempts", p.Attempts)
	}
	t.field("Message ID", p.MessageID)
	t.field("Item", p.ID)
	t.field("Reason", p.Reason)
	t.field("Last error", p.LastError)
}
