package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/parsec/parsec"
	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/rpc"
	"github.com/parsec/parsec/internal/service"
)

// withService runs a command through a server, or on a store that must exist.
func (a *app) withService(ctx context.Context, command func(service.Service) error) error {
	return a.route(command, func() error { return a.withStore(ctx, true, command) })
}

// route runs command on the server, if there is one to use, and otherwise calls direct.
func (a *app) route(command func(service.Service) error, direct func() error) error {
	remote, err := a.dial()
	if err != nil {
		return err
	}
	if remote == nil {
		return direct()
	}
	defer remote.Close()
	return command(remote)
}

// dial returns nil if the command has no server to go through.
func (a *app) dial() (*rpc.Client, error) {
	// With a server and a token, the file's secrets need not be at hand.
	if a.server == "" || a.token == "" && a.configFile != "" {
		if err := a.loadConfig(); err != nil {
			return nil, err
		}
	}
	if a.server == "" {
		found, err := findServer(a.config.DataDir, a.config.DLQ)
		if found == nil {
			return nil, err
		}
		remote, err := rpc.Dial(found.URL, cmp.Or(a.token, found.Token), found.CAFile)
		if err == nil {
			remote.Pin(found.Address)
		}
		return remote, err
	}
	if a.token == "" && a.config != nil {
		a.token = a.config.Token
	}
	if a.token == "" {
		return nil, errcode.AuthDenied.Errorf("--server needs a token; give --token or set PARSEC_TOKEN")
	}
	return rpc.Dial(a.server, a.token, a.caFile)
}

// withStore runs a command straight on the configured store.
func (a *app) withStore(ctx context.Context, mustExist bool, command func(service.Service) error) error {
	at := storeRef{url: a.storeURL(), outbox: a.config.Outbox, mustExist: mustExist}
	err := a.withParsec(ctx, at, func(p *parsec.Parsec) error { return command(service.Local(p, nil)) })
	if isAbsent(err) && a.config.DLQ == "" {
		return fmt.Errorf("%w, or name the store with --dlq, --config or --server (no server is running from this data directory)", err)
	}
	return err
}

// storeRef is a store to open.
type storeRef struct {
	url, outbox string
	mustExist   bool
	// scratch marks an empty store that takes the place of one not yet made.
	scratch bool
}

func scratch() storeRef { return storeRef{url: "memory:?capacity=1000000000000", scratch: true} }

// withParsec opens a store, with no workers, and names it on stderr.
func (a *app) withParsec(ctx context.Context, at storeRef, use func(*parsec.Parsec) error) (err error) {
	if a.logger == nil {
		// The result and the error line say all that the library would log.
		level := slog.LevelError + 1
		if a.config.LogLevel == slog.LevelDebug {
			level = slog.LevelDebug
		}
		a.startLogging(level)
	}
	opts, err := a.options(at)
	if err != nil {
		return err
	}
	defer closeSinks(opts)
	opts.NoWorkers = true
	opts.Audit = a.auditor(slog.New(slog.DiscardHandler))
	p, err := parsec.New(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, p.Close()) }()
	if !at.scratch {
		stats, err := p.DLQ().Stats(ctx)
		if err != nil {
			return err
		}
		a.note("Using %s", describeStore(stats.Backend, stats.Location))
	}
	return use(p)
}

// options returns the library's options for a store. Its sinks must be closed.
func (a *app) options(at storeRef) (parsec.Options, error) {
	if !at.mustExist && !at.scratch && a.config.DLQ == "" && at.url == a.storeURL() {
		if err := makeDataDir(a.config.DataDir); err != nil {
			return parsec.Options{}, err
		}
	}
	opts, err := a.config.Options()
	opts.DLQURL, opts.OutboxURL, opts.MustExist, opts.Logger = at.url, at.outbox, at.mustExist, a.logger
	return opts, err
}

func makeDataDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return errcode.ConfigInvalid.Errorf("cannot make the data directory: %w; choose another with --data-dir", err)
	}
	return nil
}

func closeSinks(opts parsec.Options) {
	for _, s := range opts.Sinks {
		if closer, ok := s.(io.Closer); ok {
			_ = closer.Close()
		}
	}
}

func describeStore(backend, location string) string {
	if backend == "memory" {
		return "a memory store, which forgets everything on exit"
	}
	return "the store " + location
}

// isAbsent reports whether a store that must exist was refused only for not existing.
func isAbsent(err error) bool { return errors.Is(err, errcode.NoStore) }
