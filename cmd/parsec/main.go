// Parsec retries webhooks and mail, parks what still fails, and lets an
// operator inspect, replay or discard it. Run "parsec --help" for the commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/parsec/parsec/cmd/parsec/internal/cli"
)

// version is set by -ldflags "-X main.version=…".
var version string

// heapFloor is allocated and never touched. A busy server keeps only a few MiB, so
// the collector would otherwise run after every few hundred messages. It lets this
// much more garbage gather, where a higher GOGC would multiply a large heap too.
const heapFloor = 16 << 20

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	// The first signal stops the command cleanly, and a second ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop)

	floor := make([]byte, heapFloor)
	status := cli.Run(ctx, os.Args[1:], cli.Process{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, LookupEnv: os.LookupEnv, Version: buildVersion(),
		OutliveTerminal: outliveTerminal,
	})
	runtime.KeepAlive(floor)
	os.Exit(status)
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
