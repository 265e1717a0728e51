// Parsec retries webhooks and mail, parks what still fails, and lets an
// operator inspect, replay or discard it. Run "parsec --help" for the commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/parsec/parsec/cmd/parsec/internal/cli"
)

// version is set by -ldflags "-X main.version=…".
var version string

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	// The first signal stops the command cleanly, and a second ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop)

	os.Exit(cli.Run(ctx, os.Args[1:], cli.Process{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, LookupEnv: os.LookupEnv, Version: buildVersion(),
		OutliveTerminal: outliveTerminal,
	}))
}

func outliveTerminal() <-chan os.Signal {
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE) // which also undoes main's Notify for them
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
