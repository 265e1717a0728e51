// Package cli is the parsec command. Each command is written once, against
// service.Service, and runs through a server or straight on the store.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/parsec/parsec/cmd/parsec/internal/config"
	"github.com/parsec/parsec/internal/errcode"
)

// Process is what a command has of the world around it.
type Process struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	LookupEnv      func(string) (string, bool)
	Version        string
	// OutliveTerminal keeps a hangup or a closed stderr from ending the process
	// or its context, and returns the hangups instead. Only serve calls it.
	OutliveTerminal func() <-chan os.Signal
}

// The exit statuses besides 0.
const (
	exitError       = 1
	exitUsage       = 2
	exitUndelivered = 3
)

// app is one run of one command.
type app struct {
	Process
	settings
	config *config.Config
	logger *slog.Logger
	// started is set once the command line has been accepted.
	started bool
	// result is what the command printed.
	result result
}

// Run runs a command line, without the program's name, and returns its exit
// status. When ctx ends, the command stops cleanly.
func Run(ctx context.Context, args []string, p Process) int {
	return (&app{Process: p}).run(ctx, args)
}

// Root returns the tree of commands, for a caller that reads their names and flags.
func Root() *cobra.Command { return (&app{Process: Process{Version: "dev"}}).root() }

func (a *app) run(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errUndelivered):
		return exitUndelivered
	case !a.started || errors.Is(err, errUsage):
		text := err.Error()
		if !errors.Is(err, errUsage) {
			// After " in -", the flag parser repeats the whole word, which may hold a token.
			text, _, _ = strings.Cut(text, " in -")
		}
		a.note("%s: %s (see %s --help)", errcode.InvalidArgument, text, cmd.CommandPath())
		return exitUsage
	case errors.Is(err, context.Canceled) && errcode.Of(err) == "":
		err = errInterrupted
	}
	a.note("%s", errcode.Line(err))
	return exitError
}

var (
	errUsage       = errors.New("usage")
	errUndelivered = errors.New("not everything was delivered")
	errInterrupted = errcode.Unavailable.Errorf("interrupted")
)

// usageError is a mistake in the command line.
type usageError string

func (e usageError) Error() string        { return string(e) }
func (e usageError) Is(target error) bool { return target == errUsage }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "parsec",
		Short: "Retry messages, park what still fails, and replay it later",
		Long: `Parsec retries webhooks and mail, parks what still fails in a dead-letter queue
(DLQ), and lets you inspect, replay or discard it.

A command goes through the server that --server names, or else through one that
is running from the data directory. Otherwise it opens the store itself.

Exit status: 0 done, 1 error, 2 usage, 3 a replay that did not deliver everything.`,
		Example: `  parsec demo
  parsec serve --webhook orders=https://shop.example.com/hook
  parsec publish orders --body '{"order": 88}'
  parsec find MESSAGE_ID --output table
  parsec dlq list orders --output table
  parsec --json`,
		Version:           a.Version,
		Args:              subcommand,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.resolveFlags(cmd) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().NFlag() == 0 {
				return cmd.Help()
			}
			return a.status(cmd.Context())
		},
	}
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	a.addGlobalFlags(root)

	queue := &cobra.Command{
		Use:   "dlq",
		Short: "Inspect, replay, discard and move dead letters",
		Example: `  parsec dlq causes --output table
  parsec dlq replay orders --error 503`,
		Args: subcommand,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	queue.AddCommand(a.listCommand(), a.countCommand(), a.showCommand(), a.causesCommand(), a.replayCommand(),
		a.discardCommand(), a.exportCommand(), a.importCommand(), a.migrateCommand(), a.schemaCommand())
	root.AddCommand(a.statusCommand(), a.serveCommand(), a.reloadCommand(), a.publishCommand(), queue, a.requeueCommand(), a.demoCommand())
	root.AddCommand(a.findCommand(), a.historyCommand(), a.tenantsCommand(), a.cancelCommand(), a.sendNowCommand(),
		a.pauseCommand(), a.resumeCommand(), a.eraseCommand())
	root.AddCommand(a.backupCommand(), a.restoreCommand(), a.compactCommand())
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		// Otherwise an unknown shell gets the help text, and status 0.
		completion.Args, completion.RunE = subcommand, queue.RunE
	}
	return root
}

// subcommand refuses a word that names no command under cmd.
func subcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	word, _, _ := strings.Cut(args[0], ":") // what follows may be a secret URL
	return usagef("unknown command %.40q; the commands are %s", word, strings.Join(names, ", "))
}

// arguments accepts from least to most arguments, none of them empty or a URL.
func arguments(least, most int, want string) cobra.PositionalArgs {
	return cobra.MatchAll(messageIDs(least, most, want), func(cmd *cobra.Command, args []string) error {
		if slices.ContainsFunc(args, isURL) {
			return misplacedURL("an argument of " + cmd.Name())
		}
		return nil
	})
}

// messageIDs is arguments for a command that takes message ids, which may be URLs.
func messageIDs(least, most int, want string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usagef("%s takes %s, and was given %d", cmd.Name(), want, len(args))
		}
		if slices.ContainsFunc(args, func(arg string) bool { return strings.TrimSpace(arg) == "" }) {
			return usagef("an argument is empty; is a shell variable unset?")
		}
		return nil
	}
}

func isURL(text string) bool { return strings.Contains(text, "://") }

// misplacedURL refuses a URL without repeating it, as the error for a bad name
// or path would, password and all.
func misplacedURL(where string) error {
	return usagef("%s cannot be a URL; a store's goes in --dlq, a server's in --server, and a webhook's in serve --webhook", where)
}

// note writes one line for a person, on stderr.
func (a *app) note(format string, args ...any) {
	fmt.Fprintln(a.Stderr, oneLine(fmt.Sprintf(format, args...)))
}
