package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/consumer"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/redisurl"
)

func (a *app) requeueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "requeue NAME",
		Short: "Return a consumer's dead letters to their source",
		Long: `Return the entries of a consumer's dead-letter key to their source, with a fresh count.
An entry whose source cannot be told is named, and stays.

NAME is the key, or a consumer's name as status shows it. The command goes straight to
Redis, which it takes from the config file's consumers or from --redis.`,
		Example: `  parsec requeue payments.dlq --config parsec.yaml
  parsec requeue refunds.failed --redis redis://localhost:6379`,
		Args: arguments(1, 1, "the name of a dead-letter key"),
	}
	url := cmd.Flags().String("redis", "", "`URL` of the Redis that has the key, in place of the config file's")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("server") || cmd.Flags().Changed("dlq") {
			return usagef("requeue goes straight to a consumer's Redis; give --config or --redis, not --server or --dlq")
		}
		key, err := a.findDeadLetterKey(args[0], *url)
		if err != nil {
			return err
		}
		return a.requeue(cmd.Context(), key)
	}
	return cmd
}

func (a *app) findDeadLetterKey(name, url string) (key config.DeadLetterKey, err error) {
	if err := a.loadConfig(); err != nil {
		return key, err
	}
	a.startLogging(slog.LevelWarn)
	if url == "" {
		return a.config.DeadLetterKey(name)
	}
	key.Key = name
	if key.Redis, err = redisurl.Parse(url); err != nil {
		return key, usagef("--redis: %v", err)
	}
	if len(key.Redis.Extra) > 0 {
		return key, usagef("the URL in --redis takes only connection options")
	}
	return key, nil
}

func (a *app) requeue(ctx context.Context, key config.DeadLetterKey) error {
	client := key.Redis.Client()
	defer func() { _ = client.Close() }()
	done, err := consumer.Requeue(ctx, client, key.Key, key.Options...)
	if key.Configured && errors.Is(err, errcode.NotFound) {
		err = nil // an empty list has no key, nor has a stream before its first entry
	}
	if err != nil && done.Requeued == 0 {
		return err
	}
	printErr := a.print(requeued{key.Key, done.Requeued, done.Left})
	switch {
	case err != nil:
		return fmt.Errorf("stopped after %s: %w", plural(done.Requeued, "message"), err)
	case len(done.Left) > 0:
		return errcode.InvalidArgument.Errorf("left %s in %q; the result says why", plural(int64(len(done.Left)), "dead letter"), key.Key)
	}
	return printErr
}

type requeued struct {
	DeadLetter string               `json:"dead_letter"`
	Requeued   int64                `json:"requeued"`
	Left       []consumer.LeftEntry `json:"left"`
}

func (requeued) kind() string { return "parsec.requeued" }

func (r requeued) table(t *table) {
	t.field("Requeued", r.Requeued)
	if t.field("Left", len(r.Left)); len(r.Left) > 0 {
		t.text("")
		t.row("ENTRY", "MESSAGE ID", "WHY")
	}
	for _, e := range r.Left {
		t.row(e.Entry, e.MessageID, e.Why)
	}
}
